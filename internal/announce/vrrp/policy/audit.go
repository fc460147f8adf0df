package policy

import (
	"fmt"
	"slices"
	"time"

	"github.com/lbctl/lbctl/internal/model"
	"github.com/lbctl/lbctl/internal/model/problem"
	"github.com/lbctl/lbctl/internal/model/status"
)

const (
	auditEvery = time.Second
	// suspicionAfter outlasts a takeover, a restart, and the memory of a speaker.
	suspicionAfter = 7 * time.Second
)

// audit compares the heartbeats with the adverts. It only reports.
type audit struct {
	at time.Time
	// suspicions holds when each fault between the peers was first seen.
	suspicions map[problem.Problem]time.Time
	problems   []problem.Problem
}

func (a audit) step(v View, in *Inputs, wanted *Config, now time.Time) audit {
	if now.Sub(a.at) < auditEvery {
		return a
	}
	next := audit{at: now, problems: strangers(in, wanted)}
	for _, p := range slices.Concat(filtered(v, in, wanted), wrongHolders(v, in)) {
		if _, twice := next.suspicions[p]; !twice {
			if put(&next.suspicions, p, since(a.suspicions[p], true, now)); lasted(next.suspicions[p], suspicionAfter, now) {
				next.problems = append(next.problems, p)
			}
		}
	}
	return next
}

// strangers reports those who use our VRIDs.
func strangers(in *Inputs, wanted *Config) (problems []problem.Problem) {
	for _, s := range in.Speakers {
		i := slices.IndexFunc(wanted.layout.Groups, func(g Group) bool { return g.ID == s.Group && g.Anchor.Is4() == s.Source.Is4() })
		report := func(format string, args ...any) {
			problems = append(problems, problem.New(problem.VRIDClash, fmt.Sprintf("VRID %d on %s", s.Group.VRID, s.Group.Interface), format, args...))
		}
		switch {
		case i < 0 || in.isPredecessor(s):
		case wanted.layout.Groups[i].Anchor != s.Advertises:
			report("%s sends VRRP adverts for %s and is not of this installation; give one of the two another --vrid", s.Source, s.Advertises)
		case len(in.PeerStates) > 0 && s.Source.IsGlobalUnicast() && !in.hasPeer(s.Source):
			report("%s elects with this node but is not its peer; make it one, or give its installation another --cluster-id", s.Source)
		}
	}
	slices.SortFunc(problems, problem.Compare)
	return problems
}

// filtered reports the peers from which only one of the two kinds of packet arrives.
func filtered(v View, in *Inputs, wanted *Config) (found []problem.Problem) {
	elections := wanted.layout.Elections()
	for _, p := range in.watched {
		for _, g := range elections {
			if !p.Heard && p.Fault == nil && slices.ContainsFunc(in.Speakers, func(s Speaker) bool { return g.has(s) && peerOf(p).has(s.Source) }) {
				found = append(found, problem.New(problem.HeartbeatsMissing, p.Name, "its adverts arrive and its heartbeats do not, so drains cannot work; let UDP port %d through", in.HeartbeatPort))
			}
			link := v.link(g.ID)
			holds := p.Heard && p.Last.Settings == v.Self.Settings && p.Last.StateOf(link, g.ID.VRID) == model.Master
			if holds && (link.Groups[g.ID.VRID] == model.Master || !g.Advertised(in.Speakers)) {
				found = append(found, problem.New(problem.AdvertsMissing, p.Name,
					"it holds VIPs on %s, but VRRP does not pass between it and this node; let IP protocol 112 through, or use --unicast", g.ID.Interface))
			}
		}
	}
	return found
}

// wrongHolders reports the VIPs that have no holder, or more than one.
func wrongHolders(v View, in *Inputs) (found []problem.Problem) {
	for _, g := range in.Loaded.Groups {
		// A backup, or adverts, mean that there is a holder whose heartbeats we miss.
		holders, aside := v.Holders(g.ID), in.States[g.ID] == model.Fault
		if len(holders) > 1 || aside && len(holders) == 0 && !g.Advertised(in.Speakers) {
			for _, addr := range g.Addresses {
				found = append(found, status.HolderProblems(addr, holders)...)
			}
		}
	}
	for _, vip := range in.VIPs { // If its pool picks no node, only the others can say so.
		if vip.Placement != model.Barred {
			continue
		}
		if vrid := in.Settings.groupOf(vip); len(v.HoldersElsewhere(vrid)) == 0 && !slices.ContainsFunc(in.Speakers, func(s Speaker) bool { return s.Group.VRID == vrid }) {
			found = append(found, status.HolderProblems(vip.Address, nil)...)
		}
	}
	return found
}
