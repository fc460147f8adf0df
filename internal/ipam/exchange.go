package ipam

import "slices"

// exchange moves a Service together with those that are leaving the addresses that it names,
// and so on: all of them, or none. One by one, Services that swap addresses would wait for ever.
func (s *assignment) exchange(first *applicant) (done bool) {
	movers := s.inTheWayOf(first)
	if len(movers) < 2 {
		return false
	}
	before, fresh := make([]applicant, len(movers)), len(s.fresh)
	for i, a := range movers {
		before[i] = *a
		before[i].grant.Held, a.fault = slices.Clone(a.grant.Held), fault{}
		for _, h := range before[i].grant.Held {
			if !s.suits(a, h) {
				s.release(a, h)
			}
		}
	}
	for _, explicit := range []bool{true, false} {
		for _, a := range movers {
			if (len(a.Addresses) > 0) == explicit {
				s.complete(a)
			}
		}
	}
	done = true
	for i, a := range movers {
		lacksFamily := func(old Held) bool { return a.canTake(old.Address) }
		done = done && a.fault == (fault{}) && !slices.ContainsFunc(before[i].grant.Held, lacksFamily)
	}
	if clear(s.cursors); done {
		return true
	}
	s.fresh = s.fresh[:fresh]
	for i, a := range movers {
		for len(a.grant.Held) > 0 {
			s.release(a, a.grant.Held[0])
		}
		for _, h := range before[i].grant.Held {
			s.give(a, h)
		}
		a.fault = before[i].fault
	}
	return false
}

// inTheWayOf returns a Service, those that are leaving the addresses that it names, those in their way, and so on.
func (s *assignment) inTheWayOf(first *applicant) []*applicant {
	return reach(first, func(a *applicant) (others []*applicant) {
		for _, addr := range a.Addresses {
			for _, other := range s.users[addr] {
				if h, _ := other.held(addr.Is4()); !s.suits(other, h) {
					others = append(others, other)
				}
			}
		}
		return others
	})
}

// reach returns first, and all that next leads to from there.
func reach(first *applicant, next func(*applicant) []*applicant) []*applicant {
	found, seen := []*applicant{first}, map[*applicant]bool{first: true}
	for i := 0; i < len(found); i++ {
		for _, a := range next(found[i]) {
			if !seen[a] {
				found, seen[a] = append(found, a), true
			}
		}
	}
	return found
}
