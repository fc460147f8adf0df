package model

import "net/netip"

// Snapshot is all that a VIP's plan depends on, besides its Entry. No one changes it.
type Snapshot struct {
	// Self is this node's name.
	Self string
	// Own are this node's addresses: those of its Node, or else those that the config lists.
	Own []netip.Addr
	// Listed are the peers that the config names. They count as nodes.
	Listed []netip.Addr
	Nodes  Nodes
	// Services has those of the Entry that exist. It is nil on a node with no cluster.
	Services map[Name]ServiceState
	Health   Health
	// IPVSContested means that another program deletes this node's IPVS services, and HAProxy can stand in.
	IPVSContested bool
	// Pool is that of the VIP, or zero.
	Pool Pool
	// VIPs has all that this node serves.
	VIPs map[netip.Addr]Entry
	// Local has the addresses of this node's links.
	Local map[netip.Addr]bool
	// AgentPort is the agents' HTTP port.
	AgentPort uint16
	// Listeners are the unspecified addresses and TCP ports on which this node's own programs listen, or lately have.
	Listeners map[netip.AddrPort]bool
	// NoTunnels means that a node which cannot be reached directly is reached by NAT.
	NoTunnels bool
	// Uplinks are those on which the VIP's clients' packets arrive, or none if that is not known yet.
	Uplinks []string
}

// ServiceState is a Service with its endpoints.
type ServiceState struct {
	Service
	Slices []Slice
	// Request is what its annotations ask for, if the VIP comes from a pool.
	Request Request
}
