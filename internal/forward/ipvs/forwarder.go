// Package ipvs is the forwarder that programs IPVS and the firewall, and knows what
// in the kernel is lbctl's own. It leaves the ports that need a proxy to one.
package ipvs

import (
	"errors"
	"net/netip"
	"slices"
	"sync"

	"github.com/lbctl/lbctl/internal/forward/haproxy"
	"github.com/lbctl/lbctl/internal/linux/firewall"
	"github.com/lbctl/lbctl/internal/model"
	"github.com/lbctl/lbctl/internal/state"
	"github.com/lbctl/lbctl/pkg/ipvs"
)

// Sets is the kernel's ipsets; see firewall.Sets.
type Sets interface {
	Load() ([]firewall.Member, error)
	Add(firewall.Member) error
	Remove(firewall.Member) error
}

// Proxy is HAProxy; see haproxy.Daemon.
type Proxy interface {
	Apply(map[netip.Addr][]model.Listener) map[netip.Addr]*model.ProxyOutcome
	Stats() haproxy.Stats
}

// Options are a Forwarder's drivers.
type Options struct {
	Table *ipvs.Table
	// Checksums is ipvs.Checksums. If it is nil or fails, drift checks just take longer.
	Checksums func() (map[ipvs.Key]uint32, error)
	Sets      Sets
	Proxy     Proxy
	// Adopts has the new VIPs whose IPVS services are taken over, rather than left to whoever made them.
	Adopts map[netip.Addr]bool
	// Prepare readies the node to forward a family. It is called often.
	Prepare func(firewall.Family) error
	// Relay has the node take in, or stop taking in, the packets that other nodes
	// pass on for a VIP. It too is called often.
	Relay func(vip netip.Addr, on bool) error
	// ForgetRelayed is that of firewall.Marks.
	ForgetRelayed func() error
	// FirstMark starts the firewall.TierMarks marks of direct routing.
	FirstMark uint32
	// Record is the disk's copy of what lbctl owns.
	Record state.File[Record]
	// OnRecord is told how each use of Record went. The kernel has a copy too,
	// so a failure stops nothing.
	OnRecord func(error)
}

// Forwarder is the forwarding state of one node.
type Forwarder struct {
	Options
	mu     sync.Mutex // between the loop and Observe
	ledger ledger
	// members is what the ipsets hold, by VIP.
	members map[netip.Addr]map[firewall.Member]bool
	near    nearSet
	memo    memo
	// setsChanged means that the last Refresh found other members than it knew of.
	setsChanged bool
}

// New returns a Forwarder that owns what either record says that lbctl made.
func New(o Options) (*Forwarder, error) {
	p := &Forwarder{Options: o, ledger: ledger{ports: map[netip.Addr]map[ipvs.Key]bool{}, marks: map[ipvs.Key]uint32{}}, near: newNearSet(o.Sets)}
	p.memo.synced = map[ipvs.Key]synced{}
	record, err := o.Record.Load()
	o.OnRecord(err)
	p.ledger.restore(record)
	p.ledger.dirty = err != nil
	if err := p.Refresh(); err != nil {
		return nil, err
	}
	for addr, members := range p.members {
		p.ledger.addAddress(addr)
		for m := range members {
			switch m.Set {
			case firewall.Owned:
				p.ledger.addPort(m.Key)
			case firewall.Inside:
				p.ledger.addTiers(marked(m.Key, m.Key.Mark-1))
			}
		}
	}
	return p, nil
}

// Refresh looks at the kernel again, so that the next Apply repairs it.
func (p *Forwarder) Refresh() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	var sums map[ipvs.Key]uint32
	if p.Checksums != nil {
		sums, _ = p.Checksums()
	}
	p.memo.review(sums)
	members, err := p.Sets.Load()
	if err != nil {
		return err
	}
	p.setsChanged = p.members == nil || len(members) != p.count() || slices.ContainsFunc(members, func(m firewall.Member) bool { return !p.knows(m) })
	if !p.setsChanged {
		return nil
	}
	p.members = map[netip.Addr]map[firewall.Member]bool{}
	clear(p.near.present)
	for _, m := range members {
		if m.Set == firewall.Near {
			p.near.found(m.Addr())
		} else {
			p.note(m)
		}
	}
	return nil
}

