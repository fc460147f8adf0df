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
	keepalived, problems, err := a.announcer.Preview(o.Candidates)
	o.Problems = append(o.Problems, problems...)
	var (
		table, iptables string
		proxy           []byte
	)
	if a.Forwarder == ForwardByIPVS && err == nil {
		table, iptables = forwardipvs.DescribeAll(o.VIPs, a.sets(), a.Marks)
		proxy, err = haproxy.Describe(o.VIPs, "admin.sock")
	}
	lines := func(list []string) string { return strings.Join(append(list, ""), "\n") }
	// What follows from these two is decided later: by the allocator, and by the peers' heartbeats.
	var pools, peers []string
	for _, p := range o.Config.Pools {
		pools = append(pools, fmt.Sprintf("%+v", p))
	}
	for _, addr := range o.Config.Neighbours {
		peers = append(peers, addr.String())
	}
	return map[string]string{
		"keepalived": keepalived, "IPVS": table, "iptables": iptables, "HAProxy": string(proxy),
		"pools": lines(pools), "neighbours": lines(peers),
	}, err
}
