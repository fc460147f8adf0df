// Package dataplane applies VIP plans to IPVS and the firewall, and knows what
// in the kernel is lbctl's own.
package dataplane

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"github.com/lbctl/lbctl/internal/firewall"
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

// Options are a Plane's drivers.
type Options struct {
	Table *ipvs.Table
	Sets  Sets
	// Prepare readies the node to forward a family. It is called often.
	Prepare func(firewall.Family) error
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
}

// New returns a Plane that owns what either record says that lbctl made.
func New(o Options) (*Plane, error) {
	p := &Plane{Options: o, ledger: ledger{ports: map[netip.Addr]map[ipvs.Key]bool{}}}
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
			if m.Set == firewall.Owned {
				p.ledger.addPort(m.Key)
			}
		}
	}
	return p, nil
}

// Refresh reads the ipsets again, so that the next Apply repairs them.
func (p *Plane) Refresh() error {
	members, err := p.Sets.Load()
	if err != nil {
		return err
	}
	p.members = map[netip.Addr]map[firewall.Member]bool{}
	for _, m := range members {
		p.note(m)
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
	// IPVSChanges and SetChanges count the writes made.
	IPVSChanges, SetChanges int
	Err                     error
}

// Apply makes the kernel match the plans, and returns an Outcome for each.
// Unless prune is set it removes no port and no backend.
func (p *Plane) Apply(vips []plan.VIP, prune bool) []Outcome {
	outcomes := make([]Outcome, len(vips))
	// IPVS entries carry no tag, so write down what is ours before making it.
	var foreign []ipvs.Key
	listed := false
	for i, vip := range vips {
		p.ledger.addAddress(vip.Address)
		for _, port := range vip.Ports {
			if p.ledger.ownsPort(port.Key) {
				continue
			}
			var err error
			if !listed {
				foreign, err = p.Table.Keys()
				listed = err == nil
			}
			if slices.Contains(foreign, port.Key) {
				err = fmt.Errorf("IPVS service %s exists, and lbctl did not make it; remove it with ipvsadm -D, or use another port", port.Key)
			}
			if outcomes[i].Err = errors.Join(outcomes[i].Err, err); err == nil {
				p.ledger.addPort(port.Key)
			}
		}
	}
	p.save()
	for i, vip := range vips {
		a := application{p, &outcomes[i], prune}
		outcomes[i].Err = errors.Join(outcomes[i].Err, a.vip(vip))
	}
	p.save()
	return outcomes
}

// Remove takes away all that belongs to the VIPs, and returns the failures.
// Take the addresses off their links first: nothing shields them afterwards.
func (p *Plane) Remove(addresses []netip.Addr) map[netip.Addr]error {
	failed := map[netip.Addr]error{}
	for _, addr := range addresses {
		a := application{p, &Outcome{}, true}
		err := a.vip(plan.VIP{Address: addr})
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

func (p *Plane) note(m firewall.Member) {
	if p.members[m.Addr()] == nil {
		p.members[m.Addr()] = map[firewall.Member]bool{}
	}
	p.members[m.Addr()][m] = true
}
