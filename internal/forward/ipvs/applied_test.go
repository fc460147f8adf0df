package ipvs

import (
	"hash/crc32"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/lbctl/lbctl/internal/model"
	"github.com/lbctl/lbctl/pkg/ipvs"
)

// calls counts those that do makes to IPVS.
func (r *rig) calls(do func()) (count int) {
	r.kernel.Fail = func() error {
		count++
		return nil
	}
	do()
	r.kernel.Fail = nil
	return count
}

// checkDrift does what the controller does.
func (r *rig) checkDrift(t *testing.T, vips []model.VIP) {
	t.Helper()
	if err := r.Refresh(); err != nil {
		t.Fatal(err)
	}
	r.Apply(slices.DeleteFunc(slices.Clone(vips), func(vip model.VIP) bool { return !r.NeedsResync(vip) }), true)
}

func manyVIPs(t *testing.T) (*rig, []model.VIP) {
	t.Helper()
	r, vips := newRig(t, Options{}), make([]model.VIP, 10*rechecks)
	r.Checksums = func() (map[ipvs.Key]uint32, error) {
		sums := map[ipvs.Key]uint32{}
		for _, line := range r.kernel.Dump() {
			address, _, _ := strings.Cut(line, "/")
			sums[ipvs.Key{Protocol: ipvs.TCP, Address: netip.MustParseAddrPort(address)}] = crc32.ChecksumIEEE([]byte(line))
		}
		return sums, nil
	}
	for i := range vips {
		vips[i] = natVIP(byte(i), 1, 1)
	}
	r.Apply(vips, true)
	return r, vips
}

func TestANewBackendTakesOneCall(t *testing.T) {
	r, vip := newRig(t, Options{}), natVIP(10, 1)
	other := vip.Ports[0]
	other.Key.Address = netip.AddrPortFrom(vip.Address, 81)
	vip.Ports = append(vip.Ports, other)
	r.apply(vip)

	vip.Ports[0] = natVIP(10, 1, 1).Ports[0]
	if calls := r.calls(func() { r.apply(vip) }); calls != 1 {
		t.Errorf("it took %d", calls)
	}
}

func TestOneCheckFindsAllDriftAndAnIdleOneReadsLittle(t *testing.T) {
	r, vips := manyVIPs(t)
	r.checkDrift(t, vips)
	whole := r.kernel.Dump()
	for _, vip := range vips {
		edited := serviceOf(keyOf(vip.Ports[0]), vip.Ports[0].Balancer)
		edited.Destinations[0].Weight = 9
		if _, err := ipvs.NewTable(&r.kernel, 0).Sync(edited); err != nil {
			t.Fatal(err)
		}
	}
	if r.checkDrift(t, vips); !slices.Equal(r.kernel.Dump(), whole) {
		t.Error("a check left drift")
	}
	r.checkDrift(t, vips) // It reads what the repair wrote.
	if calls := r.calls(func() { r.checkDrift(t, vips) }); calls != 2*rechecks {
		t.Errorf("an idle check made %d calls", calls)
	}
}

func TestAFlushIsRepairedInOneCheck(t *testing.T) {
	r, vips := manyVIPs(t)
	table, members := r.kernel.Dump(), len(r.sets)
	for _, vip := range vips {
		if err := ipvs.NewTable(&r.kernel, 0).Delete(keyOf(vip.Ports[0])); err != nil {
			t.Fatal(err)
		}
	}
	if !r.Flushed() {
		t.Error("it missed that the table is empty")
	}
	if r.checkDrift(t, vips); !slices.Equal(r.kernel.Dump(), table) {
		t.Errorf("the table has %d of %d services", len(r.kernel.Dump()), len(table))
	}
	clear(r.sets)
	if r.checkDrift(t, vips); len(r.sets) != members {
		t.Errorf("the sets have %d of %d members", len(r.sets), members)
	}
}

func TestADrainingVIPDoesNotWaitForItsTurn(t *testing.T) {
	r, vip := newRig(t, Options{}), natVIP(10, 1)
	r.apply(natVIP(10, 1, 1))
	for _, active := range []int{1, 0} {
		r.kernel.SetConnections(keyOf(vip.Ports[0]), "10.0.0.2:8080", active, 0)
		if r.apply(vip); r.NeedsResync(vip) != (active > 0) {
			t.Errorf("with %d connections, it needs a resync: %t", active, r.NeedsResync(vip))
		}
	}
}
