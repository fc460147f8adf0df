package vrrp

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/lbctl/lbctl/internal/announce/vrrp/policy"
	"github.com/lbctl/lbctl/internal/model"
	"github.com/lbctl/lbctl/internal/model/status"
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
	await(ctx, moveTimeout, func() bool { return len(a.Held()) == 0 })
	return a.Held()
}

// Rebalance spreads the groups over the peers, and returns the moves made.
// Only one may run at a time.
func (a *Announcer) Rebalance(ctx context.Context) ([]policy.Move, error) {
	return a.move(ctx, a.view().Rebalance())
}

// Take has this node hold a VIP's group, and returns the group's VIPs. It must not run beside a Rebalance.
func (a *Announcer) Take(ctx context.Context, addr netip.Addr) ([]netip.Addr, error) {
	groups, v := loadedGroups(a.inputs()), a.view()
	i := slices.IndexFunc(groups, func(g policy.Group) bool { return slices.Contains(g.Addresses, addr) })
	if i < 0 {
		return nil, fmt.Errorf("%s is in no election for %s; see what explain says of that address", a.Node, addr)
	}
	id := groups[i].ID
	if !a.inputs().States[id].Running() {
		return nil, fmt.Errorf("%s cannot hold %s: %s", a.Node, addr, v.Obstacle(v.Self, id, 0))
	}
	_, err := a.move(ctx, []policy.Move{{Group: id, To: a.Node}})
	return groups[i].Addresses, err
}

func (a *Announcer) move(ctx context.Context, moves []policy.Move) ([]policy.Move, error) {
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

// Successors returns each VIP that the node holds, and why no peer would take it in a drain. That is "" if one would.
func (a *Announcer) Successors() map[netip.Addr]string {
	in, v, all := a.inputs(), a.view(), map[netip.Addr]string{}
	demotion := v.Self.Demotion
	if !a.Drained() {
		demotion += model.Drained
	}
	for _, g := range loadedGroups(in) {
		if in.States[g.ID] != model.Master {
			continue
		}
		const mostNamed = 3
		var obstacles []string
		for _, peer := range v.Heard {
			if why := v.Obstacle(peer, g.ID, demotion); why != "" {
				obstacles = append(obstacles, fmt.Sprintf("on %s, %s", peer.Node, why))
			}
		}
		why := cmp.Or(strings.Join(obstacles[:min(len(obstacles), mostNamed)], "; "), "it hears no other node")
		for _, addr := range g.Addresses {
			all[addr] = map[bool]string{true: why}[len(obstacles) == len(v.Heard)]
		}
	}
	return all
}

func (a *Announcer) report(t policy.Takeover) {
	if a.OnMove == nil {
		return
	}
	move := status.Move{At: t.At, From: t.From, To: a.Node, Reason: t.Reason}
	if last := a.Adverts.LastHeard(t.Group.Interface, t.Group.VRID); !last.IsZero() && last.Before(t.At) {
		move.Gap = max(1, t.At.Sub(last).Milliseconds())
	}
	a.OnMove(t.Addresses, move)
}

// handOver yields to every peer, drained ones included. It waits for them,
// because those must first return to the elections.
func (a *Announcer) handOver() {
	a.SetStopping()
	await(context.Background(), handOverTimeout, func() bool { return len(a.Held()) == 0 || !a.view().HasSuccessor() })
}

// Held returns the VIPs of the groups whose master the node is.
func (a *Announcer) Held() (addresses []netip.Addr) {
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
