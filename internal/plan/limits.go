package plan

import (
	"cmp"
	"maps"
	"net/netip"
	"slices"

	"github.com/lbctl/lbctl/internal/model"
	"github.com/lbctl/lbctl/internal/model/problem"
)

// The limits of an installation, and of one port.
const maxPeers, maxBackends = 1000, 10_000

// LimitPeers unselects the Nodes past the limit. They come in order of name, so all agents agree.
func LimitPeers(nodes []model.Node) (_ []model.Node, problems []problem.Problem) {
	selected := 0
	for i, node := range nodes {
		if !node.Selected {
			continue
		}
		if selected++; selected == maxPeers+1 {
			problems = append(problems, problem.New(problem.NotSelected, node.Name, "it and the Nodes after it by name hold nothing, since the limit is %d; narrow the node selector", maxPeers))
		}
		nodes[i].Selected = selected <= maxPeers
	}
	return nodes, problems
}

// limitBackends leaves out those past the limit, the least usable first.
func (v *draft) limitBackends(service model.Name, backends map[netip.AddrPort]backend) {
	if len(backends) <= maxBackends {
		return
	}
	order := slices.SortedFunc(maps.Keys(backends), func(a, b netip.AddrPort) int {
		return cmp.Or(cmp.Compare(backends[a].tier, backends[b].tier), a.Compare(b))
	})
	for _, addr := range order[maxBackends:] {
		delete(backends, addr)
	}
	v.reportOn(service, problem.BackendRefused, v.Address, "Service %s has more than %d endpoints for a port, and the rest are not used; split it", service, maxBackends)
}
