// Package none is the forwarder that forwards nothing. The node only holds its
// VIPs, and whatever listens on the node answers for them.
package none

import (
	"maps"
	"net/netip"
	"slices"

	"github.com/lbctl/lbctl/internal/model"
	"github.com/lbctl/lbctl/internal/model/status"
	"github.com/lbctl/lbctl/internal/state"
)

// Forwarder keeps the list of the node's VIPs, and no more.
type Forwarder struct {
	// Lack, if set, is why it stands in for a real forwarder. It then fails the VIPs that need one.
	Lack error

	record state.Store[[]netip.Addr]
	owned  map[netip.Addr]bool
}

// New returns a Forwarder that owns what the record lists. Beside an error, that is nothing.
func New(record state.Store[[]netip.Addr]) (*Forwarder, error) {
	f := &Forwarder{record: record, owned: map[netip.Addr]bool{}}
	addresses, err := record.Load()
	for _, addr := range addresses {
		f.owned[addr] = true
	}
	return f, err
}

// Apply records the VIPs. One is ready only then, so that the next agent can
// always tell which addresses a killed one has left behind.
func (f *Forwarder) Apply(vips []model.VIP, _ bool) []model.Outcome {
	next := maps.Clone(f.owned)
	for _, vip := range vips {
		next[vip.Address] = true
	}
	err := f.store(next)
	outcomes := make([]model.Outcome, len(vips))
	for i, vip := range vips {
		if f.Lack != nil && vip.Closed {
			outcomes[i].Err = f.Lack
		} else if outcomes[i].Ready = f.owned[vip.Address]; !outcomes[i].Ready {
			outcomes[i].Err = err
		}
	}
	return outcomes
}

// Remove forgets the VIPs, and returns the failures.
func (f *Forwarder) Remove(addresses []netip.Addr) map[netip.Addr]error {
	next, failed := maps.Clone(f.owned), map[netip.Addr]error{}
	for _, addr := range addresses {
		delete(next, addr)
	}
	if err := f.store(next); err != nil {
		for _, addr := range addresses {
			failed[addr] = err
		}
	}
	return failed
}

func (f *Forwarder) store(next map[netip.Addr]bool) error {
	if len(next) == len(f.owned) {
		return nil
	}
	err := f.record.Save(slices.SortedFunc(maps.Keys(next), netip.Addr.Compare))
	if err == nil {
		f.owned = next
	}
	return err
}

// Owns reports whether addr is one of lbctl's VIPs on this node.
func (f *Forwarder) Owns(addr netip.Addr) bool { return f.owned[addr] }

// Owned lists those VIPs, in order.
func (f *Forwarder) Owned() []netip.Addr {
	return slices.SortedFunc(maps.Keys(f.owned), netip.Addr.Compare)
}

// Refresh has nothing to look at.
func (*Forwarder) Refresh() error { return nil }

// NeedsResync is false, since nothing can drift.
func (*Forwarder) NeedsResync(model.VIP) bool { return false }

// Flushed is false, since there is no table to empty.
func (*Forwarder) Flushed() bool { return false }

// Observe finds no port on any VIP.
func (*Forwarder) Observe(vips []model.VIP) [][]status.Port { return make([][]status.Port, len(vips)) }
