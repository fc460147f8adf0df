package plan

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"

	"github.com/lbctl/lbctl/internal/config"
	"github.com/lbctl/lbctl/pkg/informers"
)

func TestTiers(t *testing.T) {
	for _, c := range []struct {
		name, pods, silent string
		method             config.Method
		path               Verdict
		first, second      string
		warns              bool
	}{
		{"an open path", "1 a rs, 2 b rs", "", config.DSR, Open, "1 1d", "1 0", false},
		{"an untested path", "1 a rs, 2 b rs", "", config.DSR, Untested, "1 1", "1 0", false},
		{"a blocked path", "1 a rs, 2 b rs", "", config.DSR, Blocked, "1 1", "1 0", true},
		{"a dead node", "1 a rs, 2 b rs", "192.0.2.2", config.DSR, Blocked, "1 0", "1 0", false},
		{"no pod here", "1 a st, 2 b rs", "", config.DSR, Open, "0 1d", "0 1", false},
		{"classic", "1 a rs, 2 b rs", "", config.DR, Open, "1d 1d", "1d 0", false},
		{"classic, blocked", "1 a rs, 2 b rs", "", config.DR, Blocked, "1d 1", "1d 0", true},
	} {
		w := world{ports: []informers.Port{{Protocol: "TCP", Number: 80}}, silent: strings.Fields(c.silent), paths: map[string]Verdict{"192.0.2.2": c.path}}
		for text := range strings.SplitSeq(c.pods, ",") {
			w.endpoints = append(w.endpoints, pod(text))
		}
		entry := config.VIP{Address: addr("192.0.2.10"), Method: c.method, Services: []informers.Name{{Name: "web"}}}
		vip := Forward(entry, Inputs{Cluster: w, Nodes: twoNodes, Self: "a", Health: w, LinkOf: func(netip.Addr) string { return "eth0" }}, nil)
		p := vip.Ports[0]
		got := fmt.Sprint(listed(p.Service), listed(p.Tiers.Second), len(vip.Problems) > 0, p.Near)
		got = strings.NewReplacer("10.0.0.1:80=", "", "10.0.0.2:80=", "").Replace(got)
		if want := fmt.Sprintf("[%s] [%s] %t [10.0.0.1]", c.first, c.second, c.warns); got != want {
			t.Errorf("%s: got %s, want %s", c.name, got, want)
		}
	}
}
