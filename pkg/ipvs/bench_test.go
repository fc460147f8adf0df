package ipvs_test

import (
	"fmt"
	"net/netip"
	"slices"
	"testing"

	"github.com/lbctl/lbctl/pkg/ipvs"
	"github.com/lbctl/lbctl/pkg/ipvs/ipvstest"
)

// This is the diff alone: the kernel is a fake.
func BenchmarkDiff(b *testing.B) {
	for _, n := range []int{10, 500, 5000} {
		table, service := ipvs.NewTable(&ipvstest.Kernel{}, 0), ipvs.Service{Key: ipvs.Key{Protocol: ipvs.TCP, Address: netip.MustParseAddrPort("192.0.2.10:80")}, Scheduler: "rr"}
		for addr := netip.MustParseAddr("10.0.0.1"); len(service.Destinations) < n; addr = addr.Next() {
			service.Destinations = append(service.Destinations, ipvs.Destination{Address: netip.AddrPortFrom(addr, 80), Weight: 1})
		}
		b.Run(fmt.Sprint(n, " destinations"), func(b *testing.B) {
			for b.Loop() {
				last := service
				service.Destinations = slices.Clone(last.Destinations)
				service.Destinations[0].Weight ^= 1
				if _, err := table.Follow(last, service); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
