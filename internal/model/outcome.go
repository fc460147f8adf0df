package model

import (
	"net/netip"

	"github.com/lbctl/lbctl/internal/model/problem"
)

// Outcome is the result of applying one VIP.
type Outcome struct {
	// Ready means that the node can forward for the VIP, if only on some ports.
	Ready bool
	// Pending means that the forwarder is still at work on the plan, and will say when it is done.
	Pending bool
	// Again means that it has stopped to let other VIPs have their turn, and wants the plan again for that.
	Again bool
	// Impaired means that HAProxy has failed to serve some port. One that it has yet to try does not count.
	Impaired bool
	// Listening says, of each port that HAProxy has tried, whether it serves it.
	Listening map[netip.AddrPort]bool
	// Problems are what the forwarder has worked around.
	Problems []problem.Problem
	// These count the writes made.
	IPVSChanges, SetChanges, ProxyChanges int
	Err                                   error
}
