package model

import (
	"net/netip"
	"slices"
	"time"
)

const (
	// HeartbeatTick is the pace of heartbeats to a peer that may be yielding to us.
	HeartbeatTick = 100 * time.Millisecond
	// FreshFor is how long a node stands aside on the word of one heartbeat.
	FreshFor = 450 * time.Millisecond
	// HeardFor is how long a peer counts as present.
	HeardFor = 1600 * time.Millisecond
)

// Peer is a node that may run an agent.
type Peer struct {
	Name string
	// Addresses are the sources that it may use. We send to the first that is
	// of a family we have.
	Addresses []netip.Addr
}

// PeerState is a Peer and what we know of it.
type PeerState struct {
	Peer
	// Last is its latest heartbeat, however old, or zero if it never spoke.
	Last Heartbeat
	// Met means that it has spoken at all, Heard that its Silence is under HeardFor, and Fresh that it has spoken within FreshFor.
	Met, Heard, Fresh bool
	HeardAt           time.Time
	// Distant means that this node asks it for heartbeats only rarely, so that Last may be many seconds old.
	Distant bool
	// Silence is for how long it has been expected to speak. It is negative while a Distant one need not.
	Silence time.Duration
	// Fault is why its latest packet was refused.
	Fault error
}

// Signing says which keys are in use between nodes. An empty one signs nothing.
type Signing struct {
	// Own are this node's addresses, or none until they are known.
	Own []netip.Addr
	// Accepted has one key, or two during a change.
	Accepted [][]byte
	// Toward has the key that each address of a peer takes.
	Toward map[netip.Addr][]byte
}

// Required reports whether what is not signed must be refused.
func (s Signing) Required() bool {
	return !slices.ContainsFunc(s.Accepted, func(key []byte) bool { return len(key) == 0 })
}
