package lookup

import (
	"cmp"
	"maps"
	"math/rand/v2"
	"net/netip"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/lbctl/lbctl/internal/linux/firewall"
	"github.com/lbctl/lbctl/internal/model"
	"github.com/lbctl/lbctl/pkg/ipvs"
)

const (
	// settleTime lets the kernel add a connection before its packets go on.
	settleTime = 10 * time.Millisecond
	// A peer that has not answered is asked again after repeatAfter. A claim of an open connection then waits for it no longer, and any other a little.
	repeatAfter, doubtfulClaim = 50 * time.Millisecond, 250 * time.Millisecond
	// slowAnswer takes their place while that peer is up and has backends, since its claim may be the better one.
	slowAnswer = time.Second
	// patience is how long a question with no claim waits. It does so for a peer that has gone too, since it may be this node that was away.
	patience = 2 * time.Second
	// goneAfter is how long a silent peer's connections are taken to live.
	goneAfter = 3 * time.Second
	// restartTime takes its place for one that has a backend, and answers pings.
	restartTime = 30 * time.Second
	// A peer that is stopping answers for a moment after it has handed over.
	lastWords = 600 * time.Millisecond
)

// question is about one flow, whose packets wait.
type question struct {
	id      uint32
	packets []firewall.Packet
	port    model.Port
	began   time.Time
	askedAt time.Time
	// waiting are the peers that have yet to answer.
	waiting []string
	peers   []model.PeerState
	// node has made the best claim so far.
	node  string
	claim firewall.Tracked
}

// found is a question that has been answered. Its packets go on at a time.
type found struct {
	*question
	to model.Destination
	at time.Time
}

type questions struct {
	*Finder
	open  map[firewall.Flow]*question
	found []found
	// These wait for the next flush.
	outbox      map[string][]record
	connections []ipvs.Connection
	startedAt   time.Time
}

func newQuestions(f *Finder) questions {
	return questions{Finder: f, open: map[firewall.Flow]*question{}, outbox: map[string][]record{}, startedAt: time.Now()}
}

func (qs *questions) busy() bool { return len(qs.open)+len(qs.found) > 0 }

func (qs *questions) ask(p firewall.Packet, peers []model.PeerState) {
	if q := qs.open[p.Flow]; q != nil {
		q.packets = append(q.packets, p)
		return
	}
	port, planned := qs.port(p.Flow)
	q := &question{id: rand.Uint32(), packets: []firewall.Packet{p}, port: port, peers: peers, began: time.Now()}
	if !planned {
		qs.giveUp(q, false)
		return
	}
	for _, peer := range peers {
		if peer.Last.Lookups && p.Protocol == unix.IPPROTO_TCP || (peer.Last.Lookups || !peer.Met) && qs.mayHave(peer, port) {
			q.waiting = append(q.waiting, peer.Name)
		}
	}
	qs.open[p.Flow] = q
	qs.send(p.Flow, q)
	qs.decide(p.Flow, q)
}

// mayHave reports whether a peer may have one of a port's connections. Its kernel keeps them while its agent restarts.
func (qs *questions) mayHave(peer model.PeerState, port model.Port) bool {
	i := slices.IndexFunc(port.Tiers.Hops, func(hop model.Hop) bool { return hop.Node == peer.Name })
	if port.Key.Protocol == model.UDP { // Each new flow waits for the answers, and a flow ends with its backend.
		return i >= 0 && peer.Heard && (peer.Last.Demotion < model.Stopping || time.Since(peer.HeardAt) < lastWords) && !qs.Dead(peer.Addresses[0])
	}
	silence := min(time.Since(peer.HeardAt), time.Since(qs.startedAt))
	restarts := (silence < restartTime || peer.Heard) && !qs.Dead(peer.Addresses[0]) && slices.ContainsFunc(port.Backends, func(b model.Backend) bool { return b.Node == peer.Name })
	return time.Since(peer.HeardAt) < goneAfter || restarts || i >= 0 && port.Tiers.Hops[i].Verdict == model.Open
}

// doubtful returns the peers that have not answered, and may have the connection.
func (qs *questions) doubtful(q *question) (names []string) {
	for _, peer := range q.peers {
		if slices.Contains(q.waiting, peer.Name) && qs.mayHave(peer, q.port) {
			names = append(names, peer.Name)
		}
	}
	return names
}

