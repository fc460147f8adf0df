// Package plan holds lbctl's policy, as pure functions: where a VIP's packets
// go, which elections a node takes part in, and when it stands aside.
package plan

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"

	"github.com/lbctl/lbctl/internal/config"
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
	Owner informers.Name
	// Direct means that all backends are on this node, and see the client.
	Direct bool
	// Tiers is set if packets go to other nodes by direct routing.
	Tiers *Tiers
	// Near are the backends on this node that may see the client's address.
	Near []netip.Addr
	// Restricted means that only Sources may connect, even if that is no one.
	Restricted bool
	Sources    []netip.Prefix
}

// Usable reports whether any backend takes new connections.
func (p Port) Usable() bool {
	return slices.ContainsFunc(p.Destinations, func(d ipvs.Destination) bool { return d.Weight > 0 })
}

// Owners says which Service serves each port of a VIP.
type Owners map[ipvs.Key]informers.Name

// Owners returns who serves each port.
func (v VIP) Owners() Owners {
	owners := Owners{}
	for _, p := range v.Ports {
		owners[p.Key] = p.Owner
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
	if c.port.Owner == (informers.Name{}) {
		return "the fixed backends"
	}
	return "Service " + c.port.Owner.String()
}

// Forward plans one VIP. A port claimed twice stays with its last owner, or
// else goes to the first claim.
func Forward(entry config.VIP, in Inputs, last Owners) VIP {
	vip := VIP{Address: entry.Address, Closed: len(entry.Services)+len(entry.Ports) > 0}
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
		if owner, had := last[key]; had && owner == c.port.Owner {
			claims[key] = slices.Insert(claims[key], 0, c)
		} else {
			claims[key] = append(claims[key], c)
		}
	}
	for _, key := range order {
		winner := claims[key][0]
		for _, loser := range claims[key][1:] {
			vip.report(problem.PortClash, key, "refused for %s, since it serves %s; change one port, or use another VIP", loser.claimant(), winner.claimant())
		}
		if entry.VRID != 0 {
			vip.Standing = min(vip.Standing, winner.keepLocal(in))
		}
		port := vip.weigh(winner, in)
		if method := winner.request.Method; entry.VRID == 0 && (method == config.DSR || method == config.DR) {
			vip.addTiers(&port, winner, in)
		}
		vip.Ports = append(vip.Ports, port)
	}
	slices.SortFunc(vip.Probes, netip.Addr.Compare)
	vip.Probes = slices.Compact(vip.Probes)
	return vip
}

func (v *VIP) report(code problem.Code, subject fmt.Stringer, format string, args ...any) {
	if p := problem.New(code, subject, format, args...); !slices.Contains(v.Problems, p) {
		v.Problems = append(v.Problems, p)
	}
}

func (v *VIP) claims(entry config.VIP, in Inputs) (claims []claim) {
	request := config.Request{Method: entry.Method, Scheduler: entry.Scheduler, Check: entry.Check, Restricted: len(entry.SourceRanges) > 0, SourceRanges: entry.SourceRanges}
	for _, fixed := range entry.Ports {
		claims = append(claims, claim{v.port(fixed.Protocol, fixed.Port, request), fixedBackends(fixed, in), request})
	}
	for _, name := range entry.Services {
		if in.Cluster == nil {
			v.report(problem.ServiceMissing, v.Address, "Service %s needs a cluster; pass --kubeconfig, or list fixed backends under ports", name)
			continue
		}
		service, found := in.Cluster.Service(name)
		if !found {
			v.report(problem.ServiceMissing, v.Address, "Service %s does not exist; create it, or correct its name and namespace", name)
			continue
		} else if len(service.Ports) == 0 {
			v.report(problem.ServiceMissing, v.Address, "Service %s has no ports; add one to it", name)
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
			p.Owner, p.Persistence = name, service.Affinity
			claims = append(claims, claim{p, podBackends(endpoints, sp, v.Address, in.Nodes), request})
		}
	}
	return claims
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

// weigh returns the port with its backends, all reached by NAT.
func (v *VIP) weigh(c claim, in Inputs) Port {
	addresses := slices.SortedFunc(maps.Keys(c.backends), netip.AddrPort.Compare)
	tiers := make([]tier, len(addresses))
	best := unusable
	for i, addr := range addresses {
		b, looksDead := c.backends[addr], false
		if !b.own(in) && len(b.node.Addresses) > 0 {
			v.Probes = append(v.Probes, b.node.Addresses[0])
			looksDead = in.Health.NodeDead(b.node.Addresses[0])
		}
		if c.request.Check.Type != "" && c.port.Key.Protocol == ipvs.TCP && b.tier != unusable {
			v.Checks = append(v.Checks, Check{addr, c.request.Check})
			looksDead = looksDead || in.Health.Failing(Check{addr, c.request.Check})
		}
		tiers[i] = b.tier.given(looksDead)
		best = min(best, tiers[i])
	}
	for i, addr := range addresses {
		d := ipvs.Destination{Address: addr}
		if tiers[i] == best && best != unusable {
			d.Weight = 1
		}
		c.port.Destinations = append(c.port.Destinations, d)
		if c.port.Direct && c.backends[addr].own(in) {
			c.port.Near = append(c.port.Near, addr.Addr())
		}
	}
	if best == unusable {
		family := map[bool]string{true: "IPv4", false: "IPv6"}[v.Address.Is4()]
		v.report(problem.NoBackends, c.port.Key, "connections are refused: no ready %s backend in %s; check the pods' readiness, the selector and ipFamilies", family, c.claimant())
	}
	return c.port
}
