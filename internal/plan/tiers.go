package plan

import (
	"hash/crc32"
	"net/netip"
	"slices"

	"github.com/lbctl/lbctl/internal/config"
	"github.com/lbctl/lbctl/internal/problem"
	"github.com/lbctl/lbctl/pkg/ipvs"
)

// Tiers are the further services of a DSR or DR port. The Port's own is the first
// tier, which takes packets from clients and may pass them to another node.
type Tiers struct {
	// Second takes what another node has passed on, and never routes it further.
	Second ipvs.Service
	// Inside takes the connections of this node and its pods, by NAT. A direct reply
	// to them could come from their own address, or miss the way back.
	Inside ipvs.Service
	// Pods is a checksum of this node's backends. Nodes compare theirs, so it must never change.
	Pods uint32
}

// Path is the way by which one port's packets reach another node's second tier.
type Path struct {
	Port ipvs.Key   `json:"port"`
	Node netip.Addr `json:"node"`
}

// PathProbe says how to test a Path: by a packet from From, routed like one for Via.
type PathProbe struct {
	Path
	// From is zero if this node has no address of the VIP's family.
	From, Via netip.Addr
	// Pods is what that node's Tiers.Pods should be.
	Pods uint32
}

// Verdict is what is known of a Path.
type Verdict int

// The verdicts.
const (
	Untested Verdict = iota
	Open
	Blocked
)

// Relays reports whether any of the VIP's ports has Tiers.
func (v VIP) Relays() bool {
	return slices.ContainsFunc(v.Ports, func(p Port) bool { return p.Tiers != nil })
}

// addTiers turns a port that uses NAT into one that routes directly where it can.
func (v *VIP) addTiers(p *Port, c claim, in Inputs) {
	v.Link = in.LinkOf(v.Address)
	p.Tiers = &Tiers{Second: p.Service, Inside: p.Service}
	p.Destinations, p.Tiers.Second.Destinations = slices.Clone(p.Destinations), slices.Clone(p.Destinations)
	first, second := p.Destinations, p.Tiers.Second.Destinations

	servesHere := slices.ContainsFunc(first, func(d ipvs.Destination) bool { return d.Weight > 0 && c.backends[d.Address].own(in) })
	for i, d := range first {
		switch b := c.backends[d.Address]; {
		case b.own(in):
			p.Near = append(p.Near, d.Address.Addr())
		case servesHere: // Otherwise the sender is out of date, and NAT saves its packets.
			second[i].Weight = 0
		}
	}
	pods := map[string]uint32{} // by node
	for addr, b := range c.backends {
		if b.tier != unusable {
			pods[b.node.Name] += crc32.ChecksumIEEE(append(addr.Addr().AsSlice(), byte(b.tier)))
		}
	}
	p.Tiers.Pods = pods[in.Self]
	verdicts := map[string]Verdict{}
	carried := func(b backend, via netip.Addr) bool {
		if _, known := verdicts[b.node.Name]; !known {
			verdicts[b.node.Name] = v.pathTo(p.Key, b, PathProbe{Via: via, Pods: pods[b.node.Name]}, in)
		}
		return verdicts[b.node.Name] == Open
	}
	if c.request.Method == config.DR {
		v.routeToBackends(p, c, in, carried)
	} else {
		routeToNodes(p, c, in, carried)
	}

	// IPVS forgets the backend's port when it makes a client stick to a service that
	// it finds by mark. A hash of the client's address has to do there.
	if p.Persistence > 0 && slices.ContainsFunc(first, func(d ipvs.Destination) bool { return d.Address.Port() != p.Key.Address.Port() }) {
		for _, s := range []*ipvs.Service{&p.Tiers.Second, &p.Tiers.Inside} {
			s.Scheduler, s.Persistence = "mh", 0
		}
	}
}

// routeToBackends is method DR.
func (v *VIP) routeToBackends(p *Port, c claim, in Inputs, carried func(backend, netip.Addr) bool) {
	p.HashPort = p.Persistence == 0 && p.Scheduler == "mh"
	p.Tiers.Second.HashPort = p.HashPort
	for i, d := range p.Destinations {
		b := c.backends[d.Address]
		direct := d.Address.Port() == p.Key.Address.Port()
		if !direct {
			v.report(problem.ReachedByNAT, p.Key, "backends on port %d are reached by NAT, since DR cannot change the port; have them listen on the VIP's, or use DSR", d.Address.Port())
		} else if behindANode := b.node.Name != "" && !slices.Contains(b.node.Addresses, d.Address.Addr()); behindANode && !b.own(in) && b.tier != unusable {
			direct = carried(b, d.Address.Addr())
		}
		p.Destinations[i].Direct, p.Destinations[i].Reserved = direct, p.Scheduler == "mh" && b.tier != unusable
		p.Tiers.Second.Destinations[i].Direct = direct && b.own(in)
	}
}

// routeToNodes is method DSR. Both tiers of all nodes hash over the same list, so a
// connection finds the same pod whichever node its packets come through.
func routeToNodes(p *Port, c claim, in Inputs, carried func(backend, netip.Addr) bool) {
	for _, s := range []*ipvs.Service{&p.Service, &p.Tiers.Second} {
		s.Scheduler, s.HashPort = "mh", s.Persistence == 0
	}
	for i, d := range p.Destinations {
		if b := c.backends[d.Address]; b.tier != unusable {
			p.Destinations[i].Reserved, p.Tiers.Second.Destinations[i].Reserved = true, true
			p.Destinations[i].Direct = !b.own(in) && carried(b, d.Address.Addr())
		}
	}
}

// pathTo has the path to a backend's node probed, and returns what is known of it.
func (v *VIP) pathTo(port ipvs.Key, b backend, probe PathProbe, in Inputs) Verdict {
	if len(b.node.Addresses) == 0 {
		v.report(problem.ReachedByNAT, port, "backends that are on no known node are reached by NAT, and do not see the client; list their machines under neighbours and run lbctl there, or use DR")
		return Blocked
	}
	probe.Path, probe.From = Path{port, b.node.Addresses[0]}, speaker(in.Own, nil, v.Address.Is4())
	v.Paths = append(v.Paths, probe)
	verdict := in.Health.Carries(probe.Path)
	if verdict == Blocked && !in.Health.NodeDead(probe.Node) {
		v.report(problem.ReachedByNAT, port, "the pods on %s are reached by NAT, and do not see the client: a packet for the VIP does not get to lbctl there; "+
			"check that it runs and is ready, that rp_filter is not strict, that no firewall drops untracked packets, and that no router or encrypted tunnel lies between", b.node.Name)
	}
	return verdict
}
