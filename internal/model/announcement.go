package model

import "net/netip"

// Candidate is a VIP that this node is meant to hold.
type Candidate struct {
	Address netip.Addr
	// Interface is empty if the plan is to choose one.
	Interface string
	// VRID is that of its own election or its pool's, or 0 if it is in a group.
	VRID uint8
	// Placement is the same for all VIPs of one VRID.
	Placement Placement
	// Routed means that it need not be in its link's subnet.
	Routed bool
	// InCluster means that its entry comes from the API server.
	InCluster bool

	// Avoided means that it leads to a Service, and the Node is Avoided.
	Avoided bool

	Forwarding Forwarding
	// Impaired means that the node forwards for it only in part, since HAProxy is down.
	Impaired bool
	// LocalEndpoints matters if its policy is local.
	LocalEndpoints LocalEndpoints

	Announce Announce
	// The rest is for BGP.
	Advertisements []string
	// Pods is how many ready ones it has on this node. It is 0 unless the policy is local.
	Pods int
	// Nodes are the only ones that could announce it, or nil if all could.
	Nodes []string
}

// Placement is what a VIP's pool says of a node. Of two, the greater is the stricter.
type Placement int

// The placements.
const (
	Unplaced Placement = iota
	Preferred
	// Standby means that other nodes are preferred.
	Standby
	// StandbyWithFailBack also means that the node hands the VIP to one of those when it can.
	StandbyWithFailBack
	// Barred means that the node is not one of the pool's. It forwards for the VIP if it has its link, but never holds it.
	Barred
)

// Forwarding is how far a node has got with a VIP's ports.
type Forwarding int

// The stages. A node announces a VIP only in the last.
const (
	Untried Forwarding = iota // it waits until the address is cleared
	Failed
	Forwards
)

// Announcement is what a node should draw traffic for, and with whom.
type Announcement struct {
	// Identity tells this installation from others on the LAN.
	Identity string
	VIPs     []Candidate
	// Withheld are listed in the config but not among VIPs: their entries are invalid, or were refused.
	Withheld []Candidate
	// Vague means that the config may list more VIPs, whose addresses the node does not know.
	Vague bool
	// Whole means that each source has, at some time, been read with no such doubt.
	Whole    bool
	Revision Revision

	NodeAddresses []netip.Addr
	Peers         []Peer
	// Excluded is why the node must stay out altogether, or empty.
	Excluded string
	Cordoned bool

	Sessions       []Session
	Advertisements []Advertisement
}
