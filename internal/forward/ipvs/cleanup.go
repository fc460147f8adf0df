package ipvs

import (
	"errors"
	"maps"
	"net/netip"
	"slices"

	"github.com/lbctl/lbctl/internal/state"
	"github.com/lbctl/lbctl/pkg/ipvs"
)

// Cleanup removes what earlier Forwarders and Nodes have made.
type Cleanup struct {
	Table  *ipvs.Table
	Sets   Sets
	Record state.File[Record]
	// RemoveAddresses is that of package host.
	RemoveAddresses func(match func(netip.Addr) bool) ([]netip.Addr, error)
	// RemoveShared removes the routing tables, the chains and the sets.
	RemoveShared func() error
	// Warn is told if Record cannot be used.
	Warn func(error)
}

// Run returns the VIPs that there were. The addresses go first, since nothing shields
// them afterwards. The records go last, so that a Run that fails can be repeated.
func (c Cleanup) Run() ([]netip.Addr, error) {
	f, err := New(Options{
		Table: c.Table, Sets: c.Sets, Record: c.Record,
		Relay: func(netip.Addr, bool) error { return nil }, // the whole table goes below
		OnRecord: func(err error) {
			if err != nil {
				c.Warn(err)
			}
		},
	})
	if err != nil {
		return nil, err
	}
	vips := f.Owned()
	if _, err := c.RemoveAddresses(f.Owns); err != nil {
		return nil, err
	}
	if err := errors.Join(slices.Collect(maps.Values(f.Remove(vips)))...); err != nil {
		return nil, err
	}
	if err := c.RemoveShared(); err != nil {
		return nil, err
	}
	return vips, c.Record.Remove()
}
