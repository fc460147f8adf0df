package controller

import (
	"net/netip"

	"github.com/lbctl/lbctl/internal/model"
	"github.com/lbctl/lbctl/internal/model/status"
	"github.com/lbctl/lbctl/pkg/informers"
)

// Forwarder makes a VIP's ports work on this node, and says when they do. Only
// the loop calls its methods, but for Observe.
type Forwarder interface {
	// Apply returns an Outcome for each plan. Unless prune is set, it removes no port and no backend.
	// It does not wait for slow work: it returns Pending, and has ForwarderChanged called later.
	Apply(vips []model.VIP, prune bool) []model.Outcome
	// Remove takes away all that belongs to the VIPs, and returns the failures.
	Remove([]netip.Addr) map[netip.Addr]error
	// Owns and Owned tell the VIPs that it has applied, also under an earlier agent.
	Owns(netip.Addr) bool
	Owned() []netip.Addr

	// Refresh starts a drift check. NeedsResync then says which of the applied plans to apply again.
	Refresh() error
	NeedsResync(model.VIP) bool
	// Flushed is a quick check for the loss of everything at once.
	Flushed() bool

	// Observe returns what the node really has of each VIP's ports. It may be slow, and must not hold up the rest.
	Observe([]model.VIP) [][]status.Port
}

// Announcer draws VIPs' traffic to this node. Its methods do not block.
type Announcer interface {
	// Set replaces what the node is meant, and ready, to announce.
	Set(model.Announcement)
	// Cleared names the links on which a VIP's traffic arrives, once no other machine owns the address. Until then,
	// rules for it would cut this node and its pods off from that machine.
	Cleared(netip.Addr) (uplinks []string)
	// Carries reports whether the VIP's traffic may still arrive here.
	Carries(netip.Addr) bool
	// LosesPackets reports whether this node's own link is at fault when others do not answer.
	LosesPackets() bool
}

// Cluster is a complete view of a cluster; see informers.Cache.
type Cluster interface {
	model.Cluster
	Records() []informers.Record
}
