package doctor

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/lbctl/lbctl/internal/model/problem"
)

// Examined is one node's checks.
type Examined struct {
	Node   string
	Checks []Check
}

// Failed returns the checks of a node that could not be asked.
func Failed(why problem.Problem) []Check {
	return []Check{{Name: "agent", Result: "failed", Findings: []problem.Problem{why}}}
}

// Merge has one line for each way that a check came out, and names the nodes unless all agree.
func Merge(nodes []Examined) (merged []Check) {
	type outcome struct{ name, result, detail string }
	var (
		order  []outcome
		places = map[string]int{}
		seenOn = map[outcome][]string{}
		found  = map[outcome]map[problem.Problem][]string{}
	)
	// Those with all checks come first, and so set the order.
	for _, n := range slices.SortedFunc(slices.Values(nodes), func(a, b Examined) int { return cmp.Or(len(b.Checks)-len(a.Checks), cmp.Compare(a.Node, b.Node)) }) {
		for _, c := range n.Checks {
			o := outcome{c.Name, c.Result, c.Detail}
			if seenOn[o] == nil {
				order, found[o], places[c.Name] = append(order, o), map[problem.Problem][]string{}, cmp.Or(places[c.Name], len(places)+1)
			}
			seenOn[o] = append(seenOn[o], n.Node)
			for _, p := range c.Findings {
				p.Node = ""
				found[o][p] = append(found[o][p], n.Node)
			}
		}
	}
	slices.SortStableFunc(order, func(a, b outcome) int { return places[a.name] - places[b.name] })
	for _, o := range order {
		c := Check{Name: o.name, Result: o.result, Detail: o.detail}
		if len(seenOn[o]) < len(nodes) {
			c.Nodes = seenOn[o]
		}
		for _, p := range slices.SortedFunc(maps.Keys(found[o]), problem.Compare) {
			names := found[o][p]
			p.Node = strings.Join(names, ",")
			c.Findings = append(c.Findings, p)
		}
		merged = append(merged, c)
	}
	return merged
}
