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
	// awaited are those that get no new connections until their way has settled.
	awaited map[string]bool
}

type way struct {
	verdict model.Verdict
	// tunnel is the node's end of one, or zero if packets go by the route to its pods.
	tunnel netip.AddrPort
	// settling means that it is not open, and is expected to be soon.
	settling bool
	// nowhere means that the node has no address, and dead that it does not answer.
	nowhere, dead bool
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
	for _, b := range p.Backends {
		if pod := w.claim.backends[b.Address]; !pod.own(w.in) && pod.state() != unusable {
			w.to(pod, b.Address.Addr())
		}
	}
	w.awaitSettling()
	vias := map[string]model.Destination{}
	for i := range p.Backends {
		first, second := &p.Destinations[i], &p.Tiers.Second.Destinations[i]
		b := w.claim.backends[first.Address]
		if b.state() == unusable {
			// Its open connections need their tunnel still.
			if p.Key.Protocol == model.TCP && !b.own(w.in) && len(b.node.Addresses) > 0 {
				if way := w.to(b, first.Address.Addr()); way.verdict.Carries() && !way.dead && way.tunnel.IsValid() {
					vias[b.node.Name] = model.Destination{Address: way.tunnel, Weight: vias[b.node.Name].Weight, Direct: true, Tunnel: true, Kept: true}
				}
			}
			continue
		}
		// A UDP flow stays with a terminating pod, as a TCP connection does.
		way := w.known[b.node.Name]
		stays := b.state() == terminating && !way.dead
		if first.Reserved, second.Reserved = hashes, hashes; b.own(w.in) {
			first.Kept, second.Kept = stays, stays
			continue
		}
		// IPVS gives a place in the hash only to what has had some weight, so a reserved destination has that for an instant.
		// A connection that comes just then must not go by NAT.
		if second.Direct = true; way.settling && !way.verdict.Carries() && !way.dead {
			first.Reserved = false
		}
		switch {
		case way.verdict == model.Lagging:
			// A UDP flow needs its destination in the table. Only when that goes does it look for its pod again.
			kept := p.Key.Protocol == model.UDP && !way.dead
			vias[b.node.Name] = model.Destination{Address: cmp.Or(way.tunnel, netip.AddrPortFrom(first.Address.Addr(), 0)), Direct: true, Tunnel: way.tunnel.IsValid(), Kept: kept}
		case !way.verdict.Carries(), way.dead && first.Weight == 0:
		case way.tunnel.IsValid():
			vias[b.node.Name] = model.Destination{Address: way.tunnel, Weight: vias[b.node.Name].Weight + first.Weight, Direct: true, Tunnel: true, Kept: true}
			*first, p.Backends[i].Tunnel = model.Destination{Address: first.Address}, way.tunnel
		default:
			first.Direct, first.Kept = true, first.Kept || stays || b.tier == unusable
			if first.Weight > 0 || first.Kept {
				vias[b.node.Name] = *first
			}
		}
	}
	for _, node := range slices.Sorted(maps.Keys(w.known)) {
		if p.Tiers.Hops = append(p.Tiers.Hops, model.Hop{Node: node, Verdict: w.known[node].verdict, Settling: w.known[node].settling, Via: vias[node]}); vias[node].Address.Port() == 0 && vias[node].Kept {
			p.Destinations = append(p.Destinations, vias[node])
		}
	}
}

// awaitSettling gives no new connections to the nodes whose way is settling, since those might fail, or go by NAT and not outlive this node.
// It does nothing if no backend would be left, if the rest would be overrun, or if clients would lose their affinity.
func (w ways) awaitSettling() {
	p, nodes, spare := w.port, map[string]bool{}, false
	for _, b := range p.Backends {
		if b.InUse && w.known[b.Node].settling {
			nodes[b.Node] = true
		} else if b.InUse {
			spare = true
		}
	}
	if !spare || len(nodes) > max(2, len(w.known)/2) || p.Persistence > 0 {
		return
	}
	for i, b := range p.Backends {
		if b.InUse && nodes[b.Node] {
			p.Destinations[i].Weight, p.Destinations[i].Kept = 0, true
			p.Backends[i].InUse, p.Backends[i].Reason = false, "the way to its node is being tested"
			w.awaited[b.Node] = true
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
		return way{verdict: model.Blocked, nowhere: true}
	}
	probe := model.PathProbe{
		Path: model.Path{Port: w.port.Key, Node: node.Addresses[0]},
		From: model.Node{Addresses: w.in.Own}.AddressLike(w.Address), Via: via, Pods: w.pods[node.Name],
		// The network must let a node that may hold the VIP send from it, but may not know of this one.
		AsVIP: node.ForwardsOnly && (w.Address.Is6() || node.Addresses[0].Is4()),
	}
	w.Paths = append(w.Paths, probe)
	health, far := w.in.Health, node.AddressLike(w.Address)
	direct := way{verdict: health.Paths[probe.Path], dead: health.Dead[probe.Node]}
	if direct.settling = direct.verdict != model.Open && health.Settles(probe.Path); direct.verdict.Carries() {
		return direct
	}
	probe.Node, probe.Via, probe.Tunnel = far, far, true
	tunnel := way{verdict: health.Paths[probe.Path], tunnel: netip.AddrPortFrom(far, 0), dead: direct.dead}
	needed := direct.verdict == model.Blocked || direct.verdict == model.Untested && (tunnel.verdict.Carries() || health.Tunnelled[far])
	if !needed || !w.port.Tiers.LooksUp || w.in.NoTunnels || !far.IsValid() {
		return direct
	}
	w.Paths = append(w.Paths, probe)
	tunnel.settling = tunnel.verdict != model.Open && (direct.settling || health.Settles(probe.Path))
	return tunnel
}

// warn reports the nodes whose pods are reached by NAT. It is silent where this node gives other nodes' pods no new connections.
func (w ways) warn() {
	if w.claim.local && !w.claim.remote {
		return
	}
	for _, node := range slices.Sorted(maps.Keys(w.known)) {
		cause := causesOfNAT[w.known[node].verdict]
		switch way := w.known[node]; {
		case way.nowhere:
			w.reportOn(w.port.Owner, problem.ReachedByNAT, w.port.Key,
				"backends that are on no known node are reached by NAT, and do not see the client; list their machines under neighbours and run lbctl there, or use DR")
		case cause != "" && !w.awaited[node] && !way.dead:
			w.reportOn(w.port.Owner, problem.ReachedByNAT, w.port.Key, "the pods on %s are reached by NAT, and do not see the client: %s", node, cause)
		}
	}
}

var causesOfNAT = map[model.Verdict]string{
	model.Lagging: "lbctl there knows of other pods; check that it reaches the API server",
	model.OneWay:  "the network drops what that node sends with the VIP as its source; allow that in its router's or switch's check of sources",
	model.Blocked: "a packet for the VIP does not get to lbctl there; " +
		"check that it runs and is ready, that rp_filter is not strict, that no firewall drops untracked packets, and that IP in IP passes any router between; " +
		"with a key, so must IPsec's AH, which needs the modules ah4 and ah6, and no other IP in IP link on this node",
}
