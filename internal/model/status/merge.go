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
	views := map[netip.Addr][]VIP{}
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
			views[v.Address] = append(views[v.Address], v)
			for _, name := range v.Holders {
				if name == v.SeenFrom || !slices.ContainsFunc(all.Nodes, func(n Node) bool { return n.Name == name }) {
					holders[v.Address] = append(holders[v.Address], name)
				}
			}
		}
		if all.Pools == nil {
			all.Pools, all.Pending = r.Pools, r.Pending
		}
	}
	for p, nodes := range seenOn {
		p.Node = strings.Join(slices.Sorted(slices.Values(nodes)), ",")
		all.Problems = append(all.Problems, p)
	}
	for _, addr := range slices.SortedFunc(maps.Keys(vips), netip.Addr.Compare) {
		v := withOthers(vips[addr], views[addr])
		v.Holders = append([]string{}, slices.Compact(slices.Sorted(slices.Values(holders[addr])))...)
		// One node alone cannot name a holder whose heartbeats it misses.
		v.HeldElsewhere = v.HeldElsewhere && len(reports) == 1
		if v.BGP != nil {
			v.BGP = mergeRouting(*v.BGP, views[addr], len(reports) == 1)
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

// MostMoves is how many are shown of each VIP.
const MostMoves = 5

// withOthers adds to one node's view of a VIP the other nodes' moves, the connections that they carry, and what they would lose of them.
func withOthers(shown VIP, views []VIP) VIP {
	shown.Ports, shown.Moves = slices.Clone(shown.Ports), nil
	for _, v := range views {
		shown.Moves = append(shown.Moves, v.Moves...)
		for _, port := range v.Ports {
			i := slices.IndexFunc(shown.Ports, func(p Port) bool { return p.Port == port.Port && p.Protocol == port.Protocol })
			if i >= 0 && v.SeenFrom != shown.SeenFrom {
				shown.Ports[i].Backends = withOwnTrials(shown.Ports[i].Backends, port.Backends, v.SeenFrom)
				if shown.Ports[i].Fragile == "" && port.Fragile != "" && (v.Backup || v.Announced()) {
					shown.Ports[i].Fragile = "should " + v.SeenFrom + " take over, " + port.Fragile
				}
			}
			if i < 0 || v.SeenFrom == shown.SeenFrom || !port.Spread && !v.Announced() {
				continue
			}
			if !v.Announced() { // The holder has counted all else.
				port.Traffic = Traffic{Active: port.Active}
			}
			shown.Ports[i].Traffic, shown.Ports[i].Backends = shown.Ports[i].plus(port.Traffic), addBackends(shown.Ports[i].Backends, port.Backends)
		}
	}
	slices.SortStableFunc(shown.Moves, func(a, b Move) int { return a.At.Compare(b.At) })
	shown.Moves = shown.Moves[max(0, len(shown.Moves)-MostMoves):]
	return shown
}

// withOwnTrials notes the backends that are silent to their own node too. No policy explains that.
func withOwnTrials(shown, theirs []Backend, node string) []Backend {
	for _, b := range theirs {
		if b.Node != node || b.Tried != Silent {
			continue
		}
		if i := slices.IndexFunc(shown, func(other Backend) bool { return other.Address == b.Address && other.Tried == Silent }); i >= 0 {
			shown = slices.Clone(shown)
			shown[i].TriedOn = node
		}
	}
	return shown
}

func addBackends(sum, more []Backend) []Backend {
	sum = slices.Clone(sum)
	more = slices.DeleteFunc(slices.Clone(more), func(b Backend) bool { return b.Active == 0 })
	for _, b := range more {
		if i := slices.IndexFunc(sum, func(other Backend) bool { return other.Address == b.Address && other.Route == b.Route }); i >= 0 {
			sum[i].Active += b.Active
		} else if b.Draining {
			sum = append(sum, b)
		}
	}
	return sum
}

func mergeRouting(shown Routing, views []VIP, alone bool) *Routing {
	all := &Routing{Only: shown.Only, Nodes: []string{}, Withheld: map[string]string{}, Elsewhere: alone && shown.Elsewhere}
	for _, v := range views {
		if v.BGP != nil {
			all.Nodes = append(all.Nodes, v.BGP.Nodes...)
			maps.Copy(all.Withheld, v.BGP.Withheld)
		}
	}
	slices.Sort(all.Nodes)
	return all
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
