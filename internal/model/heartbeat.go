package model

import (
	"maps"
	"net/netip"
	"slices"
)

// Heartbeat is what an agent says. Agents of different versions read each
// other's, so fields may be added but never renamed or given a new meaning.
type Heartbeat struct {
	Node string `json:"node"`
	// Settings is equal on nodes that can elect together.
	Settings string       `json:"settings"`
	Links    []LinkReport `json:"links,omitempty"`
	// Demotion is the sum of the node's handicaps. The lowest should hold.
	Demotion int `json:"unfitness,omitempty"`
	// API means that the node is in touch with the API server.
	API bool `json:"api,omitempty"`
	// KnowsYou means that the sender's unicast adverts reach the receiver.
	KnowsYou bool `json:"knowsYou,omitempty"`
}

// LinkLike returns the node's link on the same LAN as another node's. Names
// differ between machines, so they count only where subnets cannot tell.
func (h Heartbeat) LinkLike(other LinkReport) (match LinkReport) {
	for _, l := range h.Links {
		if Overlap(l.Subnets, other.Subnets) && (match.Name == "" || l.Name == other.Name) {
			match = l
		}
	}
	if i := slices.IndexFunc(h.Links, func(l LinkReport) bool { return l.Name == other.Name }); match.Name == "" && i >= 0 {
		match = h.Links[i]
	}
	return match
}

// StateOf returns the node's state in a group on another node's link.
func (h Heartbeat) StateOf(link LinkReport, vrid uint8) VRRPState {
	return h.LinkLike(link).Groups[vrid]
}

// DemotionIn returns the node's handicaps in a group on another node's link.
func (h Heartbeat) DemotionIn(link LinkReport, vrid uint8) int {
	if h.LinkLike(link).Lacks[vrid] {
		return h.Demotion + Lacking
	}
	return h.Demotion
}

// Unsettled reports whether the node asks for a move or lacks VIPs. Either can
// make some node stand aside for another that is no fitter otherwise.
func (h Heartbeat) Unsettled() bool {
	return slices.ContainsFunc(h.Links, func(l LinkReport) bool { return len(l.Moves)+len(l.Lacks) > 0 })
}

// Count returns how many of the node's groups are in a state.
func (h Heartbeat) Count(state VRRPState) (n int) {
	for _, l := range h.Links {
		for _, s := range l.Groups {
			if s == state {
				n++
			}
		}
	}
	return n
}

// Active reports whether the node takes part in any election.
func (h Heartbeat) Active() bool { return h.Count(Master)+h.Count(Backup) > 0 }

// The handicaps, spaced so that later versions can add some between them.
const (
	CutOff   = 10
	Drained  = 100
	Lacking  = 500 // in one group only; see Link.Lacks
	Stopping = 1000
)

// LinkReport is one of a node's links.
type LinkReport struct {
	Name    string              `json:"name"`
	Subnets []netip.Prefix      `json:"subnets,omitempty"`
	Groups  map[uint8]VRRPState `json:"groups,omitempty"`
	// Sizes has the number of VIPs in each group.
	Sizes map[uint8]int `json:"sizes,omitempty"`
	// Lacks marks the groups in which a neighbour can hold VIPs that this node
	// cannot, whose HAProxy is down, or in which its own pods are on their way out.
	Lacks map[uint8]bool `json:"lacks,omitempty"`
	// Moves asks that the named nodes hold these groups, during a rebalance.
	Moves map[uint8]string `json:"moves,omitempty"`
}

// VRIDs returns the link's groups in order.
func (l LinkReport) VRIDs() []uint8 { return slices.Sorted(maps.Keys(l.Groups)) }

// Running reports whether a state is one of taking part in the election.
func Running(s VRRPState) bool { return s == Master || s == Backup }

// VRRPState is a node's state in one election.
type VRRPState string

// The states.
const (
	Master VRRPState = "MASTER"
	Backup VRRPState = "BACKUP"
	// Fault means that the node is not eligible, or that its link is down.
	Fault VRRPState = "FAULT"
)
