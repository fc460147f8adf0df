package dataplane

import (
	"maps"
	"math/rand/v2"
	"slices"

	"github.com/lbctl/lbctl/pkg/ipvs"
)

// recheckOdds has one service in so many compared in full at each review, which finds
// the few changes that leave its checksum as it was.
const recheckOdds = 150

// memo remembers which IPVS services the kernel is known to have as they were wanted.
// So a change to one Service, and an idle drift check, make no calls for the others.
type memo struct {
	synced map[ipvs.Key]synced
	sums   map[ipvs.Key]uint32
}

type synced struct {
	ipvs.Service
	// settled means that it needed no write, and so is what the last checksum was taken of.
	settled bool
}

func (m *memo) has(want ipvs.Service) bool {
	have, known := m.synced[want.Key]
	return known && have.Scheduler == want.Scheduler && have.HashPort == want.HashPort && have.Persistence == want.Persistence && slices.Equal(have.Destinations, want.Destinations)
}

// review forgets the services that may have changed. With no checksums, that is all.
func (m *memo) review(sums map[ipvs.Key]uint32) {
	maps.DeleteFunc(m.synced, func(key ipvs.Key, s synced) bool {
		if key.Mark != 0 {
			key = ipvs.Key{Mark: key.Mark}
		}
		return !s.settled || sums[key] == 0 || sums[key] != m.sums[key] || rand.IntN(recheckOdds) == 0
	})
	m.sums = sums
}

func (a application) sync(service ipvs.Service) error {
	if a.memo.has(service) {
		return nil
	}
	sync := a.Table.Sync
	if delete(a.memo.synced, service.Key); !a.prune {
		sync = a.Table.Extend
	}
	changes, err := sync(service)
	if a.outcome.IPVSChanges += changes; err == nil && a.prune && !a.Table.Draining(service.Key) {
		a.memo.synced[service.Key] = synced{service, changes == 0}
	}
	return err
}

func (a application) delete(key ipvs.Key) error {
	delete(a.memo.synced, key)
	return a.Table.Delete(key)
}
