package ipvs

import (
	"cmp"
	"maps"
	"net/netip"
	"slices"

	"github.com/lbctl/lbctl/pkg/ipvs"
)

// Record is the stored form of what lbctl owns on a node.
type Record struct {
	Addresses []netip.Addr `json:"addresses"`
	Services  []ipvs.Key   `json:"services"`
	// Tiers are the second tiers. Each comes with a service of the next mark.
	Tiers []ipvs.Key `json:"tiers,omitempty"`
}

// ledger is what lbctl owns.
type ledger struct {
	ports map[netip.Addr]map[ipvs.Key]bool // an entry for each owned address
	marks map[ipvs.Key]uint32              // of each port's second tier
	dirty bool                             // it differs from the disk's copy
}

func (l *ledger) addresses() []netip.Addr {
	return slices.SortedFunc(maps.Keys(l.ports), netip.Addr.Compare)
}

func (l *ledger) ownsPort(key ipvs.Key) bool { return l.ports[key.Address.Addr()][key] }

func (l *ledger) addAddress(addr netip.Addr) {
	if l.ports[addr] == nil {
		l.ports[addr], l.dirty = map[ipvs.Key]bool{}, true
	}
}

func (l *ledger) addPort(key ipvs.Key) {
	if !l.ownsPort(key) {
		l.addAddress(key.Address.Addr())
		l.ports[key.Address.Addr()][key], l.dirty = true, true
	}
}

func (l *ledger) addTiers(second ipvs.Key) {
	l.addPort(portOf(second))
	l.marks[portOf(second)], l.dirty = second.Mark, true
}

func (l *ledger) removeAddress(addr netip.Addr) {
	delete(l.ports, addr)
	l.dirty = true
}

func (l *ledger) removePort(key ipvs.Key) {
	delete(l.ports[key.Address.Addr()], key)
	delete(l.marks, key)
	l.dirty = true
}

func (l *ledger) restore(r Record) {
	for _, addr := range r.Addresses {
		l.addAddress(addr)
	}
	for _, key := range r.Services {
		l.addPort(key)
	}
	for _, key := range r.Tiers {
		l.addTiers(key)
	}
}

func (l *ledger) record() Record {
	r := Record{Addresses: l.addresses()}
	for _, ports := range l.ports {
		r.Services = slices.AppendSeq(r.Services, maps.Keys(ports))
	}
	slices.SortFunc(r.Services, func(a, b ipvs.Key) int {
		return cmp.Or(a.Address.Compare(b.Address), cmp.Compare(a.Protocol, b.Protocol))
	})
	for _, key := range r.Services {
		if key.Mark = l.marks[key]; key.Mark != 0 {
			r.Tiers = append(r.Tiers, key)
		}
	}
	return r
}
