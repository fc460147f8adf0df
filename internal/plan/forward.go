// Package plan holds lbctl's policy, as pure functions: where a VIP's packets
// go, which elections a node takes part in, and when it stands aside.
package plan

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"

	"github.com/lbctl/lbctl/internal/config"
	"github.com/lbctl/lbctl/internal/haproxy"
	"github.com/lbctl/lbctl/internal/problem"
	"github.com/lbctl/lbctl/pkg/informers"
	"github.com/lbctl/lbctl/pkg/ipvs"
)

// Cluster is a view of the Services.
type Cluster interface {
	Service(informers.Name) (informers.Service, bool)
	Slices(informers.Name) []informers.Slice
}

// Health is what the probes have found.
type Health interface {
	NodeDead(netip.Addr) bool
	Failing(Check) bool
	Carries(Path) Verdict
}

// Check is the check of one backend.
type Check struct {
	Backend netip.AddrPort
	config.Check
	// ProxyProtocol is the version of the header that the backend expects, or 0.
	ProxyProtocol int
}

// Inputs is what forwarding depends on, besides the VIP's own entry.
type Inputs struct {
	// Cluster is nil on a node that has none.
	Cluster Cluster
	Nodes   Nodes
	// Listed are the neighbours that the config names. They count as nodes.
	Listed []netip.Addr
	// Own are this node's addresses: those of its Node, or else those that the config lists.
	Own []netip.Addr
	// Self is this node's name.
	Self   string
	Health Health
	// LinkOf names the link that a VIP sits on, or none if that is not known yet.
	LinkOf func(netip.Addr) string
}

// VIP is the wanted forwarding state of one address.
type VIP struct {
	Address netip.Addr
	// Closed means that nothing but Ports is reachable on the address.
	Closed bool
	Ports  []Port
	// Link is the one that it sits on, if it has a port with Tiers and that is known.
	Link string
	// Standing is how well placed this node is to hold the VIP.
	Standing Standing
	// Probes, Checks and Paths are what Health must watch for this VIP.
	Probes   []netip.Addr
	Checks   []Check
	Paths    []PathProbe
	Problems []problem.Problem
}

// Standing matters for a VIP that must be held where its pods are.
type Standing int

// The standings, best first.
const (
	Willing   Standing = iota
	Reluctant          // its pods here are terminating
	Unable             // it has none here
)

// Port is one served port.
type Port struct {
	ipvs.Service
	// Owner is the Service behind it, or zero for fixed backends.
	Owner  informers.Name
	Method config.Method
	// Direct means that all backends are on this node, and see the client.
	Direct bool
	// Tiers is set if packets go to other nodes by direct routing.
	Tiers *Tiers
	// Proxy is set if HAProxy serves the port. It then has no IPVS service.
	Proxy *haproxy.Listener
	// Backends explains the Destinations, or for a site those of all its routes.
	Backends []Backend
	// Near are the backends on this node that may see the client's address.
	Near []netip.Addr
	// Restricted means that only Sources may connect, even if that is no one.
	Restricted bool
	Sources    []netip.Prefix
}

// Usable reports whether the port takes new connections. One that speaks HTTP can always say why not.
func (p Port) Usable() bool {
	return p.Proxy != nil && (p.Proxy.HTTP || p.Proxy.Stats) || slices.ContainsFunc(p.Destinations, func(d ipvs.Destination) bool { return d.Weight > 0 })
}

// Owners says which Service serves each port of a VIP, and how.
type Owners map[ipvs.Key]Owner

// Owner is one of them.
type Owner struct {
	Service informers.Name
	Method  config.Method
}

// Owners returns who serves each port.
func (v VIP) Owners() Owners {
	owners := Owners{}
	for _, p := range v.Ports {
		owners[p.Key] = Owner{p.Owner, p.Method}
	}
	return owners
}

// claim is a wish to serve a port.
type claim struct {
	port     Port
	backends map[netip.AddrPort]backend
	request  config.Request
}

func (c claim) claimant() string {
	switch {
	case c.port.Proxy != nil:
		return "the routes"
	case c.port.Owner == informers.Name{}:
		return "the fixed backends"
	}
	return "Service " + c.port.Owner.String()
}

// check returns the check of one of the claim's backends, if they have any.
func (c claim) check(backend netip.AddrPort) (check Check, checked bool) {
	if check = (Check{Backend: backend, Check: c.request.Check}); c.request.Method == config.PROXY {
		check.ProxyProtocol = c.request.ProxyProtocol
	}
	return check, check.Type != "" && c.port.Key.Protocol == ipvs.TCP
}

