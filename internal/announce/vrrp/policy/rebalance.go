package policy

import (
	"slices"

	"github.com/lbctl/lbctl/internal/model"
)

// Move is the wish that a node hold a group on one of this node's links.
type Move struct {
	Group    GroupID
	From, To string
}

// Rebalance returns the fewest moves that spread this node's groups evenly
// over the least demoted nodes that can hold them. Of those, a group goes to one that its pool prefers.
func (v View) Rebalance() (moves []Move) {
	self, nodes := v.Self, v.all()
	type group struct {
		Move
		takers, preferred []string
	}
	var groups []*group
	load := map[string]int{}
	for _, link := range self.Links {
		for _, vrid := range link.VRIDs() {
			g, least := &group{Move: Move{Group: GroupID{Interface: link.Name, VRID: vrid}}}, 0
			for _, node := range nodes {
				state := node.StateOf(link, vrid)
				if node.Settings != self.Settings || !state.Running() {
					continue
				}
				if state == model.Master {
					g.From, g.To = node.Node, node.Node
				}
				demotion := node.DemotionIn(link, vrid)
				if g.takers == nil || demotion < least {
					g.takers, g.preferred, least = nil, nil, demotion
				}
				if demotion == least {
					if g.takers = append(g.takers, node.Node); node.LinkLike(link).Preferred[vrid] {
						g.preferred = append(g.preferred, node.Node)
					}
				}
			}
			if g.preferred != nil {
				if g.takers = g.preferred; !slices.Contains(g.takers, g.To) {
					g.To = g.takers[0]
				}
			}
			if g.From != "" {
				load[g.To]++
				groups = append(groups, g)
			}
		}
	}

	for moved := true; moved; { // ends, since each move evens out the load
		moved = false
		for _, g := range groups {
			to := slices.MinFunc(g.takers, func(a, b string) int { return load[a] - load[b] })
			if load[g.To]-load[to] >= 2 {
				load[g.To]--
				load[to]++
				g.To, moved = to, true
			}
		}
	}
	for _, g := range groups {
		if g.To != g.From {
			moves = append(moves, g.Move)
		}
	}
	return moves
}
