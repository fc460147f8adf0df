package plan

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/lbctl/lbctl/internal/model"
)

var withoutAddresses = strings.NewReplacer("10.0.0.1:80=", "", "10.0.0.2:80=", "")

func TestTiers(t *testing.T) {
	for _, c := range []struct {
		name, pods, silent string
		method             model.Method
		path               model.Verdict
		first, second      string
		warns              bool
	}{
		{"an open path", "1 a rs, 2 b rs", "", model.DSR, model.Open, "1 1d", "1 0d", false},
		{"an untested path", "1 a rs, 2 b rs", "", model.DSR, model.Untested, "1 1", "1 0d", false},
		{"a blocked path", "1 a rs, 2 b rs", "", model.DSR, model.Blocked, "1 1", "1 0d", true},
		{"a node that knows of other pods", "1 a rs, 2 b rs", "", model.DSR, model.Lagging, "1 1", "1 0d", true},
		{"a dead node", "1 a rs, 2 b rs", "192.0.2.2", model.DSR, model.Blocked, "1 0", "1 0d", false},
		{"no pod here", "1 a st, 2 b rs", "", model.DSR, model.Open, "0 1d", "0 1d", false},
		{"classic", "1 a rs, 2 b rs", "", model.DR, model.Open, "1d 1d", "1d 0", false},
		{"classic, blocked", "1 a rs, 2 b rs", "", model.DR, model.Blocked, "1d 1", "1d 0", true},
	} {
		w := world{ports: []model.ServicePort{{Protocol: "TCP", Number: 80}}, silent: strings.Fields(c.silent), paths: map[string]model.Verdict{"192.0.2.2": c.path}}
		for text := range strings.SplitSeq(c.pods, ",") {
			w.endpoints = append(w.endpoints, pod(text))
		}
		entry := model.Entry{Address: addr("192.0.2.10"), Method: c.method, Services: []model.Name{{Name: "web"}}}
		vip := Forward(entry, w.snapshot("a", entry), nil)
		p := vip.Ports[0]
		got := fmt.Sprint(listed(p.Balancer), listed(p.Tiers.Second), len(vip.Problems) > 0, p.Near)
		got = withoutAddresses.Replace(got)
		if want := fmt.Sprintf("[%s] [%s] %t [10.0.0.1]", c.first, c.second, c.warns); got != want {
			t.Errorf("%s: got %s, want %s", c.name, got, want)
		}
	}
}

func TestASecondTierPassesNoFlowOn(t *testing.T) {
	for pods, want := range map[string]string{"1 a rs, 2 b rs": "[1 0d]", "1 a st, 2 b rs": "[1 0d]", "1 a -, 2 b rs": "[0 0d]"} {
		w := world{ports: []model.ServicePort{{Protocol: "UDP", Number: 80}}, paths: map[string]model.Verdict{"192.0.2.2": model.Open}}
		for text := range strings.SplitSeq(pods, ",") {
			w.endpoints = append(w.endpoints, pod(text))
		}
		entry := model.Entry{Address: addr("192.0.2.10"), Method: model.DSR, Services: []model.Name{{Name: "web"}}}
		second := Forward(entry, w.snapshot("a", entry), nil).Ports[0].Tiers.Second
		if got := withoutAddresses.Replace(fmt.Sprint(listed(second))); got != want {
			t.Errorf("%s: got %s, want %s", pods, got, want)
		}
	}
}

func TestASettlingNodeGetsNoConnectionsByNAT(t *testing.T) {
	for _, c := range []struct {
		name, pods string
		path       model.Verdict
		affinity   time.Duration
		want       string
	}{
		{"its first pod has just come", "1 a rs, 2 b rs", model.Untested, 0, "[1 0] false"},
		{"it was open before", "1 a rs, 2 b rs", model.Interrupted, 0, "[1 0d] false"},
		{"and has the only ready pod", "1 a st, 2 b rs", model.Interrupted, 0, "[0 1d] false"},
		{"it has yet to learn of its pods", "1 a rs, 2 b rs", model.Lagging, 0, "[1 0] false"},
		{"its agent restarts", "1 a rs, 2 b rs", model.Blocked, 0, "[1 0] false"},
		{"no other pod is ready", "1 a st, 2 b rs", model.Lagging, 0, "[0 1] true"},
		{"its clients stick to it", "1 a rs, 2 b rs", model.Lagging, time.Hour, "[1 1] true"},
	} {
		w := world{ports: []model.ServicePort{{Protocol: "TCP", Number: 80}}, paths: map[string]model.Verdict{"192.0.2.2": c.path}}
		for text := range strings.SplitSeq(c.pods, ",") {
			w.endpoints = append(w.endpoints, pod(text))
		}
		entry := model.Entry{Address: addr("192.0.2.10"), Method: model.DSR, Affinity: c.affinity, Services: []model.Name{{Name: "web"}}}
		in := w.snapshot("a", entry)
		in.Health.Started = true
		vip := Forward(entry, in, nil)
		got := withoutAddresses.Replace(fmt.Sprint(listed(vip.Ports[0].Balancer), len(vip.Problems) > 0))
		if got != c.want {
			t.Errorf("%s: got %s, want %s", c.name, got, c.want)
		}
	}
}

func TestFlowsToALaggingNodeHaveADestination(t *testing.T) {
	for silent, want := range map[string]bool{"": true, "192.0.2.2": false} {
		w := world{ports: []model.ServicePort{{Protocol: "UDP", Number: 80}}, silent: strings.Fields(silent), paths: map[string]model.Verdict{"192.0.2.2": model.Lagging}}
		w.endpoints = append(w.endpoints, pod("1 a rs"), pod("2 b rs"))
		entry := model.Entry{Address: addr("192.0.2.10"), Method: model.DSR, Services: []model.Name{{Name: "web"}}}
		p := Forward(entry, w.snapshot("a", entry), nil).Ports[0]
		if via := p.Tiers.Hops[0].Via; via.Kept != want || (p.Destinations[len(p.Destinations)-1] == via) != want {
			t.Errorf("with %q silent: %+v", silent, p.Destinations)
		}
	}
}
