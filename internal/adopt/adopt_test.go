//go:build lab

package adopt

import (
	"log/slog"
	"net/netip"
	"testing"

	"github.com/lbctl/lbctl/internal/linux/host"
	"github.com/lbctl/lbctl/internal/linux/netnstest"
)

func TestMain(m *testing.M) { netnstest.Main(m) }

func TestAnAddressIsClearedAwayOnlyOnce(t *testing.T) {
	vip, other := netip.MustParseAddr("192.0.2.10"), netip.MustParseAddr("192.0.2.11")
	netnstest.IP(t, "link add eth0 type veth peer name peer0\naddress add 192.0.2.11/32 dev eth0")
	t.Cleanup(func() { netnstest.IP(t, "link delete eth0") })
	a := New(slog.New(slog.DiscardHandler))
	// The first time the address is the predecessor's, and the second time our own.
	for _, want := range []int{1, 2} {
		netnstest.IP(t, "address add 192.0.2.10/32 dev eth0")
		if err := a.Adopt(vip); err != nil || !a.Adopted[vip] || a.Adopted[other] {
			t.Fatalf("adopted %v: %v", a.Adopted, err)
		}
		if left, err := host.Addresses(netip.Addr.Is4); err != nil || len(left) != want || left[0].IP != other {
			t.Errorf("the link has %v (%v)", left, err)
		}
	}
}
