package ipvs

import (
	"net/netip"
	"strings"
	"testing"

	"github.com/lbctl/lbctl/internal/linux/firewall"
	"github.com/lbctl/lbctl/internal/model"
)

func TestDescribeAllHasEachLayerOnceAndOnlyIfItIsNeeded(t *testing.T) {
	held := model.VIP{Address: netip.MustParseAddr("2001:db8::10")}
	for _, c := range []struct {
		vips            []model.VIP
		lines           int
		gates, relaying int
	}{
		{[]model.VIP{held}, 0, 0, 0},
		{[]model.VIP{held, natVIP(10, 1), natVIP(11, 1)}, 4, 1, 0},
		{[]model.VIP{held, dsrVIP(10, 1), natVIP(11, 1)}, 8, 1, 1},
	} {
		table, rules := DescribeAll(c.vips, firewall.Sets{Prefix: "lbctl"}, firewall.Marks{}, true)
		if strings.Count(table, "\n") != c.lines || c.lines > 0 && !strings.HasSuffix(table, "TCP 192.0.2.11:80 rr\nTCP 192.0.2.11:80 -> 10.0.0.1:8080 Masq 1\n") {
			t.Errorf("the table is:\n%s", table)
		}
		if strings.Count(rules, "-N LBCTL-GATE") != c.gates || strings.Count(rules, "-N LBCTL-RELAY") != c.relaying || !strings.HasSuffix(rules, "add lbctl-vips6 2001:db8::10\n") {
			t.Errorf("the rules are:\n%s", rules)
		}
	}
}
