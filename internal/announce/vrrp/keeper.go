package vrrp

import (
	"context"
	"errors"
	"log/slog"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/lbctl/lbctl/internal/linux/host"
	"github.com/lbctl/lbctl/internal/metrics"
	"github.com/lbctl/lbctl/internal/model"
	"github.com/lbctl/lbctl/internal/wake"
	"github.com/lbctl/lbctl/pkg/keepalived"
)

// When a container ends, keepalived is killed with no chance to release
// anything. So each held address has a lifetime, which the kernel enforces up
// to a second late.
const lifetime, renewEvery = 3 * time.Second, time.Second

// routeChecks is how many addresses have their local route looked at in each round.
const routeChecks = 16

// keeper renews the addresses that keepalived holds, and removes those that
// it has let go of or left behind.
type keeper struct {
	states  func() map[keepalived.ID]model.VRRPState
	logger  *slog.Logger
	metrics *metrics.Metrics
	wake    wake.Signal

	mu sync.Mutex
	// groups has the instances that each address may be in. An address that is
	// on its way out has none.
	groups map[netip.Addr][]keepalived.ID
	// routeless has the held addresses whose local route was missing at the last look.
	routeless map[netip.Addr]bool
	turn      int // where those looks start
}

func newKeeper(states func() map[keepalived.ID]model.VRRPState, logger *slog.Logger, m *metrics.Metrics) *keeper {
	return &keeper{states: states, logger: logger, metrics: m, wake: wake.New(), groups: map[netip.Addr][]keepalived.ID{}}
}

func (k *keeper) run(ctx context.Context) {
	ticker := time.NewTicker(renewEvery)
	defer ticker.Stop()
	for {
		due := false
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
			due = true
		case <-k.wake:
		}
		k.mu.Lock()
		k.tend(due)
		k.mu.Unlock()
	}
}

// add looks after these instances' addresses too.
func (k *keeper) add(instances []keepalived.Instance) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.note(instances)
}

// set looks after these alone, and returns once the others are gone.
func (k *keeper) set(instances []keepalived.Instance) {
	k.mu.Lock()
	defer k.mu.Unlock()
	for addr := range k.groups {
		k.groups[addr] = nil
	}
	k.note(instances)
	tended := false
	for addr, ids := range k.groups {
		if len(ids) == 0 {
			if !tended {
				k.tend(false)
				tended = true
			}
			delete(k.groups, addr)
		}
	}
}

func (k *keeper) note(instances []keepalived.Instance) {
	for _, in := range instances {
		for _, addr := range append([]netip.Addr{in.Anchor}, in.Addresses...) {
			if !slices.Contains(k.groups[addr], in.ID) {
				k.groups[addr] = append(k.groups[addr], in.ID)
			}
		}
	}
}

func (k *keeper) knows(addr netip.Addr) bool {
	_, known := k.groups[addr]
	return known
}

// sweep removes all the addresses, for when keepalived has ended.
func (k *keeper) sweep() {
	k.mu.Lock()
	defer k.mu.Unlock()
	if _, err := host.RemoveAddresses(k.knows); err != nil {
		k.logger.Error("cannot remove what keepalived left behind", "error", err)
	}
}

// tend gives new addresses a lifetime, and if due renews the others.
func (k *keeper) tend(due bool) {
	if len(k.groups) == 0 {
		return
	}
	addresses, err := host.Addresses(k.knows)
	if err != nil {
		k.logger.Warn("cannot list the held addresses", "error", err)
		return
	}
	states, renewals, suspects := k.states(), map[keepalived.ID][]host.Address{}, k.routeless
	if k.routeless = map[netip.Addr]bool{}; due {
		k.turn += routeChecks
	}
	for i, a := range addresses {
		ids := k.groups[a.IP]
		group := slices.IndexFunc(ids, func(id keepalived.ID) bool { return states[id] == model.Master })
		itsTurn := suspects[a.IP] || !a.Permanent && (i+k.turn)%len(addresses) < routeChecks
		switch {
		case group < 0 && !a.Permanent:
			// A renewal raced with the release and put it back. A permanent one
			// is keepalived's, which adds addresses before it reports MASTER.
			err = errors.Join(err, a.Remove())
		case group < 0:
		case !due && suspects[a.IP]:
			k.routeless[a.IP] = true
		case !due && !a.Permanent:
		case !itsTurn || k.keepsRoute(a, suspects[a.IP]):
			renewals[ids[group]] = append(renewals[ids[group]], a)
		}
	}
	for id, held := range renewals {
		err = errors.Join(err, k.renew(id, held))
	}
	if err != nil {
		k.logger.Warn("cannot tend the held addresses", "error", err)
	}
}

// renew goes in batches, and stops at the first sign that keepalived is releasing the group.
func (k *keeper) renew(id keepalived.ID, held []host.Address) (err error) {
	for batch := range slices.Chunk(held, 64) {
		if k.states()[id] != model.Master {
			break
		}
		if first := batch[0]; len(batch) > 1 && !first.Delivered() {
			k.routeless[first.IP] = true
			break
		}
		err = errors.Join(err, host.Renew(batch, lifetime))
	}
	return err
}

// keepsRoute reports whether a held address is to be renewed, which it is unless its local
// route has gone. Missing it once may mean that keepalived is just releasing the address.
func (k *keeper) keepsRoute(a host.Address, missedBefore bool) bool {
	switch {
	case a.Delivered():
		return true
	case missedBefore:
		// Only adding the address anew brings back its route for good.
		// keepalived sees it go, and calls an election.
		k.metrics.Repaired(k.logger, metrics.DriftRoute, a.IP)
		_ = a.Remove() // or else it expires
	default:
		k.routeless[a.IP] = true
	}
	return false
}
