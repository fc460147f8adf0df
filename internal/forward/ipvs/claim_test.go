package ipvs

import (
	"net/netip"
	"strings"
	"testing"

	"github.com/lbctl/lbctl/internal/linux/firewall"
	"github.com/lbctl/lbctl/internal/model"
	"github.com/lbctl/lbctl/pkg/ipvs"
)

func TestOnlyThePortPastTheLastMarkIsRefused(t *testing.T) {
	f := &Forwarder{Options: Options{FirstMark: firewall.TierMarks}, ledger: ledger{ports: map[netip.Addr]map[ipvs.Key]bool{}, marks: map[ipvs.Key]uint32{}}}
	c := &claimer{Forwarder: f, taken: map[ipvs.Key]bool{}}
	for mark := f.FirstMark + 2; f.inRange(mark + 2); mark += 2 { // all but one pair
		c.taken[ipvs.Key{Mark: mark}] = true
	}
	vip := model.VIP{Address: netip.MustParseAddr("192.0.2.10")}
	for i, tiers := range []*model.Tiers{{}, {}, nil} {
		key := model.PortKey{Protocol: model.TCP, Address: netip.AddrPortFrom(vip.Address, uint16(80+i))}
		vip.Ports = append(vip.Ports, model.Port{Key: key, Tiers: tiers})
	}
	if err := c.claim(vip); err == nil || !strings.Contains(err.Error(), "192.0.2.10:81/TCP is past the limit of 8191") {
		t.Errorf("got the error %v", err)
	}
	for i, want := range []bool{true, false, true} {
		if got := f.ledger.ownsPort(keyOf(vip.Ports[i])); got != want {
			t.Errorf("port %d is claimed: %t, want %t", 80+i, got, want)
		}
	}
}
