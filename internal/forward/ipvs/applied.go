package ipvs

import (
	"maps"
	"net/netip"
	"slices"

	"github.com/lbctl/lbctl/pkg/ipvs"
)

// rechecks is about how many services each drift check reads whatever their checksums say. That
// finds the changes that no checksum covers: of thresholds, and of a scheduler's flags.
const rechecks = 12

// appliedCache remembers what each VIP's last Apply left in IPVS. With it, a change to
// one Service reads nothing, and makes no call for the VIP's other Services.
type appliedCache struct {
	vips map[netip.Addr]applied
	// sums are the kernel's checksums at the last drift check.
	sums map[ipvs.Key]uint32
	// turns are the VIPs that have yet to expire in this round.
	turns []netip.Addr
}

type applied struct {
	// services are those that the kernel has exactly as they were wanted.
	services []ipvs.Service
	// whole means that the VIP has nothing else: no step failed, and no backend is draining.
	whole bool
	// written means that lbctl has changed them since the last drift check.
	written bool
}

// expire forgets the VIPs that may have changed, so that they are compared with the kernel
// again. Reading a service takes two netlink calls, and the checksums of all take one file.
func (c *appliedCache) expire(sums map[ipvs.Key]uint32) {
	maps.DeleteFunc(c.vips, func(_ netip.Addr, last applied) bool {
		return last.written || slices.ContainsFunc(last.services, func(s ipvs.Service) bool {
			sum, found := sums[s.Key.Listed()]
			return !found || sum != c.sums[s.Key.Listed()]
		})
	})
	c.sums = sums
	if len(c.turns) == 0 {
		c.turns = slices.Collect(maps.Keys(c.vips))
	}
	for left := rechecks; left > 0 && len(c.turns) > 0; c.turns = c.turns[1:] {
		left -= max(1, len(c.vips[c.turns[0]].services))
		delete(c.vips, c.turns[0])
	}
}

// write brings one service up to date.
func (a application) write(service ipvs.Service) (err error) {
	last := a.applied.vips[service.Key.Address.Addr()].services
	changes := 0
	a.touched[service.Key] = true
	switch i := slices.IndexFunc(last, func(s ipvs.Service) bool { return s.Key == service.Key }); {
	case !a.prune:
		changes, err = a.Table.Extend(service)
	case i < 0:
		changes, err = a.Table.Sync(service)
	case !last[i].Equal(service):
		changes, err = a.Table.Follow(last[i], service)
	}
	if a.outcome.IPVSChanges += changes; err == nil && a.prune && !a.Table.Draining(service.Key) {
		a.next.services = append(a.next.services, service)
	} else {
		a.next.whole = false
	}
	return err
}
