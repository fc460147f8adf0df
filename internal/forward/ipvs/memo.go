package ipvs

import (
	"maps"
	"slices"

	"github.com/lbctl/lbctl/pkg/ipvs"
)

// rechecks is how many services each review has compared in full, in turn. That finds
// the changes that leave a checksum as it was: of thresholds, and of a scheduler's flags.
const rechecks = 12

// memo remembers which IPVS services the kernel is known to have as they were wanted.
// So a change to one Service, and an idle drift check, make no calls for the others.
type memo struct {
	synced map[ipvs.Key]synced
	sums   map[ipvs.Key]uint32
	turns  []ipvs.Key
}

type synced struct {
	ipvs.Service
	// settled means that it was read and needed no write, and so is what the last checksum was taken of.
	settled bool
}

// review forgets the services that may have changed. With no checksums, that is all.
func (m *memo) review(sums map[ipvs.Key]uint32) {
	if len(m.turns) == 0 {
		m.turns = slices.SortedFunc(maps.Keys(m.synced), func(a, b ipvs.Key) int { return a.Address.Compare(b.Address) })
	}
	now := min(rechecks, len(m.turns))
	for _, key := range m.turns[:now] {
		delete(m.synced, key)
	}
	m.turns = m.turns[now:]
	maps.DeleteFunc(m.synced, func(key ipvs.Key, s synced) bool {
		sum := sums[key.Listed()]
		return !s.settled || sum == 0 || sum != m.sums[key.Listed()]
	})
	m.sums = sums
}

func (a application) sync(service ipvs.Service) (err error) {
	last, known := a.memo.synced[service.Key]
	if last.Equal(service) {
		return nil
	}
	delete(a.memo.synced, service.Key)
	var changes int
	switch {
	case !a.prune:
		changes, err = a.Table.Extend(service)
	case known:
		changes, err = a.Table.Follow(last.Service, service)
	default:
		changes, err = a.Table.Sync(service)
	}
	if a.outcome.IPVSChanges += changes; err == nil && a.prune && !a.Table.Draining(service.Key) {
		a.memo.synced[service.Key] = synced{service, changes == 0 && !known}
	}
	return err
}

func (a application) delete(key ipvs.Key) error {
	delete(a.memo.synced, key)
	return a.Table.Delete(key)
}
