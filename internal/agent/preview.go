package agent

import (
	"fmt"
	"slices"
	"strings"

	"github.com/pmezard/go-difflib/difflib"

	"github.com/lbctl/lbctl/internal/config"
	"github.com/lbctl/lbctl/internal/controller"
	"github.com/lbctl/lbctl/internal/forward/haproxy"
	forwardipvs "github.com/lbctl/lbctl/internal/forward/ipvs"
	"github.com/lbctl/lbctl/internal/linux/firewall"
	"github.com/lbctl/lbctl/internal/model"
	"github.com/lbctl/lbctl/internal/model/problem"
)

// Preview is what a new config would change on a node.
type Preview struct {
	// Source is the one that the config would replace.
	Source  string   `json:"source"`
	Changes []Change `json:"changes"`
	// Problems are those that it would add.
	Problems []problem.Problem `json:"problems,omitempty"`
}

// Change is a unified diff of one driver's state.
type Change struct {
	In   string `json:"in"`
	Diff string `json:"diff"`
}

var drivers = []string{"keepalived", "IPVS", "iptables", "HAProxy", "pools", "neighbours"}

func (a *agent) preview(text []byte) (p Preview, err error) {
	content := config.ParseAny(text)
	if len(content.Errors) > 0 {
		return p, content.Errors[0]
	}
	now, then, source, err := a.controller.Preview(content)
	if err != nil {
		return p, err
	}
	before, err := a.describe(&now)
	if err != nil {
		return p, err
	}
	after, err := a.describe(&then)
	p = Preview{source, []Change{}, slices.DeleteFunc(then.Problems, func(p problem.Problem) bool { return slices.Contains(now.Problems, p) })}
	for _, driver := range drivers {
		diff, _ := difflib.GetUnifiedDiffString(difflib.UnifiedDiff{ // it writes to memory
			A: slices.Collect(strings.Lines(before[driver])), B: slices.Collect(strings.Lines(after[driver])), FromFile: driver + " now", ToFile: driver + " then", Context: 2,
		})
		if diff != "" {
			p.Changes = append(p.Changes, Change{driver, diff})
		}
	}
	return p, err
}

// describe returns each driver's state as text, and adds the elections' problems to the outlook.
func (a *agent) describe(o *controller.Outlook) (map[string]string, error) {
	var (
		table, members, rules []string
		listeners             []model.Listener
		layers                []firewall.Layer
	)
	for _, vip := range o.VIPs {
		if a.Forwarder == ForwardNothing {
			break
		}
		entries, inSets := forwardipvs.Describe(vip)
		table, listeners = append(table, entries...), append(listeners, vip.Listeners()...)
		for _, m := range inSets {
			members = append(members, a.sets().Describe(m))
		}
		for _, relay := range []bool{false, true} {
			if layer := (firewall.Layer{Family: firewall.FamilyOf(vip.Address), Relay: relay}); vip.Closed && (!relay || vip.Relays()) && !slices.Contains(layers, layer) {
				layers, rules = append(layers, layer), append(rules, fmt.Sprintf("# IPv%d\n%s", layer.Family, a.node.rules.Describe(layer)))
			}
		}
	}
	lines := func(list []string) string { return strings.Join(append(list, ""), "\n") }
	slices.Sort(members)
	slices.Sort(rules)
	keepalived, problems, err := a.elector.Preview(o.Candidates)
	o.Problems = append(o.Problems, problems...)
	var proxy []byte
	if len(listeners) > 0 && err == nil {
		proxy, err = haproxy.Render(haproxy.Global{Socket: "admin.sock"}, listeners)
	}
	// What follows from these two is decided later: by the allocator, and by the neighbours' heartbeats.
	var pools, neighbours []string
	for _, p := range o.Config.Pools {
		pools = append(pools, fmt.Sprintf("%+v", p))
	}
	for _, addr := range o.Config.Neighbours {
		neighbours = append(neighbours, addr.String())
	}
	return map[string]string{
		"keepalived": keepalived, "IPVS": lines(table), "iptables": strings.Join(rules, "") + lines(slices.Compact(members)), "HAProxy": string(proxy),
		"pools": lines(pools), "neighbours": lines(neighbours),
	}, err
}
