package model

import (
	"net/netip"
	"time"
)

// Peer is a node that may run an agent.
type Peer struct {
	Name string
	// Addresses are the sources that it may use. We send to the first that is
	// of a family we have.
	Addresses []netip.Addr
}

// PeerState is a Neighbour and what we know of it.
type PeerState struct {
	Peer
	// Last is its latest heartbeat, however old, or zero if it never spoke.
	Last Heartbeat
	// Met, Heard and Fresh mean that it spoke at all, within HeardFor, and a
	// moment ago.
	Met, Heard, Fresh bool
	HeardAt           time.Time
	// Fault is why its latest packet was refused.
	Fault error
}
