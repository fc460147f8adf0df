// Package dataplane applies VIP plans to IPVS, HAProxy and the firewall, and knows what
// in the kernel is lbctl's own.
package dataplane

import (
	"errors"
	"net/netip"
	"slices"

	"github.com/lbctl/lbctl/internal/firewall"
	"github.com/lbctl/lbctl/internal/haproxy"
	"github.com/lbctl/lbctl/internal/plan"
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
	Apply(map[netip.Addr][]haproxy.Listener) map[netip.Addr]*haproxy.Result
}

// Options are a Plane's drivers.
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

// Plane is the forwarding state of one node. It is not safe for concurrent use.
type Plane struct {
	Options
	ledger ledger
	// members is what the ipsets hold, by VIP.
	members map[netip.Addr]map[firewall.Member]bool
	near    nearSet
	memo    memo
	// setsChanged means that the last Refresh found other members than it knew of.
	setsChanged bool
}

// New returns a Plane that owns what either record says that lbctl made.
func New(o Options) (*Plane, error) {
	p := &Plane{Options: o, ledger: ledger{ports: map[netip.Addr]map[ipvs.Key]bool{}, marks: map[ipvs.Key]uint32{}}, near: newNearSet(o.Sets)}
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
func (p *Plane) Refresh() error {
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
func (p *Plane) Owns(addr netip.Addr) bool { return p.ledger.ports[addr] != nil }

// Owned lists those VIPs, in order.
func (p *Plane) Owned() []netip.Addr { return p.ledger.addresses() }

// Flushed reports whether an open port, picked at random, has lost its IPVS
// service. One call thus finds out that the table has been emptied.
func (p *Plane) Flushed() bool {
	for _, members := range p.members {
		for m := range members {
			if m.Set == firewall.Open && p.ledger.ownsPort(m.Key) {
				return p.Table.Missing(m.Key)
			}
		}
	}
	return false
}

// Outcome is the result of applying one VIP.
type Outcome struct {
	// Ready means that the node can forward for the VIP, if only on some ports.
	Ready bool
	// Impaired means that HAProxy does not serve all the ports that it should.
	Impaired bool
	// These count the writes made.
	IPVSChanges, SetChanges, ProxyChanges int
	Err                                   error
}

// Apply makes the kernel match the plans, and returns an Outcome for each.
// Unless prune is set it removes no port and no backend.
func (p *Plane) Apply(vips []plan.VIP, prune bool) []Outcome {
	outcomes := make([]Outcome, len(vips))
	p.leaveTiers(vips, outcomes)
	c := &claimer{Plane: p}
	for i, vip := range vips {
		outcomes[i].Err = errors.Join(outcomes[i].Err, c.claim(vip))
	}
	p.save()

	proxied := p.applyProxy(vips)
	for i, vip := range vips {
		a := application{Plane: p, outcome: &outcomes[i], prune: prune}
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
func (p *Plane) Remove(addresses []netip.Addr) map[netip.Addr]error {
	failed := map[netip.Addr]error{}
	empty := make([]plan.VIP, len(addresses))
	for i, addr := range addresses {
		empty[i].Address = addr
	}
	proxied := p.applyProxy(empty)
	for i, addr := range addresses {
		a := application{Plane: p, outcome: &Outcome{}, prune: true}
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

func (p *Plane) save() {
	if p.ledger.dirty {
		err := p.Record.Save(p.ledger.record())
		p.ledger.dirty = err != nil
		p.OnRecord(err)
	}
}

func (p *Plane) knows(m firewall.Member) bool {
	return p.members[m.Addr()][m] || m.Set == firewall.Near && p.near.present[m.Addr()]
}

func (p *Plane) count() int {
	count := len(p.near.present)
	for _, members := range p.members {
		count += len(members)
	}
	return count
}

// Doubts reports whether applying a plan again could change anything, given that it was applied before the last Refresh.
func (p *Plane) Doubts(vip plan.VIP) bool {
	known := func(s ipvs.Service, mark uint32) bool { return p.memo.synced[marked(s.Key, mark)].settled }
	return p.setsChanged || slices.ContainsFunc(vip.Ports, func(port plan.Port) bool {
		mark := p.ledger.marks[port.Key]
		return port.Proxy != nil || !known(port.Service, 0) || mark != 0 && (!known(port.Service, mark) || !known(port.Service, mark+1))
	})
}

func (p *Plane) note(m firewall.Member) {
	if p.members[m.Addr()] == nil {
		p.members[m.Addr()] = map[firewall.Member]bool{}
	}
	p.members[m.Addr()][m] = true
}
