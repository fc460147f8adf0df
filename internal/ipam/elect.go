package ipam

import "slices"

// elect gives each Service with a local policy an election of its own. Those that share addresses have one between them.
func (s *assignment) elect(last Ledger) {
	waiting, taken := s.localSharers(), map[uint8]bool{0: true}
	// A Service that stays on its address has the first word, and a status, which may be stale, the last.
	for _, lastVRID := range []func(a *applicant, old Grant) (uint8, bool){
		func(a *applicant, old Grant) (uint8, bool) {
			return old.VRID, old.UID == a.UID && slices.ContainsFunc(a.grant.Held, func(h Held) bool { return slices.Contains(old.Addresses(), h.Address) })
		},
		func(a *applicant, old Grant) (uint8, bool) { return old.VRID, old.UID == a.UID },
		func(a *applicant, old Grant) (uint8, bool) { return vridOf(a.Record), old.UID != a.UID },
	} {
		waiting = slices.DeleteFunc(waiting, func(sharers []*applicant) bool {
			for _, a := range sharers {
				if vrid, counts := lastVRID(a, last[a.Name]); counts && !taken[vrid] {
					taken[vrid] = true
					setVRID(sharers, vrid)
					return true
				}
			}
			return false
		})
	}
	next := int(s.FirstVRID)
	for _, sharers := range waiting {
		for next <= int(s.LastVRID) && taken[uint8(next)] {
			next++
		}
		if next <= int(s.LastVRID) {
			taken[uint8(next)] = true
			setVRID(sharers, uint8(next))
			continue
		}
		for _, a := range sharers {
			a.fault = faultf(noElection, "served as with externalTrafficPolicy: Cluster, since VRIDs %d to %d are all taken; widen --local-vrids", s.FirstVRID, s.LastVRID)
		}
	}
}

func setVRID(sharers []*applicant, vrid uint8) {
	for _, a := range sharers {
		a.grant.VRID = vrid
	}
}

// localSharers returns the Services with a local policy, in sets that must be on one node.
func (s *assignment) localSharers() (sets [][]*applicant) {
	seen := map[*applicant]bool{}
	for _, first := range s.applicants {
		if !first.Local || seen[first] || len(first.grant.Held) == 0 {
			continue
		}
		sharers := reach(first, func(a *applicant) (others []*applicant) {
			for _, h := range a.grant.Held {
				others = append(others, s.users[h.Address]...)
			}
			return others
		})
		mixed := slices.ContainsFunc(sharers, func(a *applicant) bool { return !a.Local })
		for _, a := range sharers {
			if seen[a] = true; mixed && a.Local {
				a.fault = faultf(noElection, "served as with externalTrafficPolicy: Cluster, like a Service that it shares its address with; give all one policy")
			}
		}
		if !mixed {
			sets = append(sets, sharers)
		}
	}
	return sets
}
