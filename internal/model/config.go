package model

import (
	"net/netip"
	"slices"
	"time"
)

// Config is the valid content of one source, or of several merged. Its JSON
// form is part of the state directory's format.
type Config struct {
	VIPs  []Entry `json:"vips,omitempty"`
	Pools []Pool  `json:"pools,omitempty"`
	// Neighbours are other agents' addresses, for nodes with no cluster.
	Neighbours []netip.Addr `json:"neighbours,omitempty"`
	BGP        BGP          `json:"bgp,omitzero"`
}

// Routes reports whether some VIP or pool is to be announced by BGP.
func (c Config) Routes() bool {
	return slices.ContainsFunc(c.VIPs, func(v Entry) bool { return v.Announce.Routes() }) || slices.ContainsFunc(c.Pools, func(p Pool) bool { return p.Announce.Routes() })
}

// Entry is one virtual address. With neither Services nor Ports it is only held.
type Entry struct {
	Address   netip.Addr  `json:"address"`
	Services  []Name      `json:"services,omitempty"`
	Ports     []FixedPort `json:"ports,omitempty"`
	Method    Method      `json:"method"`
	Scheduler string      `json:"scheduler"`
	// Interface is empty if lbctl is to choose one.
	Interface string `json:"interface,omitempty"`
	// Check is the zero value if single backends are not checked.
	Check Check `json:"check,omitzero"`
	// SourceRanges, if any, are the only clients that may connect.
	SourceRanges []netip.Prefix `json:"sourceRanges,omitempty"`
	// ProxyProtocol is the version of the header that method PROXY sends, or 0 for none.
	ProxyProtocol int `json:"proxyProtocol,omitempty"`
	// Site is for method HTTP.
	Site Site `json:"site,omitzero"`
	// Affinity, if set, replaces that of the Services.
	Affinity time.Duration `json:"affinity,omitempty"`

	// DrainTimeout is nil if it is to be that of the agent.
	DrainTimeout *time.Duration `json:"drainTimeout,omitempty"`
	// Routed means that a router brings its packets, so that it need not be in its link's subnet.
	Routed bool `json:"routed,omitempty"`

	Announce Announce `json:"announce,omitempty"`
	// Advertisements are by name. With none, BGP sends all peers a plain host route.
	Advertisements []string `json:"advertisements,omitempty"`

	// Short means that it was written in the short form.
	Short bool `json:"-"`
	// Defaulted means that it names no Method.
	Defaulted bool `json:"-"`

	// Allocated means that it comes from a pool. Each Service then has its own
	// Request, in place of the scheduler, check and source ranges above, and of any method but Delegate.
	Allocated bool `json:"allocated,omitempty"`
	// VRID is that of the election that its Services have for their local policy, or 0.
	VRID uint8 `json:"vrid,omitempty"`
	// PoolVRID is that of its pool's election, or 0. With neither, it is in a group.
	PoolVRID uint8 `json:"poolVRID,omitempty"`
	Lease    Lease `json:"lease,omitzero"`
	// Local means that its Services have a local policy, and need no election for it.
	Local bool `json:"local,omitempty"`
}

// KeepsLocal reports whether each node serves the VIP from its own pods.
func (v Entry) KeepsLocal() bool { return v.VRID != 0 || v.Local }

// AllServices returns the Services that the VIP uses in any way, some perhaps twice.
func (v Entry) AllServices() []Name {
	names := slices.Clone(v.Services)
	for _, r := range v.Site.Routes {
		names = append(names, r.Target.Service)
	}
	for _, t := range v.Site.Streams {
		names = append(names, t.Service)
	}
	return names
}

// Method is the way packets reach a backend.
type Method string

// The methods.
const (
	// NAT forwards through IPVS and masquerades.
	NAT Method = "NAT"
	// DSR routes packets to the pod's node, which replies to the client itself.
	DSR Method = "DSR"
	// DR routes packets to backends that have the VIP themselves.
	DR Method = "DR"
	// PROXY goes through HAProxy, which names the client in a PROXY protocol header.
	PROXY Method = "PROXY"
	// HTTP goes through HAProxy, by host and path.
	HTTP Method = "HTTP"
	// Delegate leaves forwarding to kube-proxy or the CNI.
	Delegate Method = "Delegate"
)

// FixedPort is a port with fixed backends.
type FixedPort struct {
	Port     uint16           `json:"port"`
	Protocol Protocol         `json:"protocol"`
	Backends []netip.AddrPort `json:"backends,omitempty"`
}

// Check says how to test a TCP backend.
type Check struct {
	// Type is tcp, http or https.
	Type     string        `json:"type"`
	Path     string        `json:"path,omitempty"`
	Interval time.Duration `json:"interval"`
	Timeout  time.Duration `json:"timeout"`
	// Rise and Fall are how many results in a row change the verdict.
	Rise int `json:"rise"`
	Fall int `json:"fall"`
}

// Request is what a Service of type LoadBalancer asks for.
type Request struct {
	Pool string
	// Addresses has at most one of each family. 0.0.0.0 asks for a lease by DHCP.
	Addresses []netip.Addr
	Share     string
	// Method is empty if it is to be that of the pool.
	Method Method
	// BadMethod means that Method is empty for want of a good annotation.
	BadMethod     bool
	ProxyProtocol int
	Scheduler     string
	Check         Check
	// Restricted means that only SourceRanges may connect, even if that is no one.
	Restricted   bool
	SourceRanges []netip.Prefix
	// Advertisements, if any, replace those of the pool.
	Advertisements []string
	DrainTimeout   *time.Duration
}
