package preview

import (
	"net/netip"
	"reflect"
	"testing"

	"github.com/lbctl/lbctl/internal/config"
	"github.com/lbctl/lbctl/internal/model"
	"github.com/lbctl/lbctl/internal/model/problem"
	"github.com/lbctl/lbctl/internal/model/status"
)

func TestOnlyWhatIsNewIsShown(t *testing.T) {
	old, added := problem.New(problem.NoBackends, "a", "none"), problem.New(problem.PortClash, "b", "two")
	now := State{Keepalived: "same\n", IPVS: "kept\ngone\n", Problems: []problem.Problem{old}}
	then := State{Keepalived: "same\n", IPVS: "kept\n", Problems: []problem.Problem{old, added}}
	then.Config.Neighbours = []netip.Addr{netip.MustParseAddr("192.0.2.1")}
	want := Preview{"file", nil, []Change{
		{"IPVS", "--- IPVS now\n+++ IPVS then\n@@ -1,2 +1 @@\n kept\n-gone\n"},
		{"neighbours", "--- neighbours now\n+++ neighbours then\n@@ -0,0 +1 @@\n+192.0.2.1\n"},
	}, []problem.Problem{added}}
	if got := Compare("file", now, then, status.Report{}); !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v", got)
	}
}

func TestTheSummarySaysWhoIsDisturbed(t *testing.T) {
	state := func(text string) State {
		c := config.ParseFile([]byte(text)).Config
		c.VIPs = append(c.VIPs, model.Entry{Address: netip.MustParseAddr("192.0.2.100"), Allocated: true, Services: []model.Name{{Name: "shop"}}})
		return State{Config: c}
	}
	now := state("vips: [{address: 192.0.2.1, services: a}, {address: 192.0.2.2, services: b}, {address: 192.0.2.3, services: c}]\npools: {name: p, addresses: 192.0.2.100}")
	then := state("vips: [{address: 192.0.2.2, services: b, method: DSR}, {address: 192.0.2.3, services: c, scheduler: wlc}, {address: 192.0.2.4, services: d}]")
	r := status.Report{VIPs: []status.VIP{{Address: now.Config.VIPs[0].Address, Holders: []string{""}, Ports: []status.Port{{Traffic: status.Traffic{Active: 3}}}}}}
	want := []Effect{
		{"remove", "192.0.2.1", "default/a", "the clients of default/a (3 open connections on this node) lose the address"},
		{"change", "192.0.2.2", "method", "the clients of default/b may be reset"},
		{"change", "192.0.2.3", "scheduler", ""},
		{"add", "192.0.2.4", "default/d", ""},
		{"remove", "pool p", "", "Services left with an address that no pool has: 1"},
	}
	if got := Compare("file", now, then, r).Summary; !reflect.DeepEqual(got, want) {
		t.Errorf("got %q", got)
	}
}
