package lookup

import (
	"cmp"
	"net/netip"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/lbctl/lbctl/internal/model"
)

// decide ends a question, if it can.
func (qs *questions) decide(q *question) {
	if qs.waits(q) {
		return
	}
	delete(qs.open, q.Flow)
	if q.isStray() && !qs.outdated(q.Flow, q.claim.Tracked) {
		qs.giveUp(q, len(qs.doubtful(q)) == 0)
		return
	}
	if q.Protocol == unix.IPPROTO_UDP && !q.claim.Open && len(qs.doubtful(q)) > 0 { // A silent peer may have the flow itself.
		qs.giveUp(q, false)
		return
	}
	to, here := qs.staysHere(q)
	verdict := model.Open
	if !here {
		q.node = cmp.Or(q.node, qs.lastCandidate(q))
		to, verdict = q.destination()
	}
	if verdict != model.Open {
		qs.giveUp(q, q.node == "" && len(qs.doubtful(q)) == 0 || q.node != "" && verdict != model.Untested)
		return
	}
	if to.Tunnel && qs.Tunnels != nil {
		qs.Tunnels.Send(to.Address.Addr())
	}
	qs.found <- found{q, to}
	qs.Lookups.WithLabelValues("found").Inc()
}

// destination returns one that leads to the node of the claim, and what is known of that way.
func (q *question) destination() (model.Destination, model.Verdict) {
	if q.node == "" {
		return model.Destination{}, model.Blocked
	}
	isNew := q.packets[0].First && !q.claim.Open // It can get to its client's pod by NAT too.
	for i, b := range q.port.Backends {
		if d := q.port.Destinations[i]; b.Address.Addr() == q.claim.Backend && b.Node == q.node && (d.Weight > 0 && (d.Direct || isNew) || d.Direct && d.Kept) {
			return d, model.Open
		}
	}
	hops := q.port.Tiers.Hops
	i := slices.IndexFunc(hops, func(hop model.Hop) bool { return hop.Node == q.node })
	switch {
	case i >= 0 && hops[i].Via.Direct:
		return hops[i].Via, model.Open
	case i >= 0 && hops[i].Closed():
		return model.Destination{}, model.Blocked
	case i >= 0 && hops[i].Verdict != model.Open:
		return model.Destination{}, model.Untested
	case slices.ContainsFunc(q.port.Backends, func(b model.Backend) bool { return b.Address.Addr() == q.claim.Backend && b.Node != q.node }):
		return model.Destination{}, model.Blocked // A former holder has sent it there by NAT.
	}
	// The node has no pod that takes new connections. With no port, this is none of the planned destinations.
	for _, peer := range q.peers {
		if far := (model.Node{Addresses: peer.Addresses}).AddressLike(q.claim.Backend); i < 0 && peer.Name == q.node && far.IsValid() && q.claim.tunnel {
			return model.Destination{Address: netip.AddrPortFrom(far, 0), Direct: true, Tunnel: true}, model.Open
		}
	}
	return model.Destination{Address: netip.AddrPortFrom(q.claim.Backend, 0), Direct: true}, model.Open
}

// giveUp ends a question whose packets go to no other node. Unless it is sure of that, it resets nothing.
func (qs *questions) giveUp(q *question, sure bool) {
	if sure && !mayBeNew(q.Flow) && !q.isStray() && !q.packets[0].Error {
		qs.noteReset(q)
	}
	for _, p := range q.packets {
		switch {
		case p.Error, q.isAboutClient(), (p.Stray || p.Protocol == unix.IPPROTO_UDP) && (sure || q.port.Tiers == nil): // With UDP, it is a new flow.
			qs.verdicts.Accept(p)
		case sure:
			qs.verdicts.Reset(p)
		default:
			qs.verdicts.Drop(p)
		}
	}
	qs.Lookups.WithLabelValues(map[bool]string{true: "none", false: "unanswered"}[sure]).Inc()
}
