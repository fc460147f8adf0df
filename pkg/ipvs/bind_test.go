package ipvs

import (
	"net/netip"
	"testing"

	moby "github.com/moby/ipvs"
)

// oneService is a kernel that has only these destinations.
type oneService struct {
	Kernel
	has, added []*moby.Destination
}

func (k *oneService) GetDestinations(*moby.Service) ([]*moby.Destination, error) { return k.has, nil }

func (k *oneService) NewDestination(_ *moby.Service, d *moby.Destination) error {
	k.added = append(k.added, d)
	return nil
}

func TestAnOpenConnectionIsNeverBoundToNAT(t *testing.T) {
	pod := netip.MustParseAddrPort("10.244.3.2:8080")
	for name, c := range map[string]struct {
		direct, isNew bool
		wantPort      uint16
	}{
		"its destination is direct": {direct: true, wantPort: 8080},
		"that has changed":          {wantPort: 0},
		"a new one follows suit":    {isNew: true, wantPort: 8080},
	} {
		kernel := &oneService{has: []*moby.Destination{Destination{Address: pod, Direct: c.direct}.encode()}}
		service := Key{Protocol: TCP, Address: netip.MustParseAddrPort("192.0.2.10:80")}
		got := NewTable(kernel, 0).bind([]Connection{{Service: service, To: Destination{Address: pod, Weight: 1, Direct: true}, New: c.isNew}})
		if got[0].To.Address != netip.AddrPortFrom(pod.Addr(), c.wantPort) || kernel.added[0].Port != c.wantPort || kernel.added[0].Weight != 0 {
			t.Errorf("%s: it goes to %s, and %+v was added", name, got[0].To.Address, kernel.added[0])
		}
	}
}