// Forward plans one VIP. A port claimed twice stays with its last owner, or
// else goes to the first claim.
func Forward(entry config.VIP, in Inputs, last Owners) VIP {
	vip := VIP{Address: entry.Address, Closed: len(entry.Services)+len(entry.Ports) > 0 || entry.Method == config.HTTP}
	if entry.VRID != 0 {
		vip.Standing = Unable
	}
	var order []ipvs.Key
	claims := map[ipvs.Key][]claim{}
	for _, c := range vip.claims(entry, in) {
		key := c.port.Key
		if claims[key] == nil {
			order = append(order, key)
		}
		if owner, had := last[key]; had && owner.Service == c.port.Owner {
			if c.request.BadMethod { // A change of method would cut its connections.
				c.request.Method = cmp.Or(owner.Method, c.request.Method)
			}
			claims[key] = slices.Insert(claims[key], 0, c)
		} else {
			claims[key] = append(claims[key], c)
		}
	}
	for _, key := range order {
		winner := claims[key][0]
		for _, loser := range claims[key][1:] {
			vip.reportOn(loser.port.Owner, problem.PortClash, key, "refused for %s, since it serves %s; change one port, or use another VIP", loser.claimant(), winner.claimant())
		}
		if entry.VRID != 0 {
			vip.Standing = min(vip.Standing, winner.keepLocal(in))
		}
		vip.Ports = append(vip.Ports, vip.serve(winner, entry.VRID != 0, in))
	}
	slices.SortFunc(vip.Probes, netip.Addr.Compare)
	vip.Probes = slices.Compact(vip.Probes)
	return vip
}

// serve plans a port by its method. With a local policy, pods see the client as it is.
func (v *VIP) serve(c claim, local bool, in Inputs) Port {
	if c.port.Proxy != nil {
		return c.port
	}
	port := v.weigh(c, in)
	port.Method = c.request.Method
	switch c.request.Method {
	case config.DSR, config.DR:
		if !local {
			v.addTiers(&port, c, in)
		}
	case config.PROXY, config.HTTP:
		if port.Key.Protocol == ipvs.TCP {
			addProxy(&port, c)
		}
	}
	return port
}

func (v *VIP) report(code problem.Code, subject fmt.Stringer, format string, args ...any) {
	v.reportOn(informers.Name{}, code, subject, format, args...)
}

func (v *VIP) reportOn(service informers.Name, code problem.Code, subject fmt.Stringer, format string, args ...any) {
	p := problem.New(code, subject, format, args...)
	if p.Service = service.String(); !slices.Contains(v.Problems, p) {
		v.Problems = append(v.Problems, p)
	}
}

func (v *VIP) claims(entry config.VIP, in Inputs) (claims []claim) {
	request := config.Request{
		Method: entry.Method, ProxyProtocol: entry.ProxyProtocol, Scheduler: entry.Scheduler, Check: entry.Check,
		Restricted: len(entry.SourceRanges) > 0, SourceRanges: entry.SourceRanges,
	}
	claims = v.siteClaims(entry, request, in)
	for _, fixed := range entry.Ports {
		claims = append(claims, claim{v.port(fixed.Protocol, fixed.Port, request), fixedBackends(fixed, in), request})
	}
	for _, name := range entry.Services {
		service, found := v.service(name, in)
		if !found {
			continue
		}
		if entry.Allocated {
			if service.LoadBalancer == nil { // its address is about to be released
				continue
			}
			request, _ = config.ParseRequest(service.LoadBalancer) // the allocator reports on the Service
		}
		endpoints := in.Cluster.Slices(name)
		for _, sp := range service.Ports {
			p := v.port(ipvs.Protocol(sp.Protocol), sp.Number, request)
			p.Owner, p.Persistence = name, cmp.Or(entry.Affinity, service.Affinity)
			claims = append(claims, claim{p, podBackends(endpoints, sp, v.Address, in.Nodes), request})
		}
	}
	return claims
}

// service finds a Service, or reports why not.
func (v *VIP) service(name informers.Name, in Inputs) (service informers.Service, found bool) {
	if in.Cluster == nil {
		v.reportOn(name, problem.ServiceMissing, v.Address, "Service %s needs a cluster; pass --kubeconfig, or list fixed backends under ports", name)
	} else if service, found = in.Cluster.Service(name); !found {
		v.reportOn(name, problem.ServiceMissing, v.Address, "Service %s does not exist; create it, or correct its name and namespace", name)
	} else if len(service.Ports) == 0 {
		v.reportOn(name, problem.ServiceMissing, v.Address, "Service %s has no ports; add one to it", name)
	}
	return service, found
}

func (v *VIP) port(protocol ipvs.Protocol, number uint16, request config.Request) Port {
	key := ipvs.Key{Protocol: protocol, Address: netip.AddrPortFrom(v.Address, number)}
	p := Port{Service: ipvs.Service{Key: key, Scheduler: request.Scheduler}, Restricted: request.Restricted}
	for _, source := range request.SourceRanges {
		if source.Addr().Is4() != v.Address.Is4() {
			continue
		}
		if source.Bits() == 0 { // everyone, which an ipset cannot hold
			return Port{Service: p.Service}
		}
		p.Sources = append(p.Sources, source)
	}
	return p
}