// Owns reports whether addr is one of lbctl's VIPs on this node.
func (p *Forwarder) Owns(addr netip.Addr) bool { return p.ledger.ports[addr] != nil }

// Owned lists those VIPs, in order.
func (p *Forwarder) Owned() []netip.Addr { return p.ledger.addresses() }

// Flushed reports whether an open port, picked at random, has lost its IPVS
// service. One call thus finds out that the table has been emptied.
func (p *Forwarder) Flushed() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, members := range p.members {
		for m := range members {
			if m.Set == firewall.Open && p.ledger.ownsPort(m.Key) {
				return p.Table.Missing(m.Key)
			}
		}
	}
	return false
}

// Apply makes the kernel match the plans, and returns an Outcome for each.
// Unless prune is set it removes no port and no backend.
func (p *Forwarder) Apply(vips []model.VIP, prune bool) []model.Outcome {
	p.mu.Lock()
	defer p.mu.Unlock()
	outcomes := make([]model.Outcome, len(vips))
	p.leaveTiers(vips, outcomes)
	c := &claimer{Forwarder: p}
	for i, vip := range vips {
		outcomes[i].Err = errors.Join(outcomes[i].Err, c.claim(vip))
	}
	p.save()

	proxied := p.applyProxy(vips)
	for i, vip := range vips {
		a := application{Forwarder: p, outcome: &outcomes[i], prune: prune}
		if r := proxied[vip.Address]; r != nil {
			a.listening, a.outcome.ProxyChanges, a.outcome.Err = r.Listening, r.Changes, errors.Join(a.outcome.Err, r.Err)
		}
		outcomes[i].Err = errors.Join(outcomes[i].Err, a.vip(vip))
	}
	p.forgetRelayed(vips, outcomes)
	if prune {
		p.near.sweep()
	}
	p.save()
	return outcomes
}

// Remove takes away all that belongs to the VIPs, and returns the failures.
// Take the addresses off their links first: nothing shields them afterwards.
func (p *Forwarder) Remove(addresses []netip.Addr) map[netip.Addr]error {
	p.mu.Lock()
	defer p.mu.Unlock()
	failed := map[netip.Addr]error{}
	empty := make([]model.VIP, len(addresses))
	for i, addr := range addresses {
		empty[i].Address = addr
	}
	proxied := p.applyProxy(empty)
	for i, addr := range addresses {
		a := application{Forwarder: p, outcome: &model.Outcome{}, prune: true}
		err := a.vip(empty[i])
		if r := proxied[addr]; r != nil {
			err = errors.Join(err, r.Err)
		}
		if err == nil {
			err = a.set(firewall.AddressIn(firewall.VIPs, addr), false)
		}
		if err != nil {
			failed[addr] = err
			continue
		}
		p.ledger.removeAddress(addr)
		delete(p.members, addr)
	}
	p.near.sweep()
	p.save()
	return failed
}

func (p *Forwarder) save() {
	if p.ledger.dirty {
		err := p.Record.Save(p.ledger.record())
		p.ledger.dirty = err != nil
		p.OnRecord(err)
	}
}

func (p *Forwarder) knows(m firewall.Member) bool {
	return p.members[m.Addr()][m] || m.Set == firewall.Near && p.near.present[m.Addr()]
}

func (p *Forwarder) count() int {
	count := len(p.near.present)
	for _, members := range p.members {
		count += len(members)
	}
	return count
}

// NeedsResync reports whether applying a plan again could change anything, given that it was applied before the last Refresh.
func (p *Forwarder) NeedsResync(vip model.VIP) bool {
	known := func(port model.Port, mark uint32) bool { return p.memo.synced[marked(keyOf(port), mark)].settled }
	return p.setsChanged || slices.ContainsFunc(vip.Ports, func(port model.Port) bool {
		mark := p.ledger.marks[keyOf(port)]
		return port.Proxy != nil || !known(port, 0) || mark != 0 && (!known(port, mark) || !known(port, mark+1))
	})
}

func (p *Forwarder) note(m firewall.Member) {
	if p.members[m.Addr()] == nil {
		p.members[m.Addr()] = map[firewall.Member]bool{}
	}
	p.members[m.Addr()][m] = true
}
