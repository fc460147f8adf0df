package lookup

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/lbctl/lbctl/internal/linux/firewall"
	"github.com/lbctl/lbctl/internal/model"
)

// A claim is a node's word that a connection ends on it. These functions say who may have one, and whose counts.

const (
	// goneAfter is how long a silent peer's connections are taken to live.
	goneAfter = 3 * time.Second
	// restartTime takes its place for one that has a backend, even a draining one, and is not known to fail pings.
	restartTime = 30 * time.Second
	// A peer that is stopping answers for a moment after it has handed over.
	lastWords = 600 * time.Millisecond
)

func hasBackend(port model.Port, node string) bool {
	return slices.ContainsFunc(port.Backends, func(b model.Backend) bool { return b.Node == node })
}

// awaits reports whether a question waits for a peer. One of the first release never answers, so a connection that it may have is not reset.
func (qs *questions) awaits(peer model.PeerState, q *question) bool {
	switch midStream := !mayBeNew(q.Flow); {
	case peer.Last.Lookups:
		return midStream || qs.mayHave(peer, q.port) || qs.missed(peer, q.port)
	case !peer.Met:
		return qs.mayHave(peer, q.port)
	default:
		return midStream && slices.ContainsFunc(q.port.Tiers.Hops, func(hop model.Hop) bool { return hop.Node == peer.Name && !hop.Closed() })
	}
}

// missed reports whether a peer with backends may only seem to be gone, since this node has lost all of its peers. It may have been cut off until now.
func (qs *questions) missed(peer model.PeerState, port model.Port) bool {
	return qs.wasAlone() && !qs.exchanges[peer.Name].mute() &&
		hasBackend(port, peer.Name)
}

func (qs *questions) wasAlone() bool { return time.Since(qs.aloneAt) < patience }

// readPeers returns the peers, and notes if none is up. The silence of a single one is more likely its own fault.
func (qs *questions) readPeers() []model.PeerState {
	peers := qs.Peers.Peers()
	if len(peers) > 1 && !slices.ContainsFunc(peers, func(peer model.PeerState) bool { return peer.Heard && !qs.Dead(peer.Addresses[0]) }) {
		qs.aloneAt = time.Now()
	}
	return peers
}

// silence is for how long a peer has not spoken though it should have. A distant one seldom needs to, unless it is asked.
func (qs *questions) silence(peer model.PeerState) time.Duration {
	silence, e := peer.Silence, qs.exchanges[peer.Name]
	if e.firstAsked.After(peer.HeardAt) {
		silence = max(silence, time.Since(e.firstAsked))
	}
	return min(silence, time.Since(e.answered))
}

// mayHave reports whether a peer may have one of a port's connections. Its kernel keeps them while its agent restarts.
func (qs *questions) mayHave(peer model.PeerState, port model.Port) bool {
	i := slices.IndexFunc(port.Tiers.Hops, func(hop model.Hop) bool { return hop.Node == peer.Name })
	if port.Key.Protocol == model.UDP { // Each new flow waits for the answers, and a flow ends with its backend.
		silence := qs.silence(peer)
		return i >= 0 && silence < goneAfter && (peer.Last.Demotion < model.Stopping || silence < lastWords) && (!qs.Dead(peer.Addresses[0]) || qs.wasAlone())
	}
	silence := min(time.Since(peer.HeardAt), time.Since(qs.startedAt))
	hasPods := hasBackend(port, peer.Name) || time.Now().Before(qs.drainsUntil[portOn{port.Key, peer.Name}])
	restarts := (silence < restartTime || peer.Heard) && !qs.Dead(peer.Addresses[0]) && hasPods
	return time.Since(peer.HeardAt) < goneAfter || restarts || qs.missed(peer, port) || i >= 0 && port.Tiers.Hops[i].Verdict == model.Open
}

type portOn struct {
	port model.PortKey
	node string
}

// noteBackends remembers the nodes that have some, for as long as those may drain.
func (qs *questions) noteBackends(ports []*model.Port) {
	now := time.Now()
	maps.DeleteFunc(qs.drainsUntil, func(_ portOn, until time.Time) bool { return until.Before(now) })
	for _, p := range ports {
		for _, hop := range p.Tiers.Hops {
			qs.drainsUntil[portOn{p.Key, hop.Node}] = now.Add(*cmp.Or(p.DrainTimeout, &qs.DrainTimeout))
		}
	}
}

// isGone reports whether a peer's node has died with its connections. It may have done so before this agent met it.
func (qs *questions) isGone(peer model.PeerState) bool {
	dead := qs.Dead(peer.Addresses[0])
	if peer.Met {
		delete(qs.pingedAt, peer.Name)
		return dead && time.Since(peer.HeardAt) > goneAfter
	}
	if !dead || qs.pingedAt[peer.Name].IsZero() {
		qs.pingedAt[peer.Name] = time.Now()
	}
	return time.Since(qs.pingedAt[peer.Name]) > goneAfter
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
		return slices.Contains(q.waiting, peer.Name) && peer.Last.Lookups && !qs.exchanges[peer.Name].mute() && peer.Heard && peer.Last.Demotion < model.Stopping && !qs.Dead(peer.Addresses[0]) &&
			hasBackend(q.port, peer.Name)
	})
}

// lastCandidate returns the one node that can still have a TCP connection, if its agent is silent and its kernel is not.
// The packets can go there unasked: that kernel serves a connection that it has, and resets none that it lacks.
// So can a client that no other node knows. It is that node's, or new.
func (qs *questions) lastCandidate(q *question) string {
	names := qs.doubtful(q)
	if len(names) != 1 || q.port.Key.Protocol != model.TCP {
		return ""
	}
	isOpen := slices.ContainsFunc(q.port.Tiers.Hops, func(hop model.Hop) bool {
		return hop.Node == names[0] && hop.Verdict == model.Open && hop.Via.Direct && (hop.Via.Weight > 0 || !q.isAboutClient())
	})
	if !isOpen || slices.ContainsFunc(q.peers, func(peer model.PeerState) bool { return peer.Name == names[0] && qs.Dead(peer.Addresses[0]) }) {
		return ""
	}
	return names[0]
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
