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
		all.Nodes, all.Sessions = append(all.Nodes, r.Nodes...), append(all.Sessions, r.Sessions...)
	}
	for _, n := range all.Nodes {
		all.Problems = append(all.Problems, n.Problems()...)
	}
	vips, holders := map[netip.Addr]VIP{}, map[netip.Addr][]string{}
	routed := map[netip.Addr][]VIP{}
	seenOn := map[problem.Problem][]string{}
	for _, r := range reports {
		for _, p := range r.Problems {
			if node := p.Node; p.Code != problem.NoHolder && p.Code != problem.TwoHolders {
				p.Node = ""
				seenOn[p] = append(seenOn[p], node)
			}
		}
		for _, v := range r.VIPs {
			if shown, known := vips[v.Address]; !known || v.Held() || v.Announced() && !shown.Held() && !shown.Announced() {
				vips[v.Address] = v
			}
			if v.BGP != nil {
				routed[v.Address] = append(routed[v.Address], v)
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
		if v.BGP != nil {
			v = mergeRouted(v, routed[addr], len(reports) == 1)
			all.Problems = append(all.Problems, v.BGP.problems(addr)...)
		}
		if all.VIPs = append(all.VIPs, v); v.Elected() && (len(v.Holders) > 0 || !v.HeldElsewhere) {
			all.Problems = append(all.Problems, HolderProblems(addr, v.Holders)...)
		}
	}
	slices.SortFunc(all.Nodes, func(a, b Node) int { return cmp.Compare(a.Name, b.Name) })
	slices.SortStableFunc(all.Sessions, func(a, b Session) int { return cmp.Compare(a.Node, b.Node) })
	slices.SortFunc(all.Problems, problem.Compare)
	return all
}

// mergeRouted adds to one node's view of a VIP what the others announce and carry.
func mergeRouted(shown VIP, views []VIP, alone bool) VIP {
	shown.BGP = &Routing{Only: shown.BGP.Only, Nodes: []string{}, Withheld: map[string]string{}, Elsewhere: alone && shown.BGP.Elsewhere}
	shown.Ports = slices.Clone(shown.Ports)
	for _, v := range views {
		shown.BGP.Nodes = append(shown.BGP.Nodes, v.BGP.Nodes...)
		maps.Copy(shown.BGP.Withheld, v.BGP.Withheld)
		for _, port := range v.Ports {
			if i := slices.IndexFunc(shown.Ports, func(p Port) bool { return p.Port == port.Port && p.Protocol == port.Protocol }); i >= 0 && v.SeenFrom != shown.SeenFrom {
				shown.Ports[i].Traffic = shown.Ports[i].plus(port.Traffic)
			}
		}
	}
	slices.Sort(shown.BGP.Nodes)
	return shown
}

func (r Routing) problems(addr netip.Addr) []problem.Problem {
	if len(r.Nodes) > 0 || r.Elsewhere {
		return nil
	}
	return []problem.Problem{problem.New(problem.NotAnnounced, addr, "no node announces it by BGP; %s", strings.Join(r.Reasons(), "; "))}
}

// Reasons words Withheld, with one line for all nodes that have the same.
func (r Routing) Reasons() (lines []string) {
	nodes := map[string][]string{}
	for _, node := range slices.Sorted(maps.Keys(r.Withheld)) {
		nodes[r.Withheld[node]] = append(nodes[r.Withheld[node]], node)
	}
	for why, names := range nodes {
		lines = append(lines, "on "+strings.Join(names, ",")+": "+why)
	}
	slices.Sort(lines)
	return lines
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
