package plan

import (
	"cmp"
	"maps"
	"net/netip"
	"slices"

	"github.com/lbctl/lbctl/internal/model"
	"github.com/lbctl/lbctl/internal/model/problem"
)

// ways finds how one port's packets get to other nodes' second tiers.
type ways struct {
	*draft
	port  *model.Port
	claim claim
	in    model.Snapshot
	// These are by node.
	pods  map[string]uint32
	known map[string]way
}

type way struct {
	verdict model.Verdict
	// tunnel is the node's end of one, or zero if packets go by the route to its pods.
	tunnel netip.AddrPort
}

// routeToNodes is method DSR. Both tiers of all nodes hash over the same list, so a connection mostly
// finds its pod whichever node its packets come through. The first release has nothing else to go by.
func (w ways) routeToNodes() {
	p, hashes := w.port, !w.claim.local
	for _, s := range []*model.Balancer{&p.Balancer, &p.Tiers.Second} {
		if hashes {
			s.Scheduler, s.HashPort = "mh", s.Persistence == 0
		}
	}
	vias := map[string]model.Destination{}
	for i := range p.Backends {
		first, second := &p.Destinations[i], &p.Tiers.Second.Destinations[i]
		b := w.claim.backends[first.Address]
		if b.state() == unusable {
			// Its open connections need their tunnel still.
			if p.Key.Protocol == model.TCP && !b.own(w.in) && len(b.node.Addresses) > 0 {
				if way := w.to(b, first.Address.Addr()); way.verdict == model.Open && way.tunnel.IsValid() {
					vias[b.node.Name] = model.Destination{Address: way.tunnel, Weight: vias[b.node.Name].Weight, Direct: true, Tunnel: true, Kept: true}
				}
			}
			continue
		}
		// A UDP flow stays with a terminating pod, as a TCP connection does.
		stays := b.state() == terminating && (len(b.node.Addresses) == 0 || !w.in.Health.Dead[b.node.Addresses[0]])
		if first.Reserved, second.Reserved = hashes, hashes; b.own(w.in) {
			first.Kept, second.Kept = stays, stays
			continue
		}
		switch way := w.to(b, first.Address.Addr()); {
		case way.verdict == model.Lagging:
			vias[b.node.Name] = model.Destination{Address: cmp.Or(way.tunnel, netip.AddrPortFrom(first.Address.Addr(), 0)), Direct: true, Tunnel: way.tunnel.IsValid()}
		case way.verdict != model.Open:
		case way.tunnel.IsValid():
			vias[b.node.Name] = model.Destination{Address: way.tunnel, Weight: vias[b.node.Name].Weight + first.Weight, Direct: true, Tunnel: true, Kept: true}
			*first, p.Backends[i].Tunnel = model.Destination{Address: first.Address}, way.tunnel
		default:
			first.Direct, first.Kept = true, stays || b.tier == unusable
			if first.Weight > 0 || first.Kept {
				vias[b.node.Name] = *first
			}
		}
	}
	for _, node := range slices.Sorted(maps.Keys(w.known)) {
		if p.Tiers.Hops = append(p.Tiers.Hops, model.Hop{Node: node, Verdict: w.known[node].verdict, Via: vias[node]}); vias[node].Tunnel && vias[node].Kept {
			p.Destinations = append(p.Destinations, vias[node])
		}
	}
}

// to has the ways to a backend's node probed, and returns what is known of the best.
func (w ways) to(b backend, via netip.Addr) way {
	if _, known := w.known[b.node.Name]; !known {
		w.known[b.node.Name] = w.find(b.node, via)
	}
	return w.known[b.node.Name]
}

func (w ways) find(node model.Node, via netip.Addr) way {
	if len(node.Addresses) == 0 {
		w.warn("backends that are on no known node are reached by NAT, and do not see the client; list their machines under neighbours and run lbctl there, or use DR")
		return way{verdict: model.Blocked}
	}
	probe := model.PathProbe{
		Path: model.Path{Port: w.port.Key, Node: node.Addresses[0]},
		From: model.Node{Addresses: w.in.Own}.AddressLike(w.Address), Via: via, Pods: w.pods[node.Name],
	}
	w.Paths = append(w.Paths, probe)
	direct, far := w.in.Health.Paths[probe.Path], node.AddressLike(w.Address)
	if direct == model.Open || w.in.Health.Dead[probe.Node] {
		return way{verdict: direct}
	}
	probe.Node, probe.Via, probe.Tunnel = far, far, true
	best := w.in.Health.Paths[probe.Path]
	if w.port.Tiers.LooksUp && !w.in.NoTunnels && far.IsValid() && (direct == model.Blocked || best == model.Open && direct != model.Lagging) {
		w.Paths = append(w.Paths, probe)
	} else {
		best, far = direct, netip.Addr{}
	}
	switch best {
	case model.Open:
		return way{best, netip.AddrPortFrom(far, 0)}
	case model.Lagging:
		w.warn("the pods on %s are reached by NAT, and do not see the client: lbctl there knows of other pods; check that it reaches the API server", node.Name)
		return way{best, netip.AddrPortFrom(far, 0)}
	case model.OneWay:
		w.warn("the pods on %s are reached by NAT, and do not see the client: the network drops what that node sends with the VIP as its source; allow that in its router's or switch's check of sources", node.Name)
	case model.Blocked:
		w.warn("the pods on %s are reached by NAT, and do not see the client: a packet for the VIP does not get to lbctl there; "+
			"check that it runs and is ready, that rp_filter is not strict, that no firewall drops untracked packets, and that IP in IP passes any router between", node.Name)
	}
	return way{verdict: best}
}

// warn is silent where this node gives other nodes' pods no new connections.
func (w ways) warn(format string, args ...any) {
	if !w.claim.local || w.claim.remote {
		w.reportOn(w.port.Owner, problem.ReachedByNAT, w.port.Key, format, args...)
	}
}
