package ipvs

import (
	"errors"
	"net/netip"
	"os"
	"slices"
	"testing"

	"github.com/lbctl/lbctl/internal/model"
	"github.com/lbctl/lbctl/pkg/ipvs"
)

func TestCleanupRemovesOnlyItsOwnAndCanBeRepeated(t *testing.T) {
	r, vips := newRig(t, Options{}), []model.VIP{natVIP(10, 1), dsrVIP(11, 1)}
	if _, err := r.Table.Sync(ipvs.Service{Key: keyOf(natVIP(12).Ports[0]), Scheduler: "wlc"}); err != nil {
		t.Fatal(err)
	}
	foreign := r.kernel.Dump()
	r.Apply(vips, true)
	whole := r.kernel.Dump()

	addressErr, sharedErr := errInjected, errInjected
	var removed []netip.Addr
	c := Cleanup{
		Table: r.Table, Sets: r.sets, Record: r.Record, Warn: func(err error) { t.Error(err) }, RemoveShared: func() error { return sharedErr },
		RemoveAddresses: func(match func(netip.Addr) bool) ([]netip.Addr, error) {
			for n := byte(10); n <= 12 && addressErr == nil; n++ {
				if addr := natVIP(n).Address; match(addr) {
					removed = append(removed, addr)
				}
			}
			return nil, addressErr
		},
	}
	if _, err := c.Run(); !errors.Is(err, errInjected) || !slices.Equal(r.kernel.Dump(), whole) {
		t.Errorf("with the addresses still there: got %v, and the table %q", err, r.kernel.Dump())
	}
	addressErr = nil
	if _, err := c.Run(); !errors.Is(err, errInjected) || !slices.Equal(removed, []netip.Addr{vips[0].Address, vips[1].Address}) {
		t.Errorf("got %v, having removed %v", err, removed)
	}
	sharedErr = nil
	if _, err := c.Run(); err != nil || !slices.Equal(r.kernel.Dump(), foreign) || len(r.sets) > 0 {
		t.Errorf("got %v, and left %q and %v", err, r.kernel.Dump(), r.sets)
	}
	if _, err := os.Stat(string(r.Record)); !errors.Is(err, os.ErrNotExist) {
		t.Errorf("the record is still there (%v)", err)
	}
}
