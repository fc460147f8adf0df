package dataplane

import (
	"net/netip"
	"strings"
	"testing"

	"github.com/lbctl/lbctl/internal/firewall"
	"github.com/lbctl/lbctl/internal/plan"
	"github.com/lbctl/lbctl/pkg/ipvs"
)

func TestOnlyThePortPastTheLastMarkIsRefused(t *testing.T) {
	p := &Plane{Options: Options{FirstMark: firewall.TierMarks}, ledger: ledger{ports: map[netip.Addr]map[ipvs.Key]bool{}, marks: map[ipvs.Key]uint32{}}}
	c := &claimer{Plane: p, taken: map[ipvs.Key]bool{}}
	for mark := p.FirstMark + 2; p.inRange(mark + 2); mark += 2 { // all but one pair
		c.taken[ipvs.Key{Mark: mark}] = true
	}
	vip := plan.VIP{Address: netip.MustParseAddr("192.0.2.10")}
	for i, tiers := range []*plan.Tiers{{}, {}, nil} {
		key := ipvs.Key{Protocol: ipvs.TCP, Address: netip.AddrPortFrom(vip.Address, uint16(80+i))}
		vip.Ports = append(vip.Ports, plan.Port{Service: ipvs.Service{Key: key}, Tiers: tiers})
	}
	if err := c.claim(vip); err == nil || !strings.Contains(err.Error(), "192.0.2.10:81/TCP is past the limit of 8191") {
		t.Errorf("got the error %v", err)
	}
	for i, want := range []bool{true, false, true} {
		if got := p.ledger.ownsPort(vip.Ports[i].Key); got != want {
			t.Errorf("port %d is claimed: %t, want %t", 80+i, got, want)
		}
	}
}
