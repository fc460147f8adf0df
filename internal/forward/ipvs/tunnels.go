package ipvs

import (
	"context"
	"errors"
	"net/netip"
	"slices"
	"sync"

	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/lbctl/lbctl/internal/linux/firewall"
	"github.com/lbctl/lbctl/internal/linux/host"
	"github.com/lbctl/lbctl/internal/model/problem"
)

// Tunnels keeps this node's ends of the tunnels by which others pass packets on to it. The sender needs no link.
type Tunnels struct {
	// Nodes returns the addresses of all, or none until they are known.
	Nodes    func() []netip.Addr
	Problems *problem.Board

	mu   sync.Mutex
	ends map[firewall.Family]*tunnelEnd
}

type tunnelEnd struct {
	link   host.TunnelEnd
	guard  firewall.TunnelGuard
	wanted bool
}

// NewTunnels takes over the ends that an earlier agent has made.
func NewTunnels(sets firewall.Sets) *Tunnels {
	t := &Tunnels{ends: map[firewall.Family]*tunnelEnd{}}
	for _, family := range []firewall.Family{firewall.IPv4, firewall.IPv6} {
		link := host.TunnelEnd{Name: sets.TunnelLink(family), IPv4: family == firewall.IPv4}
		t.ends[family] = &tunnelEnd{link, firewall.TunnelGuard{Sets: sets, Family: family}, link.Exists()}
	}
	return t
}

// Want makes the end for another node, unless it is a stranger.
func (t *Tunnels) Want(from netip.Addr) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if end := t.ends[firewall.FamilyOf(from)]; !end.wanted && slices.Contains(t.Nodes(), from) {
		end.wanted = true
		t.repair()
	}
}

// Run follows the nodes, and undoes outside changes, until ctx ends.
func (t *Tunnels) Run(ctx context.Context) {
	wait.UntilWithContext(ctx, func(context.Context) {
		t.mu.Lock()
		defer t.mu.Unlock()
		t.repair()
	}, guardInterval)
}

func (t *Tunnels) repair() {
	var err error
	for family, end := range t.ends {
		if !end.wanted {
			continue
		}
		nodes := slices.DeleteFunc(t.Nodes(), func(addr netip.Addr) bool { return firewall.FamilyOf(addr) != family })
		if len(nodes) == 0 {
			continue
		}
		err = errors.Join(err, end.ensure(nodes))
	}
	t.Problems.Report("tunnels", problem.ApplyFailed, "the tunnels' end", err)
}

// Remove removes the ends.
func (t *Tunnels) Remove() (err error) {
	for _, end := range t.ends {
		err = errors.Join(err, end.remove())
	}
	return err
}

// ensure gives way to a CNI that uses IP in IP itself. The senders' probes then fail, and they say so.
func (e *tunnelEnd) ensure(nodes []netip.Addr) error {
	if rival, err := e.link.HasRival(); err != nil || rival && !e.link.Exists() {
		return err
	} else if rival {
		return e.remove()
	}
	if err := e.guard.Ensure(nodes); err != nil { // The link takes packets from anyone, so this comes first.
		return err
	}
	return e.link.Ensure()
}

func (e *tunnelEnd) remove() error {
	if err := e.link.Remove(); err != nil {
		return err
	}
	return e.guard.Remove()
}
