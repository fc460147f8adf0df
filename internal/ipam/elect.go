package ipam

import (
	"fmt"
	"hash/crc32"
	"slices"

	"github.com/lbctl/lbctl/internal/model"
)

// elect gives each Service with a local policy an election of its own, while VRIDs last. Those that share addresses have one between them.
func (s *assignment) elect(last Ledger) {
	waiting, taken := slices.DeleteFunc(s.localSharers(), keepLocalByBGP), s.electPools(last)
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
	next, span := int(s.FirstVRID), fmt.Sprintf("%d-%d", s.FirstVRID, s.LastVRID)
	for _, sharers := range waiting {
		for next <= int(s.LastVRID) && taken[uint8(next)] {
			next++
		}
		settled := slices.ContainsFunc(sharers, func(a *applicant) bool {
			return last[a.Name].UID == a.UID && last[a.Name].Overflowed == span && !slices.ContainsFunc(a.grant.Held, a.delegates)
		})
		if next <= int(s.LastVRID) && !settled {
			taken[uint8(next)] = true
			setVRID(sharers, uint8(next))
			continue
		}
		for _, a := range sharers {
			a.grant.Overflowed = span
		}
	}
}

// electPools gives an election to each pool that has a say in who holds its addresses. It returns the VRIDs that are taken.
func (s *assignment) electPools(last Ledger) (taken map[uint8]bool) {
	taken, local, vrids := map[uint8]bool{0: true}, map[uint8]bool{}, map[string]uint8{}
	for _, a := range s.applicants {
		local[last[a.Name].VRID], local[vridOf(a.Record)] = true, true
		for _, h := range a.grant.Held {
			if pool, _ := s.poolOf(h); pool.Placed() && vrids[pool.Name] == 0 && !taken[h.PoolVRID] {
				vrids[pool.Name], taken[h.PoolVRID] = h.PoolVRID, true
			}
		}
	}
	for _, a := range s.applicants {
		for i, h := range a.grant.Held {
			pool, _ := s.poolOf(h)
			if pool.Placed() && vrids[pool.Name] == 0 {
				vrid := s.poolVRID(pool, taken, local)
				if vrids[pool.Name], taken[vrid] = vrid, true; vrid == 0 {
					a.fault = faultf(noElection, "any node may hold it, since other pools have all the VRIDs that pool %s could have; widen --local-vrids", pool.Name)
				}
			}
			a.grant.Held[i].PoolVRID = vrids[pool.Name]
		}
	}
	return taken
}

// poolVRID returns a free VRID, or else a Service's, or else 0. It starts from a hash of the name, so that a rebuilt ledger has the same.
func (s *assignment) poolVRID(pool model.Pool, taken, local map[uint8]bool) uint8 {
	size, start := uint32(s.LastVRID-s.FirstVRID)+1, crc32.ChecksumIEEE([]byte(pool.Name))>>1
	for i := range 2 * size {
		if vrid := s.FirstVRID + uint8((start+i)%size); !taken[vrid] && (!local[vrid] || i >= size) {
			return vrid
		}
	}
	return 0
}

// keepLocalByBGP settles Services that need no election, since each node with a pod announces all their addresses.
func keepLocalByBGP(sharers []*applicant) (settled bool) {
	settled = !slices.ContainsFunc(sharers, func(a *applicant) bool {
		return slices.ContainsFunc(a.grant.Held, func(h Held) bool { return h.Announce.Elects() })
	})
	for _, a := range sharers {
		a.grant.Local = settled
	}
	return settled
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
		for _, a := range sharers {
			seen[a] = true
		}
		if !slices.ContainsFunc(sharers, func(a *applicant) bool { return !a.Local }) {
			sets = append(sets, sharers)
		}
	}
	return sets
}
