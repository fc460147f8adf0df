package peer

import (
	"slices"
	"strings"
	"time"

	"github.com/lbctl/lbctl/internal/model"
)

// In a large cluster a node watches only the peers whose state it may have to act on at once. The others are distant,
// and two nodes that are distant to each other exchange heartbeats rarely.
const (
	// With up to smallCluster peers, none is distant. Past that a node watches so many on each side of it, by name.
	smallCluster, neighbours = 8, 2
	// watchLingers bridges a handover, in which a group has no master for a moment. It also has a newcomer meet everyone.
	watchLingers = 2 * time.Second
	// A distant peer is overdue once it has missed its turn so often.
	missedTurns = 3
)

// distantPace makes about ten such heartbeats a second, in a cluster of any size.
func (m *Mesh) distantPace() time.Duration {
	return time.Duration(max(20, len(m.peers))) * model.HeartbeatTick
}

// hasHadTurn reports whether a distant peer's turn has come since its last heartbeat. The turns
// are a tick apart, so that no node sends all those heartbeats at once, and none gets them so.
func (p *remote) hasHadTurn(pace time.Duration, now time.Time) bool {
	shift := time.Duration(p.steps) * model.HeartbeatTick
	return now.Add(shift).Truncate(pace).After(p.sentAt.Add(shift))
}

// chooseWatched sets which peers are Distant, given this node's heartbeat. It reports whether some node asks for a move.
func (m *Mesh) chooseWatched(self *model.Heartbeat, now time.Time) (moving bool) {
	moved := movers(nil, self)
	for _, p := range m.peers {
		if p.heard(now) {
			moved = movers(moved, &p.Last)
		}
	}
	// Masters see all, so a node that wins an election on too little knowledge soon gives way.
	count := len(m.peers)
	all := count <= smallCluster || self.Count(model.Master) > 0 || slices.Contains(moved, self.Node) || self.Routing.Demotion > 0
	next, _ := slices.BinarySearchFunc(m.peers, self.Node, func(p *remote, name string) int { return strings.Compare(p.Name, name) })
	for i, p := range m.peers {
		prominent := p.master || slices.Contains(moved, p.Last.Node)
		if p.steps = (i - next + count) % count; all || p.steps < neighbours || p.steps >= count-neighbours || p.leaving || prominent || self.MayYieldTo(p.Last) {
			p.wantedAt = now
		}
		if distant := now.Sub(p.wantedAt) > watchLingers; distant && !p.Distant && p.heard(now) {
			p.Distant, p.due = true, p.HeardAt.Add(missedTurns*m.distantPace())
		} else if p.Distant = distant; !distant && p.due.After(now) {
			p.due = now
		}
	}
	return len(moved) > 0
}

// movers adds the nodes that ask for a move, or are to get a group by one.
func movers(names []string, h *model.Heartbeat) []string {
	for _, link := range h.Links {
		for _, to := range link.Moves {
			names = append(names, h.Node, to)
		}
	}
	return names
}

func (p *remote) heard(now time.Time) bool { return now.Sub(p.due) < model.HeardFor }
