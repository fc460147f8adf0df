package preview

import (
	"net/netip"
	"reflect"
	"testing"

	"github.com/lbctl/lbctl/internal/model/problem"
)

func TestOnlyWhatIsNewIsShown(t *testing.T) {
	old, added := problem.New(problem.NoBackends, "a", "none"), problem.New(problem.PortClash, "b", "two")
	now := State{Keepalived: "same\n", IPVS: "kept\ngone\n", Problems: []problem.Problem{old}}
	then := State{Keepalived: "same\n", IPVS: "kept\n", Problems: []problem.Problem{old, added}}
	then.Config.Neighbours = []netip.Addr{netip.MustParseAddr("192.0.2.1")}
	want := Preview{"file", []Change{
		{"IPVS", "--- IPVS now\n+++ IPVS then\n@@ -1,2 +1 @@\n kept\n-gone\n"},
		{"neighbours", "--- neighbours now\n+++ neighbours then\n@@ -0,0 +1 @@\n+192.0.2.1\n"},
	}, []problem.Problem{added}}
	if got := Compare("file", now, then); !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v", got)
	}
}
