package doctor

import (
	"context"
	"fmt"
	"log/slog"
	"net/netip"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/lbctl/lbctl/internal/model"
	"github.com/lbctl/lbctl/internal/model/problem"
)

func TestFirewalldIsBlamedOnlyWhileNoPeerIsHeard(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var heard atomic.Bool
		m := &Monitor{
			VIPLinks: func() []string { return []string{"eth1"} }, HearsPeers: heard.Load, Problems: problem.NewBoard(slog.New(slog.DiscardHandler)),
			Setup: func() Setup { return Setup{} },
			Examine: func(_ context.Context, s Setup) ([]problem.Problem, string) {
				return []problem.Problem{{Code: problem.FirewalldBlocks, Subject: s.Links[0]}}, "public"
			},
		}
		go m.Run(t.Context())
		time.Sleep(time.Minute)
		if found := m.Problems.List(); len(found) != 1 || found[0].Subject != "eth1" || !m.Firewalld() {
			t.Errorf("after the first check: %v", found)
		}
		heard.Store(true)
		time.Sleep(5 * time.Minute)
		if found := m.Problems.List(); len(found) != 0 || !m.Firewalld() {
			t.Errorf("after the second: %v", found)
		}
	})
}

func TestWithNoVIPsTheLANIsGuessed(t *testing.T) {
	subnet, single := []netip.Prefix{netip.MustParsePrefix("192.0.2.1/24")}, []netip.Prefix{netip.MustParsePrefix("10.0.0.1/32")}
	for want, links := range map[string][]model.Link{
		"[eth1]":      {{Name: "eth0", Addresses: subnet}, {Name: "eth1", DefaultRoute: true}},
		"[eth0 eth1]": {{Name: "eth0", Addresses: subnet}, {Name: "eth1", Addresses: subnet}, {Name: "tunl0", Addresses: single}},
	} {
		if got := fmt.Sprint(lanLinks(links)); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}
