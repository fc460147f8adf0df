package vrrp

import (
	"net/netip"
	"slices"
	"time"

	"github.com/lbctl/lbctl/internal/announce/vrrp/policy"
	"github.com/lbctl/lbctl/internal/model"
)

// pings is the round that is under way. It belongs to the loop that calls policy.Step.
type pings struct {
	round  []policy.Ping
	sentAt time.Time
	// others has the further machines of each link that is getting bursts.
	others map[string][]netip.Addr
}

// collect ends the round, unless its answers have not had their time yet.
func (p *pings) collect(pinger Pinger) (round []policy.Ping, due bool) {
	if time.Since(p.sentAt) < model.HeartbeatTick*3/4 {
		return nil, false
	}
	if round, p.round = p.round, nil; len(round) > 0 {
		answers := pinger.Answers()
		for _, ping := range round {
			for addr := range ping.Answers {
				ping.Answers[addr] = answers[addr]
			}
		}
	}
	return round, true
}

func (p *pings) send(d Drivers, round []policy.Ping) {
	const mostOthers = 2
	if len(round) == 0 {
		return
	}
	last := p.others
	p.round, p.others = round, nil
	for i, ping := range round {
		if others, known := last[ping.Link]; ping.Count > 1 {
			if !known {
				others = d.Host.Neighbours(ping.Link, ping.Peers, mostOthers)
			}
			if p.others == nil {
				p.others = map[string][]netip.Addr{}
			}
			p.others[ping.Link] = others
		}
		round[i].Answers = map[netip.Addr]int{}
		for _, addr := range slices.Concat(ping.Peers, p.others[ping.Link]) {
			round[i].Answers[addr] = 0
			for range ping.Count {
				d.Pinger.Send(addr)
			}
		}
	}
	p.sentAt = time.Now()
}

func (a *Announcer) listen(l policy.Listen) {
	r, err := a.Host.Listen(l.Link, l.Peers)
	if err != nil { // The zero result keeps the node in the elections.
		a.Logger.Debug("cannot listen on a link", "link", l.Link, "error", err)
	}
	l.Asked, l.Dropped, l.Silent = r.Asked, r.Dropped, r.Silent
	a.update(func(in *policy.Inputs) { in.Listened = append(in.Listened, l) })
}

// LosesPackets reports whether this node's own link is at fault when others do not answer.
func (a *Announcer) LosesPackets() bool { return losesPackets(a.actions().Heartbeat) }

func losesPackets(h model.Heartbeat) bool {
	return slices.Contains(h.Symptoms, model.Deaf) || slices.Contains(h.Symptoms, model.Lossy)
}
