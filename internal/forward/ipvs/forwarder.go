// Package ipvs is the forwarder that programs IPVS and the firewall, and knows what
// in the kernel is lbctl's own. It leaves the ports that need a proxy to one.
package ipvs

import (
	"errors"
	"net/netip"
	"slices"
	"sync"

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

// Options are a Forwarder's drivers.
type Options struct {
	Table *ipvs.Table
	// Reader is the same table on a netlink socket of its own, for Observe. Nil means Table.
	Reader *ipvs.Table
	// Checksums is ipvs.Checksums. If it is nil or fails, a drift check reads every service.
	Checksums func() (map[ipvs.Key]uint32, error)
	Sets      Sets
	// Proxy may be nil if no plan has a port for one.
	Proxy Proxy
	// Adopts has the new VIPs whose IPVS services are taken over, rather than left to whoever made them.
	Adopts map[netip.Addr]bool
	// Prepare readies the node to forward a family. It is called often.
	Prepare func(firewall.Family) error
	// Relay has the node take in, or stop taking in, the packets that other nodes
	// pass on for a VIP. It too is called often.
	Relay func(vip netip.Addr, on bool) error
	// Recirculation may be nil, for none.
	Recirculation Recirculation
	// ForgetRelayed is that of firewall.Marks.
	ForgetRelayed func() error
	// ForgetUnanswered is that of firewall.Marks, and may be nil. Without it some clients wait a second longer, so a failure stops nothing.
	ForgetUnanswered func(backends map[netip.AddrPort]bool)
	// FirstMark starts the firewall.TierMarks marks of direct routing.
	FirstMark uint32
	// Record is the disk's copy of what lbctl owns.
	Record state.File[Record]
	// OnRecord is told how each use of Record went. The kernel has a copy too,
	// so a failure stops nothing.
	OnRecord func(error)
}

// Forwarder is the forwarding state of one node. Only Observe may run beside its other methods.
type Forwarder struct {
	Options
	ledger ledger
	// members is what the ipsets hold, by VIP.
	members map[netip.Addr]map[firewall.Member]bool
	near    nearSet
	applied appliedCache

	recirculators recirculators
	// noScheduler has those that the kernel has refused.
	noScheduler map[string]bool
	// uncleared are the VIPs for which ForgetRelayed has yet to succeed.
	uncleared map[netip.Addr]bool
	// published has a portState for each ipvs.Key.
	published sync.Map
}

// New returns a Forwarder that owns what either record says that lbctl made.
func New(o Options) (*Forwarder, error) {
	f := &Forwarder{Options: o, ledger: ledger{ports: map[netip.Addr]map[ipvs.Key]bool{}, marks: map[ipvs.Key]uint32{}}, near: newNearSet(o.Sets)}
	f.applied.vips, f.uncleared = map[netip.Addr]applied{}, map[netip.Addr]bool{}
	f.recirculators, f.noScheduler = recirculators{o.Recirculation, map[netip.Addr]bool{}}, map[string]bool{}
	record, err := o.Record.Load()
	o.OnRecord(err)
	f.ledger.restore(record)
	f.ledger.dirty = err != nil
	if err := f.loadSets(); err != nil {
		return nil, err
	}
	for addr, members := range f.members {
		f.ledger.addAddress(addr)
		for m := range members {
			switch m.Set {
			case firewall.Owned:
				f.ledger.addPort(m.Key)
			case firewall.Inside:
				f.ledger.addTiers(marked(m.Key, m.Key.Mark-1))
			}
		}
	}
	return f, nil
}

// Refresh starts a drift check. It reads the sets, and picks the IPVS services to read again.
func (f *Forwarder) Refresh() (err error) {
	var sums map[ipvs.Key]uint32
	if f.Checksums != nil {
		sums, _ = f.Checksums()
	}
	f.applied.expire(sums)
	if f.Proxy != nil {
		err = f.Proxy.Refresh()
	}
	return errors.Join(err, f.loadSets())
}

func (f *Forwarder) loadSets() error {
	members, err := f.Sets.Load()
	if err != nil {
		return err
	}
	if f.members != nil && len(members) == f.count() && !slices.ContainsFunc(members, func(m firewall.Member) bool { return !f.knows(m) }) {
		return nil
	}
	clear(f.applied.vips) // Someone has changed them, so all is in doubt.
	f.members = map[netip.Addr]map[firewall.Member]bool{}
	clear(f.near.present)
	for _, m := range members {
		if m.Set == firewall.Near {
			f.near.found(m.Addr())
		} else {
			f.note(m)
		}
	}
	return nil
}

// Owns reports whether addr is one of lbctl's VIPs on this node.
func (f *Forwarder) Owns(addr netip.Addr) bool { return f.ledger.ports[addr] != nil }

// Owned lists those VIPs, in order.
func (f *Forwarder) Owned() []netip.Addr { return f.ledger.addresses() }

// Flushed reports whether an open port, picked at random, has lost its IPVS
// service. One call thus finds out that the table has been emptied, and then all VIPs need a resync.
func (f *Forwarder) Flushed() bool {
	for _, members := range f.members {
		for m := range members {
			if m.Set == firewall.Open && f.ledger.ownsPort(m.Key) {
				missing := f.Table.Missing(m.Key)
				if missing {
					clear(f.applied.vips)
				}
				return missing
			}
		}
	}
	return false
}

// Apply makes the kernel match the plans, and returns an Outcome for each.
// Unless prune is set it removes no port and no backend.
func (f *Forwarder) Apply(vips []model.VIP, prune bool) []model.Outcome {
	outcomes := f.applyProxy(vips, prune)
	f.leaveTiers(vips, outcomes)
	c := &claimer{Forwarder: f}
	for i, vip := range vips {
		outcomes[i].Err = errors.Join(outcomes[i].Err, c.claim(vip))
	}
	f.save()

	for i, vip := range vips {
		a := application{Forwarder: f, outcome: &outcomes[i], prune: prune, next: &applied{whole: prune}, touched: map[ipvs.Key]bool{}}
		a.outcome.Ready = false
		a.outcome.Err = errors.Join(a.outcome.Err, a.vip(vip))
		a.next.whole = a.next.whole && a.outcome.Err == nil
		a.next.written = a.outcome.IPVSChanges > 0 || f.applied.vips[vip.Address].written
		f.applied.vips[vip.Address] = *a.next
		f.publish(vip)
	}
	f.forgetRelayed(vips, outcomes)
	f.forgetUnanswered(vips, outcomes)
	if prune {
		f.near.sweep()
		f.recirculators.sweep()
	}
	f.save()
	return outcomes
}

// Remove takes away all that belongs to the VIPs, and returns the failures.
// Take the addresses off their links first: nothing shields them afterwards.
func (f *Forwarder) Remove(addresses []netip.Addr) map[netip.Addr]error {
	failed := map[netip.Addr]error{}
	empty := make([]model.VIP, len(addresses))
	for i, addr := range addresses {
		empty[i].Address = addr
	}
	f.applyProxy(empty, true) // It keeps trying by itself, and the ports close below.
	for i, addr := range addresses {
		delete(f.applied.vips, addr)
		delete(f.uncleared, addr)
		a := application{Forwarder: f, outcome: &model.Outcome{}, prune: true}
		err := a.vip(empty[i])
		if err == nil {
			err = a.set(firewall.AddressIn(firewall.VIPs, addr), false)
		}
		if err != nil {
			failed[addr] = err
			continue
		}
		f.ledger.removeAddress(addr)
		delete(f.members, addr)
	}
	if f.near.sweep(); len(addresses) > 0 {
		f.recirculators.sweep()
	}
	f.save()
	return failed
}

func (f *Forwarder) save() {
	if f.ledger.dirty {
		err := f.Record.Save(f.ledger.record())
		f.ledger.dirty = err != nil
		f.OnRecord(err)
	}
}

func (f *Forwarder) knows(m firewall.Member) bool {
	return f.members[m.Addr()][m] || m.Set == firewall.Near && f.near.present[m.Addr()]
}

func (f *Forwarder) count() int {
	count := len(f.near.present)
	for _, members := range f.members {
		count += len(members)
	}
	return count
}

// NeedsResync reports whether applying a plan again could change anything, given that it was applied before the last Refresh.
func (f *Forwarder) NeedsResync(vip model.VIP) bool { return !f.applied.vips[vip.Address].whole }

func (f *Forwarder) note(m firewall.Member) {
	if f.members[m.Addr()] == nil {
		f.members[m.Addr()] = map[firewall.Member]bool{}
	}
	f.members[m.Addr()][m] = true
}
