package policy

import (
	"math/bits"
	"net/netip"
	"slices"
	"time"

	"github.com/lbctl/lbctl/internal/model"
)

const (
	// A fault of this node shows on the way to any peer, so a few stand for all.
	pingedPeers = 2
	// After a miss, each round is a burst. An outage loses all of one or none, and a lossy link some.
	burst, burstsFor = 5, time.Second
	// A machine's way is lossy if so many of its last eight rounds lost some.
	lossyRounds = 3
	// After so many rounds with no answer the node listens, and after so many Listens with none it is deaf.
	silentRounds, deafListens = 3, 2
	// listenPause is the rest of a node that has lost its peers, but not its hearing.
	listenPause = 2 * time.Second
)

// Ping is a round of pings on one link.
type Ping struct {
	Link  string
	Peers []netip.Addr
	// Count is how many each gets. If that is more than one, a few other machines on the link get them too.
	Count int
	// The caller fills this in, for each machine that it has sent to.
	Answers map[netip.Addr]int
}

// Listen asks whether a link receives anything; see lan.Listen.
type Listen struct {
	Link  string
	Peers []netip.Addr
	// The caller fills these in.
	Asked           int
	Dropped, Silent bool
}

// reception is how well one link receives.
type reception struct {
	machines   map[netip.Addr]rounds
	burstUntil time.Time
	// silent counts the last rounds in a row that no peer has answered, and deaf the Listens.
	silent, deaf int
	listening    bool
	notBefore    time.Time
}

// rounds has a bit for each of a machine's last rounds.
type rounds struct {
	some, missed uint8 // pings were answered, and were not
	// answered means ever. A machine that never did may just filter pings.
	answered, peer bool
}

// receptions has one for each link that has a group and is up.
type receptions map[string]reception

func (rs receptions) step(in *Inputs, now time.Time) (next receptions, pings []Ping, listens []Listen) {
	if !in.PingsDue && len(in.Listened) == 0 {
		return rs, nil, nil
	}
	for _, link := range in.Loaded.links {
		if !link.Up || !slices.ContainsFunc(in.Loaded.Groups, func(g Group) bool { return g.ID.Interface == link.Name }) {
			continue
		}
		r := rs[link.Name]
		peers, heard := pingTargets(in, link)
		for _, p := range in.Pinged {
			if p.Link == link.Name {
				r = r.afterPing(p, heard, now)
			}
		}
		for _, l := range in.Listened {
			if l.Link == link.Name {
				r = r.afterListen(l, now)
			}
		}
		// Heartbeats that arrive on the link settle the matter.
		if len(peers) == 0 || r.silent < silentRounds || slices.ContainsFunc(in.NodeAddresses, link.Has) && slices.ContainsFunc(in.PeerStates, func(p model.PeerState) bool { return now.Sub(p.HeardAt) < silentRounds*model.HeartbeatTick }) {
			r.deaf = 0
		} else if !r.listening && !now.Before(r.notBefore) {
			r.listening, listens = true, append(listens, Listen{Link: link.Name, Peers: peers})
		}
		if in.PingsDue && len(peers) > 0 {
			pings = append(pings, Ping{Link: link.Name, Peers: peers, Count: 1 + (burst-1)*count(now.Before(r.burstUntil))})
		}
		put((*map[string]reception)(&next), link.Name, r)
	}
	return next, pings, listens
}

// pingTargets returns the addresses on a link of the peers that follow this node by name.
// Unless no peer is heard, their link is up: it carries their heartbeats, or they are in an election there.
func pingTargets(in *Inputs, link model.Link) (targets []netip.Addr, heard bool) {
	main, subnets := slices.ContainsFunc(in.NodeAddresses, link.Has), link.Subnets()
	ipv4 := sourceAddress(nil, subnets, true).IsValid() || len(subnets) == 0
	first, _ := slices.BinarySearchFunc(in.Loaded.peers, in.Node, Peer.compare)
	heard = slices.ContainsFunc(in.PeerStates, func(p model.PeerState) bool { return p.Heard })
	for i := 0; i < len(in.PeerStates) && len(targets) < pingedPeers; i++ {
		p := in.PeerStates[(first+i)%len(in.PeerStates)]
		if p.Heard && (main || p.Last.LinkLike(model.LinkReport{Name: link.Name, Subnets: subnets}).Active()) || p.Met && !heard && p.Last.Demotion < model.Stopping {
			if addr := peerOf(p).addressOn(link, main, ipv4); addr.IsValid() {
				targets = append(targets, addr)
			}
		}
	}
	return targets, heard
}

func (r reception) afterPing(p Ping, heard bool, now time.Time) reception {
	last, missed, answered := r.machines, false, false
	r.machines = make(map[netip.Addr]rounds, len(p.Answers))
	for addr, answers := range p.Answers {
		was := last[addr]
		r.machines[addr] = rounds{was.some<<1 | uint8(count(answers > 0)), was.missed<<1 | uint8(count(answers < p.Count)), was.answered || answers > 0, slices.Contains(p.Peers, addr)}
		if r.machines[addr].peer {
			missed, answered = missed || was.answered && answers < p.Count, answered || answers > 0
		}
	}
	if missed && heard {
		r.burstUntil = now.Add(burstsFor)
	}
	if answered {
		r.silent = 0
	} else if missed || r.silent > 0 {
		r.silent++
	}
	return r
}

func (r reception) afterListen(l Listen, now time.Time) reception {
	// With one machine to ask, its death is the likelier cause of a silence.
	if r.listening = false; l.Dropped || l.Silent && l.Asked > 1 {
		r.deaf++
	} else {
		r.deaf, r.notBefore = 0, now.Add(listenPause)
	}
	return r
}

func (r reception) isDeaf() bool { return r.deaf >= deafListens }

// losesIn reports whether the ways to two machines, and to most, have each lost something in so many rounds.
// With fewer machines, the fault could be theirs. One must be a peer, since routers limit their answers.
func (r reception) losesIn(rounds int) bool {
	lossy, answering, toAPeer := 0, 0, false
	for _, m := range r.machines {
		lost := m.missed
		if rounds > 1 { // The first sign may be a single ping. Later ones are bursts, and must tell loss from an outage.
			lost &= m.some
		}
		if answering += count(m.some != 0); m.some != 0 && bits.OnesCount8(lost) >= rounds {
			lossy, toAPeer = lossy+1, toAPeer || m.peer
		}
	}
	return toAPeer && lossy >= 2 && 2*lossy > answering
}

func (r reception) mayBeLossy() bool { return r.losesIn(1) }
func (r reception) isLossy() bool    { return r.losesIn(lossyRounds) }

func (rs receptions) any(has func(reception) bool) bool {
	for _, r := range rs {
		if has(r) {
			return true
		}
	}
	return false
}
