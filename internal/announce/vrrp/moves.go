package vrrp

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/lbctl/lbctl/internal/announce/vrrp/policy"
	"github.com/lbctl/lbctl/internal/model"
)

const (
	moveTimeout     = 5 * time.Second
	handOverTimeout = 2 * time.Second
)

// SetDrained has the node yield to any peer that is not drained too.
func (a *Announcer) SetDrained(drained bool) {
	a.update(func(in *policy.Inputs) { in.Drained = drained })
}

// SetStopping has the node yield to every peer that is not stopping too.
func (a *Announcer) SetStopping() {
	a.update(func(in *policy.Inputs) { in.Stopping = true })
}

// AwaitHandOver waits a few seconds for the peers to take all that the
// node holds, and returns the VIPs that it still has.
func (a *Announcer) AwaitHandOver(ctx context.Context) []netip.Addr {
	await(ctx, moveTimeout, func() bool { return len(a.held()) == 0 })
	return a.held()
}

// Rebalance spreads the groups over the peers, and returns the moves made.
// Only one may run at a time.
func (a *Announcer) Rebalance(ctx context.Context) ([]policy.Move, error) {
	moves := a.view().Rebalance()
	if len(moves) == 0 {
		return nil, nil
	}
	a.update(func(in *policy.Inputs) { in.Moves = moves })
	defer a.update(func(in *policy.Inputs) { in.Moves = nil })

	var stuck policy.Move
	done := await(ctx, moveTimeout, func() bool {
		v := a.view()
		return !slices.ContainsFunc(moves, func(m policy.Move) bool {
			stuck = m
			return !slices.Contains(v.Holders(m.Group), m.To)
		})
	})
	if !done {
		return nil, fmt.Errorf("%s did not take VRID %d on %s; see its log, and try again", stuck.To, stuck.Group.VRID, stuck.Group.Interface)
	}
	return moves, nil
}

// handOver yields to every peer, drained ones included. It waits for them,
// because those must first return to the elections.
func (a *Announcer) handOver() {
	a.SetStopping()
	await(context.Background(), handOverTimeout, func() bool { return len(a.held()) == 0 || !a.view().HasSuccessor() })
}

func (a *Announcer) held() (addresses []netip.Addr) {
	in := a.inputs()
	for _, g := range loadedGroups(in) {
		if in.States[g.ID] == model.Master {
			addresses = append(addresses, g.Addresses...)
		}
	}
	return addresses
}

// await reports whether done turned true in time.
func await(ctx context.Context, timeout time.Duration, done func() bool) bool {
	return wait.PollUntilContextTimeout(ctx, 20*time.Millisecond, timeout, true, func(context.Context) (bool, error) { return done(), nil }) == nil
}
