package vrrp

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"maps"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/lbctl/lbctl/internal/announce/vrrp/policy"
	"github.com/lbctl/lbctl/internal/linux/host"
	"github.com/lbctl/lbctl/internal/metrics"
	"github.com/lbctl/lbctl/internal/model"
	"github.com/lbctl/lbctl/internal/wake"
)

// routeChecks is how many addresses have their local route looked at in each round.
const routeChecks = 16

// leases renews the addresses that keepalived holds, and removes those that
// it has let go of or left behind, as policy.Lease says.
type leases struct {
	host    Host
	states  func() map[policy.GroupID]model.VRRPState
	logger  *slog.Logger
	metrics *metrics.Metrics
	wake    wake.Signal

	mu sync.Mutex
	// groups has those that each address may be in. An address that is on its way out has none.
	groups map[netip.Addr][]policy.GroupID
	// strays has when each address was first seen on a node that is not its master.
	strays map[netip.Addr]time.Time
	// routeless has the held addresses whose local route was missing at the last look.
	routeless map[netip.Addr]bool
	turn      int // where those looks start
}

func newLeases(h Host, states func() map[policy.GroupID]model.VRRPState, logger *slog.Logger, m *metrics.Metrics) *leases {
	return &leases{host: h, states: states, logger: logger, metrics: m, wake: wake.New(), groups: map[netip.Addr][]policy.GroupID{}}
}

func (l *leases) run(ctx context.Context) {
	ticker := time.NewTicker(policy.RenewEvery)
	defer ticker.Stop()
	for {
		due := false
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
			due = true
		case <-l.wake:
		}
		l.mu.Lock()
		l.review(due)
		l.mu.Unlock()
	}
}

// add looks after these groups' addresses too.
func (l *leases) add(groups []policy.Group) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.note(groups)
}

// set looks after these alone. It removes the others, and gives the new ones their first lease.
func (l *leases) set(groups []policy.Group) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for addr := range l.groups {
		l.groups[addr] = nil
	}
	if l.note(groups); l.review(false) {
		maps.DeleteFunc(l.groups, func(_ netip.Addr, ids []policy.GroupID) bool { return len(ids) == 0 })
	}
}

func (l *leases) note(groups []policy.Group) {
	for _, g := range groups {
		for _, addr := range append([]netip.Addr{g.Anchor}, g.Addresses...) {
			if !slices.Contains(l.groups[addr], g.ID) {
				l.groups[addr] = append(l.groups[addr], g.ID)
			}
		}
	}
}

func (l *leases) knows(addr netip.Addr) bool {
	_, known := l.groups[addr]
	return known
}

// sweep removes all the addresses, for when keepalived has ended.
func (l *leases) sweep() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if _, err := l.remove(l.knows); err != nil {
		l.logger.Error("cannot remove what keepalived left behind", "error", err)
	}
}

func (l *leases) remove(match func(netip.Addr) bool) (removed []netip.Addr, err error) {
	addresses, err := l.host.Addresses(match)
	for _, a := range addresses {
		removed, err = append(removed, a.IP), errors.Join(err, l.host.Remove(a))
	}
	return removed, err
}

// review looks at each address on the links, and reports whether all went well.
func (l *leases) review(due bool) (ok bool) {
	if len(l.groups) == 0 {
		return true
	}
	addresses, err := l.host.Addresses(l.knows)
	if err != nil {
		l.logger.Warn("cannot list the held addresses", "error", err)
		return false
	}
	now, states, renewals := time.Now(), l.states(), map[policy.GroupID][]host.Address{}
	strays, suspects := l.strays, l.routeless
	if l.strays, l.routeless = map[netip.Addr]time.Time{}, map[netip.Addr]bool{}; due {
		l.turn += routeChecks
	}
	for i, a := range addresses {
		ids := l.groups[a.IP]
		group := slices.IndexFunc(ids, func(id policy.GroupID) bool { return states[id] == model.Master })
		held := policy.Held{Wanted: len(ids) > 0, Master: group >= 0, Leased: !a.Permanent}
		if !held.Master {
			l.strays[a.IP] = cmp.Or(strays[a.IP], now)
			held.StrayFor = now.Sub(l.strays[a.IP])
		}
		itsTurn := suspects[a.IP] || held.Leased && (i+l.turn)%len(addresses) < routeChecks
		switch action := policy.Lease(held, due); {
		case action == policy.Remove:
			err = errors.Join(err, l.host.Remove(a))
		case !due && suspects[a.IP]:
			l.routeless[a.IP] = true
		case action == policy.Renew && (!itsTurn || l.keepsRoute(a, suspects[a.IP])):
			renewals[ids[group]] = append(renewals[ids[group]], a)
		}
	}
	for id, held := range renewals {
		err = errors.Join(err, l.renew(id, held))
	}
	if err != nil {
		l.logger.Warn("cannot renew or remove the held addresses", "error", err)
	}
	return err == nil
}

// renew goes in batches, and stops at the first sign that keepalived is releasing the group.
func (l *leases) renew(id policy.GroupID, held []host.Address) (err error) {
	for batch := range slices.Chunk(held, 64) {
		if l.states()[id] != model.Master {
			break
		}
		if first := batch[0]; len(batch) > 1 && !l.host.Delivered(first) {
			l.routeless[first.IP] = true
			break
		}
		err = errors.Join(err, l.host.Renew(batch, policy.LeaseTime))
	}
	return err
}

// keepsRoute reports whether a held address is to be renewed, which it is unless its local
// route has gone. Missing it once may mean that keepalived is just releasing the address.
func (l *leases) keepsRoute(a host.Address, missedBefore bool) bool {
	switch {
	case l.host.Delivered(a):
		return true
	case missedBefore:
		// Only adding the address anew brings back its route for good.
		// keepalived sees it go, and calls an election.
		l.metrics.Repaired(l.logger, metrics.DriftRoute, a.IP)
		_ = l.host.Remove(a) // or else it expires
	default:
		l.routeless[a.IP] = true
	}
	return false
}
