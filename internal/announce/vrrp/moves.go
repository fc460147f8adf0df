package vrrp

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/lbctl/lbctl/internal/model"
	"github.com/lbctl/lbctl/internal/plan"
)

const (
	moveTimeout     = 5 * time.Second
	handOverTimeout = 2 * time.Second
)

// SetDrained has the node yield to any neighbour that is not drained too.
func (e *Elector) SetDrained(drained bool) {
	e.drained.Store(drained)
	e.wake.Raise()
}

// AwaitHandOver waits a few seconds for the neighbours to take all that the
// node holds, and returns the VIPs that it still has.
func (e *Elector) AwaitHandOver(ctx context.Context) []netip.Addr {
	await(ctx, moveTimeout, func() bool { return len(e.held()) == 0 })
	return e.held()
}

// Rebalance spreads the groups over the neighbours, and returns the moves made.
// Only one may run at a time.
func (e *Elector) Rebalance(ctx context.Context) ([]plan.Move, error) {
	self, heard := e.view()
	moves := plan.Rebalance(self, heard)
	if len(moves) == 0 {
		return nil, nil
	}
	e.setMoves(moves)
	defer e.setMoves(nil)

	var stuck plan.Move
	done := await(ctx, moveTimeout, func() bool {
		self, heard := e.view()
		return !slices.ContainsFunc(moves, func(m plan.Move) bool {
			stuck = m
			link := self.LinkLike(model.LinkReport{Name: m.Group.Interface})
			return !slices.ContainsFunc(append(heard, self), func(h model.Heartbeat) bool {
				return h.Node == m.To && h.StateOf(link, m.Group.VRID) == model.Master
			})
		})
	})
	if !done {
		return nil, fmt.Errorf("%s did not take VRID %d on %s; see its log, and try again", stuck.To, stuck.Group.VRID, stuck.Group.Interface)
	}
	return moves, nil
}

func (e *Elector) setMoves(moves []plan.Move) {
	e.mu.Lock()
	e.moves = moves
	e.mu.Unlock()
	e.wake.Raise()
}

// handOver yields to every neighbour, drained ones included. It waits for them,
// because those must first return to the elections.
func (e *Elector) handOver() {
	e.stopping.Store(true)
	e.wake.Raise()
	await(context.Background(), handOverTimeout, func() bool {
		self, heard := e.view()
		return len(e.held()) == 0 || !slices.ContainsFunc(heard, func(h model.Heartbeat) bool {
			return h.Settings == self.Settings && h.Demotion < model.Stopping
		})
	})
}

func (e *Elector) held() (addresses []netip.Addr) {
	e.mu.Lock()
	defer e.mu.Unlock()
	for _, in := range e.applied.instances {
		if e.states[in.ID] == model.Master {
			addresses = append(addresses, in.Addresses...)
		}
	}
	return addresses
}

// await reports whether done turned true in time.
func await(ctx context.Context, timeout time.Duration, done func() bool) bool {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	for !done() {
		select {
		case <-ctx.Done():
			return false
		case <-time.After(20 * time.Millisecond):
		}
	}
	return true
}
