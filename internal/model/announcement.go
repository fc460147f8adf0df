package model

import "net/netip"

// Candidate is a VIP that this node is meant to hold.
type Candidate struct {
	Address netip.Addr
	// Interface is empty if the plan is to choose one.
	Interface string
	// VRID is that of its own election, or 0 if it is in a group.
	VRID uint8
}

// Announcement is what the node should stand for, and with whom.
type Announcement struct {
	Identity string
	VIPs     []Candidate
	// Forwards says whether the node can forward for each VIP that it has tried
	// to. It stands only for those. Untried ones are waiting to be Cleared.
	Forwards map[netip.Addr]bool
	// Impaired are the VIPs that it forwards for only in part, since HAProxy is down.
	Impaired map[netip.Addr]bool
	// LocalEndpoints has the node's standing in each election that a VIP has to itself.
	LocalEndpoints map[uint8]LocalEndpoints
	// Incomplete means that the config has entries that are not among VIPs.
	Incomplete    bool
	NodeAddresses []netip.Addr
	Peers         []Peer
	// Excluded is why the node must stay out altogether, or empty.
	Excluded string
	Cordoned bool
}

// Revision says how new a node's copy of the config in the cluster is.
type Revision struct {
	// Sources is a checksum of the sources' names. Versions compare only if it is equal.
	Sources uint32 `json:"sources"`
	// Version is the sum of the sources' versions, so it rises with a change to any.
	Version uint64 `json:"version"`
}