// expectsAnswer reports whether a peer with backends is up, and has yet to answer.
func (qs *questions) expectsAnswer(q *question) bool {
	return slices.ContainsFunc(q.peers, func(peer model.PeerState) bool {
		return slices.Contains(q.waiting, peer.Name) && peer.Heard && peer.Last.Demotion < model.Stopping && !qs.Dead(peer.Addresses[0]) &&
			slices.ContainsFunc(q.port.Backends, func(b model.Backend) bool { return b.Node == peer.Name })
	})
}

// isStray reports whether this node has an entry for the flow. Only a later, open connection elsewhere replaces that.
func (q *question) isStray() bool { return q.packets[0].Stray }

// lastCandidate returns the one node that can still have a TCP connection, if its agent is silent and its kernel is not.
// The packets can go there unasked: that kernel serves a connection that it has, and resets none that it lacks.
func (qs *questions) lastCandidate(q *question) string {
	names := qs.doubtful(q)
	if len(names) != 1 || q.port.Key.Protocol != model.TCP {
		return ""
	}
	isOpen := slices.ContainsFunc(q.port.Tiers.Hops, func(hop model.Hop) bool { return hop.Node == names[0] && hop.Verdict == model.Open && hop.Via.Direct })
	if !isOpen || slices.ContainsFunc(q.peers, func(peer model.PeerState) bool { return peer.Name == names[0] && qs.Dead(peer.Addresses[0]) }) {
		return ""
	}
	return names[0]
}

func (qs *questions) send(flow firewall.Flow, q *question) {
	for _, peer := range q.peers {
		if peer.Last.Lookups && slices.Contains(q.waiting, peer.Name) {
			qs.outbox[peer.Name] = append(qs.outbox[peer.Name], record{id: q.id, Flow: flow})
		}
	}
	q.askedAt = time.Now()
}

func (qs *questions) hear(from string, answers []record) {
	for _, a := range answers {
		q := qs.open[a.Flow]
		if q == nil || q.id != a.id {
			continue
		}
		q.waiting = slices.DeleteFunc(q.waiting, func(name string) bool { return name == from })
		if a.Backend.IsValid() && (q.node == "" || better(a.Tracked, q.claim)) {
			q.node, q.claim = from, a.Tracked
		}
		qs.decide(a.Flow, q)
	}
}

// better picks between two claims, of which one is left from an earlier use of the client's port.
func better(a, b firewall.Tracked) bool {
	if a.Open != b.Open {
		return a.Open
	}
	return a.Age < b.Age
}

// outdated reports whether a peer's claim is better than this node's own, if it has one.
func (qs *questions) outdated(flow firewall.Flow, claim firewall.Tracked) bool {
	own, has := qs.ends(flow)
	return claim.Open && (!has || better(claim, own))
}

func (qs *questions) tick() {
	peers := sync.OnceValue(qs.Peers.Peers)
	for flow, q := range qs.open {
		if waited := time.Since(q.askedAt); waited >= repeatAfter && waited >= q.askedAt.Sub(q.began) { // Each pause is twice the last.
			if q.peers = peers(); flow.Protocol == unix.IPPROTO_UDP {
				q.waiting = qs.doubtful(q)
			}
			qs.send(flow, q)
		}
		qs.decide(flow, q)
	}
	if len(qs.found) == 0 || qs.backup.Busy() && time.Since(qs.found[0].at) < patience {
		return
	}
	for ; len(qs.found) > 0 && !time.Now().Before(qs.found[0].at); qs.found = qs.found[1:] {
		for _, p := range qs.found[0].packets {
			if p.Protocol == unix.IPPROTO_UDP && !p.Error { // It has yet to pass IPVS.
				qs.verdicts.Accept(p)
				continue
			}
			if qs.verdicts.Drop(p); !p.Stray {
				qs.passOn(p, qs.found[0].to)
			}
		}
	}
}

// passOn ignores a failure, since the client sends the packet again.
func (qs *questions) passOn(p firewall.Packet, to model.Destination) {
	_ = map[bool]func([]byte, netip.Addr) error{false: qs.SendVia, true: qs.SendWrapped}[to.Tunnel](p.Data, to.Address.Addr())
}

