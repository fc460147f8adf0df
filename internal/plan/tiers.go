package plan

import (
	"hash/crc32"
	"net/netip"
	"slices"

	"github.com/lbctl/lbctl/internal/model"
	"github.com/lbctl/lbctl/internal/model/problem"
)

// addTiers turns a port that uses NAT into one that routes directly where it can. With a local
// policy, that is for the connections which another node's pods already have.
func (v *draft) addTiers(p *model.Port, c claim, in model.Snapshot) {
	v.KeepsClient = true
	p.Tiers = &model.Tiers{Second: p.Balancer, Inside: p.Balancer, LooksUp: c.local || c.request.Method != model.DR}
	p.Tiers.Sticky = p.Tiers.LooksUp && p.Persistence > 0 && (!c.local || c.remote)
	p.Destinations, p.Tiers.Second.Destinations = slices.Clone(p.Destinations), slices.Clone(p.Destinations)
	first, second := p.Destinations, p.Tiers.Second.Destinations

	servesHere := slices.ContainsFunc(first, func(d model.Destination) bool { return d.Weight > 0 && c.backends[d.Address].own(in) })
	// Otherwise the sender is out of date, and its packets must go on. But a UDP flow could go back to
	// the sender, and would keep both nodes' entries for good. So it gets any pod here that still serves.
	passesOn := !servesHere && (p.Key.Protocol != model.UDP || !p.Tiers.LooksUp)
	for i, d := range first {
		b := c.backends[d.Address]
		if b.own(in) && !p.Direct {
			p.Near = append(p.Near, d.Address.Addr())
		}
		switch {
		case passesOn:
		case !b.own(in):
			second[i].Weight = 0
		case !servesHere && b.tier != unusable:
			second[i].Weight = 1
		}
	}
	w := ways{draft: v, port: p, claim: c, in: in, pods: map[string]uint32{}, known: map[string]way{}, awaited: map[string]bool{}}
	for addr, b := range c.backends {
		if b.state() != unusable {
			w.pods[b.node.Name] += crc32.ChecksumIEEE(append(addr.Addr().AsSlice(), byte(b.state())))
		}
	}
	if p.Tiers.Pods = w.pods[in.Self]; p.Tiers.LooksUp {
		if w.routeToNodes(); passesOn {
			p.Tiers.Second.Destinations = p.Destinations
		}
	} else {
		v.routeToBackends(p, c, in, func(b backend, via netip.Addr) bool { return w.to(b, via).verdict == model.Open })
	}
	w.warn()

	// IPVS forgets the backend's port when it makes a client stick to a service that
	// it finds by mark. A hash of the client's address has to do there, where the agent has not placed the connection.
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
