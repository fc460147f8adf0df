package model

import "net/netip"

// BackendCheck is the check of one backend.
type BackendCheck struct {
	Backend netip.AddrPort
	Check
	// ProxyProtocol is the version of the header that the backend expects, or 0.
	ProxyProtocol int
}

// Path is the way by which one port's packets reach another node's second tier.
type Path struct {
	Port PortKey    `json:"port"`
	Node netip.Addr `json:"node"`
	// Tunnel means IP in IP to Node, in place of the route to its pods.
	Tunnel bool `json:"tunnel,omitempty"`
}

// PathProbe says how to test a Path: by a packet from From, routed like one for Via.
type PathProbe struct {
	Path
	// From is zero if this node has no address of the VIP's family.
	From, Via netip.Addr
	// Pods is what that node's Tiers.Pods should be.
	Pods uint32
	// AsVIP asks for an answer that has the VIP as its source. A tunnel's always has.
	AsVIP bool
}

// Verdict is what is known of a Path.
type Verdict int

// The verdicts.
const (
	Untested Verdict = iota
	Open
	Blocked
	// OneWay means that the path is open, and that replies with the VIP as their source do not come back.
	OneWay
	// Lagging means that the path is open, and that the node at its end knows of other pods.
	Lagging
	// Interrupted means that the path was open until its node stopped answering, and has not failed since. It may be this node that was away.
	Interrupted
)

// Carries reports whether packets can be expected to get through.
func (v Verdict) Carries() bool { return v == Open || v == Interrupted }

// PodProbe says how to test whether this node reaches the pods of a node, which may be itself.
type PodProbe struct {
	Node    netip.Addr
	Backend netip.AddrPort
	// Connects means that clients' TCP connections come to the backend from this node's address, so
	// one from the node itself fares as they do. Otherwise a policy may drop that, and only the route tells.
	Connects bool
}

// Health is what the probes have found. The zero value has no fault, and no tested Path.
type Health struct {
	// Dead are the nodes that used to answer and have fallen silent.
	Dead map[netip.Addr]bool
	// Failing has the cause of each check that fails.
	Failing map[BackendCheck]error
	Paths   map[Path]Verdict
	// Settling says of each watched path whether it is expected to open soon. Started means that a new one would be.
	Settling map[Path]bool
	Started  bool
	// Tunnelled are the nodes that a tunnel has reached.
	Tunnelled map[netip.Addr]bool
	// Unreachable are the nodes whose pods this node cannot reach.
	Unreachable map[netip.Addr]bool
	// Bypassed means that the packets of this node's pods leave it without passing IPVS.
	Bypassed bool
}

// Settles reports whether a path that is not open is expected to be soon.
func (h Health) Settles(p Path) bool {
	settling, watched := h.Settling[p]
	return settling || !watched && h.Started && !p.Tunnel
}
