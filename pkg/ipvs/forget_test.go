package ipvs_test

import (
	"net/netip"
	"testing"
	"testing/synctest"
	"time"

	moby "github.com/moby/ipvs"

	"github.com/lbctl/lbctl/pkg/ipvs"
	"github.com/lbctl/lbctl/pkg/ipvs/ipvstest"
)

// busyKernel drops a destination's connections only if that is gone for long enough.
type busyKernel struct {
	*ipvstest.Kernel
	needs       time.Duration
	deletedAt   time.Time
	connections int
}

func (k *busyKernel) DelDestination(s *moby.Service, d *moby.Destination) error {
	k.deletedAt = time.Now()
	return k.Kernel.DelDestination(s, d)
}

func (k *busyKernel) NewDestination(s *moby.Service, d *moby.Destination) error {
	if !k.deletedAt.IsZero() && time.Since(k.deletedAt) >= k.needs {
		k.connections = 0
	}
	d.ActiveConnections = k.connections
	return k.Kernel.NewDestination(s, d)
}

func TestForgetWaitsForABusyKernel(t *testing.T) {
	for needs, left := range map[time.Duration]int{0: 0, 300 * time.Millisecond: 0, time.Hour: 5} {
		synctest.Test(t, func(t *testing.T) {
			k := &busyKernel{Kernel: new(ipvstest.Kernel), needs: needs, connections: 5}
			table, key := ipvs.NewTable(k, time.Minute), ipvs.Key{Protocol: ipvs.TCP, Address: netip.MustParseAddrPort("192.0.2.10:80")}
			service := ipvs.Service{Key: key, Scheduler: "rr", Destinations: []ipvs.Destination{{Address: netip.MustParseAddrPort("10.0.0.1:80"), Weight: 1}}}
			if _, err := table.Sync(service); err != nil {
				t.Fatal(err)
			}
			err := table.Forget([]ipvs.Key{key}, func(ipvs.Key, netip.AddrPort, ipvs.DestinationReading) bool { return true })
			if changes, _ := table.Sync(service); err != nil || k.connections != left || changes > 0 {
				t.Errorf("with a kernel that needs %s: %d connections are left, and %d changes to undo (%v)", needs, k.connections, changes, err)
			}
		})
	}
}
