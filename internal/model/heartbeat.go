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
	// Demotion is the sum of the node's demotions. The lowest should hold.
	Demotion int `json:"unfitness,omitempty"`
	// API means that the node is in touch with the API server.
	API bool `json:"api,omitempty"`
	// KnowsYou means that the sender's unicast adverts reach the receiver.
	KnowsYou bool `json:"knowsYou,omitempty"`
	// Rarely means that the receiver is Distant to the sender. The first release wants all heartbeats.
	Rarely bool `json:"rarely,omitempty"`
	// Revision is zero from a node with no cluster, and from the first release.
	Revision Revision `json:"revision,omitzero"`
	// Listed are the VRIDs that have a VIP in that revision, whether or not the node can
	// hold it. It is nil if the node cannot be sure.
	Listed []uint8 `json:"listed,omitzero"`
	// Symptoms are those that the node has or has lately had. It is nil until the node has had time to tell.
	Symptoms []Symptom `json:"symptoms,omitzero"`
	// Unhealthy are those of them for which it is demoted.
	Unhealthy []Symptom `json:"unhealthy,omitempty"`
	// Misses names the peers that it does not hear. Hears names those that it hears and another node misses.
	Misses  []string `json:"misses,omitempty"`
	Hears   []string `json:"hears,omitempty"`
	Routing Routing  `json:"routing,omitzero"`
	// Lookups means that it answers questions about connections. The first release takes those for bad heartbeats.
	Lookups bool `json:"lookups,omitempty"`
	// KeyID stands for the key with which it wants heartbeats signed.
	KeyID string `json:"keyID,omitempty"`
}

// Equal reports whether two heartbeats say the same.
func (h Heartbeat) Equal(other Heartbeat) bool {
	return h.Node == other.Node && h.Settings == other.Settings && h.Demotion == other.Demotion && h.API == other.API && h.Lookups == other.Lookups && h.KeyID == other.KeyID && h.KnowsYou == other.KnowsYou && h.Rarely == other.Rarely &&
		h.Revision.Equal(other.Revision) && slices.Equal(h.Listed, other.Listed) && (h.Listed == nil) == (other.Listed == nil) &&
		slices.Equal(h.Symptoms, other.Symptoms) && (h.Symptoms == nil) == (other.Symptoms == nil) && slices.Equal(h.Unhealthy, other.Unhealthy) &&
		slices.Equal(h.Misses, other.Misses) && slices.Equal(h.Hears, other.Hears) && h.Routing.Equal(other.Routing) &&
		slices.EqualFunc(h.Links, other.Links, func(a, b LinkReport) bool {
			return a.Name == b.Name && slices.Equal(a.Subnets, b.Subnets) && maps.Equal(a.Avoids, b.Avoids) && maps.Equal(a.Preferred, b.Preferred) &&
				maps.Equal(a.Groups, b.Groups) && maps.Equal(a.Sizes, b.Sizes) && maps.Equal(a.Lacks, b.Lacks) && maps.Equal(a.Moves, b.Moves)
		})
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

// DemotionIn returns the node's demotion in a group on another node's link.
func (h Heartbeat) DemotionIn(link LinkReport, vrid uint8) int {
	own, points := h.LinkLike(link), h.Demotion
	if own.Lacks[vrid] {
		points += Lacking
	}
	if own.Avoids[vrid] {
		points += Avoided
	}
	return points
}

// MayYieldTo reports whether the node is more demoted than another, as a whole or for a label.
func (h Heartbeat) MayYieldTo(other Heartbeat) bool {
	avoids := func(l LinkReport) bool { return len(l.Avoids) > 0 }
	return h.Demotion > other.Demotion || slices.ContainsFunc(h.Links, avoids) && !slices.ContainsFunc(other.Links, avoids)
}

// Unsettled reports whether the node asks for a move or lacks VIPs. Either can
// make some node stand aside for another that is no better otherwise.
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

// The demotions, spaced so that later versions can add some between them.
const (
	// Avoided is in one group only. The first release does not see it, so it must not outweigh any other.
	Avoided   = 5
	CutOff    = 10
	Drained   = 100
	Unhealthy = 300
	Lacking   = 500 // in one group only; see LinkReport.Lacks
	Stopping  = 1000
)

// LinkReport is one of a node's links.
type LinkReport struct {
	Name    string              `json:"name"`
	Subnets []netip.Prefix      `json:"subnets,omitempty"`
	Groups  map[uint8]VRRPState `json:"groups,omitempty"`
	// Sizes has the number of VIPs in each group.
	Sizes map[uint8]int `json:"sizes,omitempty"`
	// Lacks marks the groups in which a peer can hold VIPs that this node
	// cannot, whose HAProxy is down, or in which its own pods are on their way out.
	Lacks map[uint8]bool `json:"lacks,omitempty"`
	// Avoids marks the groups that have an Avoided VIP.
	Avoids map[uint8]bool `json:"avoids,omitempty"`
	// Preferred marks the groups whose pool prefers this node.
	Preferred map[uint8]bool `json:"preferred,omitempty"`
	// Moves asks that the named nodes hold these groups, during a rebalance.
	Moves map[uint8]string `json:"moves,omitempty"`
}

// Active reports whether the node takes part in an election on the link.
func (l LinkReport) Active() bool {
	return slices.ContainsFunc(slices.Collect(maps.Values(l.Groups)), VRRPState.Running)
}

// VRIDs returns the link's groups in order.
func (l LinkReport) VRIDs() []uint8 { return slices.Sorted(maps.Keys(l.Groups)) }

// VRRPState is a node's state in one election.
type VRRPState string

// The states.
const (
	Master VRRPState = "MASTER"
	Backup VRRPState = "BACKUP"
	// Fault means that the node is not eligible, or that its link is down.
	Fault VRRPState = "FAULT"
)

// Running reports whether the state is one of taking part in the election.
func (s VRRPState) Running() bool { return s == Master || s == Backup }
