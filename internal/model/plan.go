package model

import (
	"net/netip"
	"slices"

	"github.com/lbctl/lbctl/internal/model/problem"
)

// MaxVIPs is the most that a node takes on: two for each Service that the pools can serve.
const MaxVIPs = 6000

// VIP is the wanted forwarding state of one address.
type VIP struct {
	Address netip.Addr
	// Closed means that nothing but Ports is reachable on the address.
	Closed bool
	Ports  []Port
	// Pooled means that it comes from a pool.
	Pooled bool
	// ByBGP means that it is announced by that.
	ByBGP bool
	// Uplinks are those on which clients' packets arrive, if it NeedsUplinks and they are known.
	Uplinks []string
	// ReadyPods counts them by node, if it is ByBGP and its policy is local.
	ReadyPods map[string]int
	// LocalEndpoints is the best that any of its ports has on this node.
	LocalEndpoints LocalEndpoints
	// KeepsClient means that its pods are meant to see the client, on whichever node they are.
	KeepsClient bool
	// Probes, Checks, Paths, Pods and OwnPods are what Health must watch for this VIP.
	Probes   []netip.Addr
	Checks   []BackendCheck
	Paths    []PathProbe
	Pods     []PodProbe
	OwnPods  []netip.Addr
	Problems []problem.Problem
}

// Owners returns who serves each port.
func (v VIP) Owners() Owners {
	owners := Owners{}
	for _, p := range v.Ports {
		owners[p.Key] = Owner{p.Owner, p.Method}
	}
	return owners
}

// Listeners returns the VIP's ports that HAProxy serves.
func (v VIP) Listeners() (listeners []Listener) {
	for _, p := range v.Ports {
		if p.Proxy != nil {
			listeners = append(listeners, *p.Proxy)
		}
	}
	return listeners
}

// Relays reports whether any of the VIP's ports has Tiers.
func (v VIP) Relays() bool {
	return slices.ContainsFunc(v.Ports, func(p Port) bool { return p.Tiers != nil })
}

// NeedsUplinks reports whether pods are to see the client on a node that does not have the VIP on a link.
func (v VIP) NeedsUplinks() bool { return v.Relays() || v.ByBGP && v.KeepsClient }

// LocalEndpoints matters for a VIP that must be held where its pods are.
type LocalEndpoints int

// The values, best first.
const (
	LocalReady       LocalEndpoints = iota
	LocalTerminating                // its pods here are terminating
	LocalNone                       // it has none here
)

// Port is one served port.
type Port struct {
	Key PortKey
	Balancer
	// Owner is the Service behind it, or zero for fixed backends.
	Owner  Name
	Method Method
	// Direct means that all backends in use are on this node, and see the client.
	Direct bool
	// Tiers is set if packets go to other nodes by direct routing.
	Tiers *Tiers
	// Proxy is set if HAProxy serves the port. It then has no IPVS service.
	Proxy *Listener
	// Backends explains the Destinations, or for a site those of all its routes.
	Backends []Backend
	// Near are the backends on this node that may see the client's address.
	Near []netip.Addr
	// Restricted means that only Sources may connect, even if that is no one.
	Restricted bool
	Sources    []netip.Prefix
	// Bundled means that its Sources are kept once for all such ports of the VIP.
	Bundled bool
}

// Usable reports whether the port takes new connections. One that speaks HTTP can always say why not.
func (p Port) Usable() bool {
	return p.Proxy != nil && (p.Proxy.HTTP || p.Proxy.Stats) || slices.ContainsFunc(p.Destinations, func(d Destination) bool { return d.Weight > 0 })
}

// Tiers are the further services of a DSR or DR port. The Port's own is the first
// tier, which takes packets from clients and may pass them to another node.
type Tiers struct {
	// Second takes what another node has passed on. It passes that on in turn only if this node has no backend in use.
	Second Balancer
	// Inside takes the connections of this node and its pods, by NAT. A direct reply
	// to them could come from their own address, or miss the way back.
	Inside Balancer
	// Pods is a checksum of this node's backends. Nodes compare theirs, so it must never change.
	Pods uint32
	// LooksUp means that each connection ends on a node, which can be asked about it. With DR, only the backend knows.
	LooksUp bool
	// Sticky means that they are asked about a new connection's client too, which keeps its pod on any node.
	Sticky bool
	// Hops are the other nodes that have usable backends, in order.
	Hops []Hop
}

// Hop is how a port's packets get to another node's second tier.
type Hop struct {
	Node    string
	Verdict Verdict
	// Settling means that it is expected to open soon.
	Settling bool
	// Via is one of the port's Destinations that leads there, if the Verdict carries. If that is Lagging, it has no port.
	Via Destination
}

// Closed reports whether the way has failed, and is not about to open.
func (h Hop) Closed() bool { return (h.Verdict == Blocked || h.Verdict == OneWay) && !h.Settling }

// Backend says how a backend stands.
type Backend struct {
	Address netip.AddrPort
	// Service is zero for a fixed backend, and Node empty if it is not known.
	Service Name
	Node    string
	// OnHost means that its address is that node's own, as with a pod on the host network.
	OnHost bool
	// Route is the one that leads to it, if any, and Pool is the ID of its ProxyBackend.
	Route, Pool string
	// InUse means that it takes new connections, which as a last resort it may despite Reason.
	InUse  bool
	Reason string
	// Tunnel, if set, is the Destination that stands for it.
	Tunnel netip.AddrPort
}

// Foreign is the Reason of a backend that is left to its own node.
const Foreign = "it is on another node, and the traffic policy is Local"

// OnDeadNode is the Reason of one whose node has stopped answering.
const OnDeadNode = "its node does not answer pings"

// Owners says which Service serves each port of a VIP, and how.
type Owners map[PortKey]Owner

// Owner is one of them.
type Owner struct {
	Service Name
	Method  Method
}
