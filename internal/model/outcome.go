package model

import "net/netip"

// Outcome is the result of applying one VIP.
type Outcome struct {
	// Ready means that the node can forward for the VIP, if only on some ports.
	Ready bool
	// Impaired means that HAProxy does not serve all the ports that it should.
	Impaired bool
	// These count the writes made.
	IPVSChanges, SetChanges, ProxyChanges int
	Err                                   error
}

// ProxyOutcome is how one address fared in an Apply.
type ProxyOutcome struct {
	// Listening are its ports that are served, which some may be beside an error.
	Listening []netip.AddrPort
	// Changes counts the servers that were changed through the runtime API.
	Changes int
	Err     error
}
