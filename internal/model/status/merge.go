package status

import (
	"cmp"
	"maps"
	"net/netip"
	"slices"
	"strings"

	"github.com/lbctl/lbctl/internal/model/problem"
)

// Merge joins agents' reports. It shows each VIP as its holder has it, and takes each agent's
// word on whether it holds one. Only of nodes with no report does it take the peers'.
func Merge(reports []Report) Report {
	all := Report{Nodes: []Node{}, Problems: []problem.Problem{}, VIPs: []VIP{}}
	for _, r := range reports {
		all.Nodes = append(all.Nodes, r.Nodes...)
	}
	for _, n := range all.Nodes {
		all.Problems = append(all.Problems, n.Problems()...)
	}
	vips, holders := map[netip.Addr]VIP{}, map[netip.Addr][]string{}
	seenOn := map[problem.Problem][]string{}
	for _, r := range reports {
		for _, p := range r.Problems {
			if node := p.Node; p.Code != problem.NoHolder && p.Code != problem.TwoHolders {
				p.Node = ""
				seenOn[p] = append(seenOn[p], node)
			}
		}
		for _, v := range r.VIPs {
			if _, known := vips[v.Address]; !known || v.Held() {
				vips[v.Address] = v
			}
			for _, name := range v.Holders {
				if name == v.SeenFrom || !slices.ContainsFunc(all.Nodes, func(n Node) bool { return n.Name == name }) {
					holders[v.Address] = append(holders[v.Address], name)
				}
			}
		}
		if all.Pools == nil {
			all.Pools = r.Pools
		}
	}
	for p, nodes := range seenOn {
		p.Node = strings.Join(slices.Sorted(slices.Values(nodes)), ",")
		all.Problems = append(all.Problems, p)
	}
	for _, addr := range slices.SortedFunc(maps.Keys(vips), netip.Addr.Compare) {
		v := vips[addr]
		v.Holders = append([]string{}, slices.Compact(slices.Sorted(slices.Values(holders[addr])))...)
		// One node alone cannot name a holder whose heartbeats it misses.
		v.HeldElsewhere = v.HeldElsewhere && len(reports) == 1
		if all.VIPs = append(all.VIPs, v); len(v.Holders) > 0 || !v.HeldElsewhere {
			all.Problems = append(all.Problems, HolderProblems(addr, v.Holders)...)
		}
	}
	slices.SortFunc(all.Nodes, func(a, b Node) int { return cmp.Compare(a.Name, b.Name) })
	slices.SortFunc(all.Problems, problem.Compare)
	return all
}

// HolderProblems reports a VIP that has no holder, or several.
func HolderProblems(addr netip.Addr, holders []string) []problem.Problem {
	switch {
	case len(holders) == 0:
		return []problem.Problem{problem.New(problem.NoHolder, addr, "no node holds it; see its other problems, check that its pool has a node that is up, or with a local traffic policy start a pod on one of lbctl's nodes")}
	case len(holders) > 1:
		return []problem.Problem{problem.New(problem.TwoHolders, addr, "%s hold it; let VRRP (IP protocol 112) pass between them, or use --unicast", strings.Join(holders, " and "))}
	}
	return nil
}
