package plan

import (
	"slices"

	"github.com/lbctl/lbctl/internal/model"
	"github.com/lbctl/lbctl/pkg/keepalived"
)

// Yields reports whether a node stands aside in one group. It does so only for
// a neighbour that is in that election right now, so a group is never left
// with no one to hold it. fresh are the heartbeats of the last moment.
func Yields(self model.Heartbeat, link model.LinkReport, vrid uint8, fresh []model.Heartbeat) bool {
	chosen := chosenHolder(link, vrid, append([]model.Heartbeat{self}, fresh...))
	return slices.ContainsFunc(fresh, func(peer model.Heartbeat) bool {
		theirs, ours := peer.DemotionIn(link, vrid), self.DemotionIn(link, vrid)
		fitter := theirs < ours || theirs == ours && peer.Node == chosen
		return fitter && peer.Settings == self.Settings && model.Running(peer.StateOf(link, vrid))
	})
}

// Behind reports whether a neighbour has more VIPs in a group than this node.
func Behind(self model.Heartbeat, link model.LinkReport, vrid uint8, heard []model.Heartbeat) bool {
	return slices.ContainsFunc(heard, func(peer model.Heartbeat) bool {
		return peer.Settings == self.Settings && peer.LinkLike(link).Sizes[vrid] > link.Sizes[vrid]
	})
}

// chosenHolder names the node that a rebalance wants for a group. Should two
// rebalances disagree, every node picks the same one.
func chosenHolder(link model.LinkReport, vrid uint8, all []model.Heartbeat) (chosen string) {
	for _, node := range all {
		chosen = max(chosen, node.LinkLike(link).Moves[vrid])
	}
	return chosen
}

// Blocker returns a neighbour whose different settings keep this node out of
// all elections. Two sets of settings would group the VIPs differently, and so
// elect two holders for some. Whoever was there first stays.
func Blocker(self model.Heartbeat, heard []model.Heartbeat) (blocker model.Heartbeat, blocked bool) {
	standing := func(h model.Heartbeat) int {
		switch {
		case h.Count(model.Master) > 0:
			return 2
		case h.Count(model.Backup) > 0:
			return 1
		}
		return 0
	}
	for _, peer := range heard {
		theirs, ours := standing(peer), standing(self)
		if peer.Settings != self.Settings && theirs > 0 && (theirs > ours || theirs == ours && peer.Settings < self.Settings) {
			return peer, true
		}
	}
	return blocker, false
}

// Outnumbered reports whether a node may be on the small side of a partition.
// It then lowers its priority, so that when the sides meet again the holder
// that clients have been using stays. met counts the neighbours ever heard.
func Outnumbered(neighbours, met, heard int) bool {
	return neighbours > 0 && (heard == 0 || 2*(heard+1) <= met+1)
}

// Move is the wish that a node hold a group on one of this node's links.
type Move struct {
	Group    keepalived.ID
	From, To string
}

// Rebalance returns the fewest moves that spread this node's groups evenly
// over the fittest nodes that can hold them.
func Rebalance(self model.Heartbeat, heard []model.Heartbeat) (moves []Move) {
	nodes := append([]model.Heartbeat{self}, heard...)
	type group struct {
		Move
		takers []string
	}
	var groups []*group
	load := map[string]int{}
	for _, link := range self.Links {
		for _, vrid := range link.VRIDs() {
			g, least := &group{Move: Move{Group: keepalived.ID{Interface: link.Name, VRID: vrid}}}, 0
			for _, node := range nodes {
				state := node.StateOf(link, vrid)
				if node.Settings != self.Settings || !model.Running(state) {
					continue
				}
				if state == model.Master {
					g.From, g.To = node.Node, node.Node
				}
				unfitness := node.DemotionIn(link, vrid)
				if g.takers == nil || unfitness < least {
					g.takers, least = nil, unfitness
				}
				if unfitness == least {
					g.takers = append(g.takers, node.Node)
				}
			}
			if g.From != "" {
				load[g.From]++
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
