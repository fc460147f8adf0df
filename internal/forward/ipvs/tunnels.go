package ipvs

import (
	"context"
	"errors"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"

	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/lbctl/lbctl/internal/linux/firewall"
	"github.com/lbctl/lbctl/internal/linux/host"
	"github.com/lbctl/lbctl/internal/model"
	"github.com/lbctl/lbctl/internal/model/problem"
)

// Tunnels keeps this node's ends of the tunnels by which nodes pass packets on. Only the receiver needs a link.
type Tunnels struct {
	// Nodes returns the addresses of all, or none until they are known.
	Nodes func() []netip.Addr
	// Signing returns the keys in use.
	Signing  func() model.Signing
	Problems *problem.Board

	mu   sync.Mutex
	ends map[firewall.Family]*tunnelEnd
}

type tunnelEnd struct {
	link            host.TunnelEnd
	signatures      host.Signatures
	rules           firewall.TunnelRules
	receives, sends bool
	linked          atomic.Bool
}

// NewTunnels takes over the ends that an earlier agent has made.
func NewTunnels(sets firewall.Sets, marks firewall.Marks) *Tunnels {
	t := &Tunnels{ends: map[firewall.Family]*tunnelEnd{}}
	for _, family := range []firewall.Family{firewall.IPv4, firewall.IPv6} {
		link, rules := host.TunnelEnd{Name: sets.TunnelLink(family), IPv4: family == firewall.IPv4}, firewall.TunnelRules{Sets: sets, Family: family, Marks: marks}
		t.ends[family] = &tunnelEnd{link: link, signatures: host.Signatures{TunnelEnd: link, Mark: marks.Tunnel()}, rules: rules, receives: link.Exists(), sends: rules.Signs()}
		t.ends[family].linked.Store(link.Exists())
	}
	return t
}

// Receive makes the end for another node, unless it is a stranger.
func (t *Tunnels) Receive(from netip.Addr) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if end := t.ends[firewall.FamilyOf(from)]; !end.receives && slices.Contains(t.Nodes(), from) {
		end.receives = true
		t.repair()
	}
}

// Receives reports whether the node has the end of a family's tunnels.
func (t *Tunnels) Receives(like netip.Addr) bool {
	return t.ends[firewall.FamilyOf(like)].linked.Load()
}

// Send prepares for packets to another node.
func (t *Tunnels) Send(to netip.Addr) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if end := t.ends[firewall.FamilyOf(to)]; !end.sends {
		end.sends = true
		t.repair()
	}
}

// Run follows the nodes and the keys, and undoes outside changes, until ctx ends.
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
		if !end.receives && !end.sends {
			continue
		}
		nodes, signing := slices.DeleteFunc(t.Nodes(), func(addr netip.Addr) bool { return firewall.FamilyOf(addr) != family }), t.Signing()
		if len(nodes) > 0 && len(signing.Own) > 0 {
			err = errors.Join(err, end.ensure(nodes, signing))
			end.linked.Store(end.link.Exists())
		}
	}
	t.Problems.Report("tunnels", problem.ApplyFailed, "the tunnels' end", err)
}

// Remove removes the ends.
func (t *Tunnels) Remove() (err error) {
	for _, end := range t.ends {
		err = errors.Join(err, end.stopReceiving(), end.rules.Sign(false), end.signatures.Ensure(nil))
	}
	return err
}

// ensure gives way to a CNI that uses IP in IP itself. The probes then fail, and the senders say so.
func (e *tunnelEnd) ensure(nodes []netip.Addr, signing model.Signing) error {
	others, rival, err := e.link.Others()
	if err != nil {
		return err
	}
	associations := e.associations(signing, e.sends && !others) // Their packets cannot be told from ours.
	signs := slices.ContainsFunc(associations, func(a host.Association) bool { return a.Sends })
	err = errors.Join(e.signatures.Ensure(associations), e.rules.Sign(signs))
	if !e.receives || rival {
		return errors.Join(err, e.stopReceiving())
	}
	if failure := e.rules.Guard(nodes, signing.Required()); failure != nil { // The link takes packets from anyone, so this comes first.
		return failure
	}
	return errors.Join(err, e.link.Ensure())
}

func (e *tunnelEnd) associations(signing model.Signing, sends bool) (all []host.Association) {
	add := func(to netip.Addr, key []byte, sends bool) {
		if to.Is4() == e.link.IPv4 && len(key) > 0 {
			all = append(all, host.Association{To: to, Key: key, Sends: sends})
		}
	}
	for _, own := range signing.Own {
		for _, key := range signing.Accepted {
			if e.receives {
				add(own, key, false)
			}
		}
	}
	for to, key := range signing.Toward {
		if sends {
			add(to, key, true)
		}
	}
	return all
}

func (e *tunnelEnd) stopReceiving() error {
	if err := e.link.Remove(); err != nil {
		return err
	}
	return e.rules.Unguard()
}
