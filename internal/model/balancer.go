package model

import (
	"net/netip"
	"time"
)

// Protocol is a transport protocol, spelled as Kubernetes spells it.
type Protocol string

// The protocols that lbctl balances.
const (
	TCP  Protocol = "TCP"
	UDP  Protocol = "UDP"
	SCTP Protocol = "SCTP"
)

// PortKey names one port of a VIP.
type PortKey struct {
	Protocol Protocol       `json:"protocol"`
	Address  netip.AddrPort `json:"address"`
}

func (k PortKey) String() string { return k.Address.String() + "/" + string(k.Protocol) }

// Balancer says how a port spreads its connections.
type Balancer struct {
	// Scheduler has the name that IPVS gives it.
	Scheduler string
	// HashPort has a hashing scheduler take the client's port as well as its address.
	HashPort bool
	// Persistence is how long a client stays with its destination, or zero.
	Persistence time.Duration
	// DrainTimeout is how long one that is no longer listed keeps its connections, or nil for the agent's own.
	DrainTimeout *time.Duration
	Destinations []Destination
}

// Destination is a backend as a Balancer sees it.
type Destination struct {
	Address netip.AddrPort
	// Weight is its share of new connections. With 0 it only keeps those that it has.
	Weight int
	// Direct means that packets are routed to it unchanged, rather than by NAT.
	Direct bool
	// Reserved keeps its place in a hash even with no Weight, so that all nodes hash alike.
	Reserved bool
	// Kept keeps it in the kernel even with no Weight, for the connections that it has or may be given.
	Kept bool
	// Tunnel, with Direct, means that it is a node at the far end of a tunnel. Its port is 0.
	Tunnel bool
}
