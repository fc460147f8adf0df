package plan

import (
	"hash/crc32"
	"net/netip"
	"slices"

	"github.com/lbctl/lbctl/internal/model"
	"github.com/lbctl/lbctl/internal/model/problem"
)

// addTiers turns a port that uses NAT into one that routes directly where it can.
func (v *draft) addTiers(p *model.Port, c claim, in model.Snapshot) {
	v.KeepsClient = true
	p.Tiers = &model.Tiers{Second: p.Balancer, Inside: p.Balancer}
	p.Destinations, p.Tiers.Second.Destinations = slices.Clone(p.Destinations), slices.Clone(p.Destinations)
	first, second := p.Destinations, p.Tiers.Second.Destinations

	servesHere := slices.ContainsFunc(first, func(d model.Destination) bool { return d.Weight > 0 && c.backends[d.Address].own(in) })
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
	verdicts := map[string]model.Verdict{}
	carried := func(b backend, via netip.Addr) bool {
		if _, known := verdicts[b.node.Name]; !known {
			verdicts[b.node.Name] = v.pathTo(p, b, model.PathProbe{Via: via, Pods: pods[b.node.Name]}, in)
		}
		return verdicts[b.node.Name] == model.Open
	}
	if c.request.Method == model.DR {
		v.routeToBackends(p, c, in, carried)
	} else {
		routeToNodes(p, c, in, carried)
	}

	// IPVS forgets the backend's port when it makes a client stick to a service that
	// it finds by mark. A hash of the client's address has to do there.
	if p.Persistence > 0 && slices.ContainsFunc(first, func(d model.Destination) bool { return d.Address.Port() != p.Key.Address.Port() }) {
		for _, s := range []*model.Balancer{&p.Tiers.Second, &p.Tiers.Inside} {
			s.Scheduler, s.Persistence = "mh", 0
		}
	}
}

// routeToBackends is method DR.
func (v *draft) routeToBackends(p *model.Port, c claim, in model.Snapshot, carried func(backend, netip.Addr) bool) {
	p.HashPort = p.Persistence == 0 && p.Scheduler == "mh"
	p.Tiers.Second.HashPort = p.HashPort
	for i, d := range p.Destinations {
		b := c.backends[d.Address]
		direct := d.Address.Port() == p.Key.Address.Port()
		// A pod on the host network cannot have the VIP. Its node's second tier rewrites the packet, as with DSR.
		hostPod := p.Owner != model.Name{} && b.onHost(d.Address.Addr())
		if !direct {
			v.reportOn(p.Owner, problem.ReachedByNAT, p.Key, "backends on port %d are reached by NAT, since DR cannot change the port; have them listen on the VIP's, or use DSR", d.Address.Port())
		} else if behindANode := hostPod || b.node.Name != "" && !b.onHost(d.Address.Addr()); behindANode && !b.own(in) && b.tier != unusable {
			direct = carried(b, d.Address.Addr())
		}
		p.Destinations[i].Direct, p.Destinations[i].Reserved = direct && (!hostPod || !b.own(in)), p.Scheduler == "mh" && b.tier != unusable
		p.Tiers.Second.Destinations[i].Direct = direct && b.own(in) && !hostPod
	}
}

// routeToNodes is method DSR. Both tiers of all nodes hash over the same list, so a
// connection finds the same pod whichever node its packets come through.
func routeToNodes(p *model.Port, c claim, in model.Snapshot, carried func(backend, netip.Addr) bool) {
	for _, s := range []*model.Balancer{&p.Balancer, &p.Tiers.Second} {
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
func (v *draft) pathTo(p *model.Port, b backend, probe model.PathProbe, in model.Snapshot) model.Verdict {
	if len(b.node.Addresses) == 0 {
		v.reportOn(p.Owner, problem.ReachedByNAT, p.Key, "backends that are on no known node are reached by NAT, and do not see the client; list their machines under neighbours and run lbctl there, or use DR")
		return model.Blocked
	}
	probe.Path = model.Path{Port: p.Key, Node: b.node.Addresses[0]}
	if i := slices.IndexFunc(in.Own, func(own netip.Addr) bool { return own.Is4() == v.Address.Is4() }); i >= 0 {
		probe.From = in.Own[i]
	}
	v.Paths = append(v.Paths, probe)
	verdict := in.Health.Paths[probe.Path]
	if verdict == model.Blocked && !in.Health.Dead[probe.Node] {
		v.reportOn(p.Owner, problem.ReachedByNAT, p.Key, "the pods on %s are reached by NAT, and do not see the client: a packet for the VIP does not get to lbctl there; "+
			"check that it runs and is ready, that rp_filter is not strict, that no firewall drops untracked packets, and that no router or encrypted tunnel lies between", b.node.Name)
	}
	return verdict
}