// decide ends a question, if it can.
func (qs *questions) decide(flow firewall.Flow, q *question) {
	limit, last := patience, qs.lastCandidate(q)
	switch {
	case (q.node != "" || q.isStray()) && qs.expectsAnswer(q):
		limit = slowAnswer
	case q.claim.Open:
		limit = repeatAfter
	case q.node != "", q.isStray(), last != "" && len(q.waiting) == 1:
		limit = doubtfulClaim
	}
	if len(q.waiting) > 0 && time.Since(q.began) < limit {
		return
	}
	delete(qs.open, flow)
	if q.isStray() && !qs.outdated(flow, q.claim) {
		qs.giveUp(q, len(qs.doubtful(q)) == 0)
		return
	}
	q.node = cmp.Or(q.node, last)
	to, verdict := q.destination()
	if verdict != model.Open {
		qs.giveUp(q, q.node == "" && len(qs.doubtful(q)) == 0 || q.node != "" && verdict != model.Untested)
		return
	}
	// After a reset, the entry could replace that of the client's next connection.
	if over := slices.ContainsFunc(q.packets, func(p firewall.Packet) bool { return p.Last && !p.Stray }); !over {
		qs.add(flow, q.port, to)
	}
	qs.found = append(qs.found, found{q, to, time.Now().Add(settleTime)})
	qs.Lookups.WithLabelValues("found").Inc()
}

// add has IPVS pass a flow on from now on.
func (qs *questions) add(flow firewall.Flow, port model.Port, to model.Destination) {
	c := ipvs.Connection{Service: ipvs.Key{Protocol: ipvs.ProtocolOf(flow.Protocol), Address: flow.Server}, Client: flow.Client, To: ipvs.Destination(to)}
	if qs.connections = append(qs.connections, c); port.Persistence > 0 {
		c.Client = netip.AddrPortFrom(c.Client.Addr(), 0)
		qs.connections = append(qs.connections, c)
	}
}

// destination returns one that leads to the node of the claim, and what is known of that way.
func (q *question) destination() (model.Destination, model.Verdict) {
	if q.node == "" {
		return model.Destination{}, model.Blocked
	}
	for i, b := range q.port.Backends {
		if d := q.port.Destinations[i]; b.Address.Addr() == q.claim.Backend && b.Node == q.node && d.Direct && (d.Weight > 0 || d.Kept) {
			return d, model.Open
		}
	}
	hops := q.port.Tiers.Hops
	i := slices.IndexFunc(hops, func(hop model.Hop) bool { return hop.Node == q.node })
	switch {
	case i >= 0 && hops[i].Via.Direct:
		return hops[i].Via, model.Open
	case i >= 0 && hops[i].Verdict != model.Open && hops[i].Verdict != model.Lagging:
		return hops[i].Via, hops[i].Verdict
	case slices.ContainsFunc(q.port.Backends, func(b model.Backend) bool { return b.Address.Addr() == q.claim.Backend && b.Node != q.node }):
		return model.Destination{}, model.Blocked // A former holder has sent it there by NAT.
	}
	// The node has no pod that takes new connections. With no port, this is none of the service's destinations.
	for _, peer := range q.peers {
		if far := (model.Node{Addresses: peer.Addresses}).AddressLike(q.claim.Backend); i < 0 && peer.Name == q.node && far.IsValid() && slices.ContainsFunc(hops, func(hop model.Hop) bool { return hop.Via.Tunnel }) {
			return model.Destination{Address: netip.AddrPortFrom(far, 0), Direct: true, Tunnel: true}, model.Open
		}
	}
	return model.Destination{Address: netip.AddrPortFrom(q.claim.Backend, 0), Direct: true}, model.Open
}

// giveUp ends a question whose packets go to no other node. Unless it is sure of that, it resets nothing.
func (qs *questions) giveUp(q *question, sure bool) {
	for _, p := range q.packets {
		switch {
		case p.Error, (p.Stray || p.Protocol == unix.IPPROTO_UDP) && (sure || q.port.Tiers == nil): // With UDP, it is a new flow.
			qs.verdicts.Accept(p)
		case sure:
			qs.verdicts.Reset(p)
		default:
			qs.verdicts.Drop(p)
		}
	}
	qs.Lookups.WithLabelValues(map[bool]string{true: "none", false: "unanswered"}[sure]).Inc()
}

func (qs *questions) flush() {
	for _, name := range slices.Sorted(maps.Keys(qs.outbox)) {
		for _, message := range encode(kindQuestions, qs.outbox[name]) {
			qs.Peers.Tell(name, message)
		}
	}
	if clear(qs.outbox); len(qs.connections) > 0 {
		_ = qs.backup.Add(qs.connections) // If that fails, the next packet asks again.
		qs.connections = nil
	}
}
