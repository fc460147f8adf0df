package policy

import (
	"slices"
	"time"

	"github.com/lbctl/lbctl/internal/model"
	"github.com/lbctl/lbctl/internal/model/problem"
)

const (
	// missedAfter is a silence in which a heartbeat is overdue.
	missedAfter = 700 * time.Millisecond
	// confirmAfter outlasts the spread with which nodes notice a fault that they share, or the death of a peer.
	confirmAfter = 700 * time.Millisecond
	// wellAfter is how long a node stays away after its last symptom.
	wellAfter = 20 * time.Second
	// examinedAfter is how long a newcomer needs to notice its own symptoms.
	examinedAfter = 3 * time.Second
	// maxMisses keeps a heartbeat small.
	maxMisses = 8

	// StallAfter is how long keepalived goes on without its agent while a peer could take over.
	StallAfter = 1600 * time.Millisecond
)

// symptoms demotes a node that cannot serve, if it hears a peer that has not had the same trouble.
// So a fault that all nodes share moves nothing, neither when it comes nor when it goes.
type symptoms struct {
	bornAt, startedAt, steppedAt, pausedAt time.Time
	each                                   [len(model.Symptoms)]symptom
}

type symptom struct {
	// since is when it began, and aloneSince when a peer was first seen to be free of it. Both are zero while it is absent.
	since, aloneSince time.Time
	// until is how long the node tells of it.
	until              time.Time
	confirmed, demotes bool
}

// step puts the symptoms and their demotion into v.Self.
func (s symptoms) step(v *View, in *Inputs, links receptions, now time.Time) (_ symptoms, reasons []string, problems []problem.Problem) {
	self := &v.Self
	// Heartbeats that have waited out a pause of this node only seem to be new.
	if now.Sub(s.steppedAt) > 3*model.HeartbeatTick {
		s.pausedAt = now
	}
	// A newcomer misses no one yet. Each peer that it met would change its heartbeat, and have that sent to all.
	if s.bornAt = since(s.bornAt, true, now); lasted(s.bornAt, missedAfter, now) {
		self.Misses, self.Hears = misses(*v, in, now)
	}
	if !lasted(s.pausedAt, 2*missedAfter, now) {
		self.Hears = nil
	}
	s.steppedAt = now
	if s.startedAt = since(s.startedAt, len(in.Loaded.Groups) > 0, now); lasted(s.startedAt, examinedAfter, now) {
		self.Symptoms = []model.Symptom{}
	}
	for i, name := range model.Symptoms {
		present := shows(name, *v, in, links, now)
		alone := present && slices.ContainsFunc(Heartbeats(in.watched, true), func(h model.Heartbeat) bool {
			return h.Settings == self.Settings && h.Symptoms != nil && !slices.Contains(h.Symptoms, name)
		})
		// Loss takes long to be sure of. The peers hear of it sooner, in case they have it too.
		one := s.each[i].step(present, name != model.Lossy || links.any(reception.isLossy), alone, now)
		if name == model.Deaf && present { // It cannot know of its peers, and has left already.
			one.confirmed, one.demotes = true, true
		}
		if !present && self.Count(model.Master) > 0 && self.Count(model.Fault) == 0 { // No peer was any better, so to leave now would only be one more move.
			one.demotes = false
		}
		if s.each[i] = one; now.Before(one.until) {
			self.Symptoms = append(self.Symptoms, name)
		}
		if one.demotes {
			self.Unhealthy, reasons = append(self.Unhealthy, name), append(reasons, string(name))
		}
		if one.demotes || one.confirmed && present {
			problems = append(problems, unhealthy(in.Node, name))
		}
	}
	if len(self.Unhealthy) > 0 {
		self.Demotion += model.Unhealthy
	}
	for _, peer := range v.Heard { // A deaf node cannot be asked.
		for _, name := range peer.Unhealthy {
			problems = append(problems, unhealthy(peer.Node, name))
		}
	}
	return s, reasons, problems
}

func unhealthy(node string, symptom model.Symptom) problem.Problem {
	return problem.New(problem.NodeUnhealthy, node, "it leaves the VIPs to any healthier peer until it has been well for %s: %s", wellAfter, symptom.Explain())
}

func (s symptom) step(present, sure, alone bool, now time.Time) symptom {
	if !present && !now.Before(s.until) {
		return symptom{}
	}
	s.since, s.aloneSince = since(s.since, present, now), since(s.aloneSince, alone, now)
	if sure {
		s.confirmed, s.demotes = s.confirmed || lasted(s.since, confirmAfter, now), s.demotes || lasted(s.aloneSince, confirmAfter, now)
	}
	if present && sure && s.confirmed {
		s.until = now.Add(wellAfter)
	} else if present && s.until.Before(now.Add(confirmAfter)) {
		s.until = now.Add(confirmAfter)
	}
	return s
}

func shows(name model.Symptom, v View, in *Inputs, links receptions, now time.Time) bool {
	switch name {
	case model.Deaf:
		return links.any(reception.isDeaf)
	case model.Lossy:
		return links.any(reception.mayBeLossy)
	case model.Stalled:
		return now.Sub(in.StalledAt) < 2*confirmAfter
	case model.PeerLost:
		return slices.ContainsFunc(in.watched, func(third model.PeerState) bool {
			return now.Sub(third.HeardAt) < missedAfter && slices.ContainsFunc(third.Last.Hears, func(peer string) bool { return slices.Contains(v.Self.Misses, peer) })
		})
	}
	return slices.Contains(in.Symptoms, name)
}

// misses returns the peers that this node does not hear, and those that it does and others do not.
func misses(v View, in *Inputs, now time.Time) (missed, heard []string) {
	var strangers []string
	missedByOthers := map[string]bool{}
	for _, h := range v.Heard {
		for _, name := range h.Misses {
			missedByOthers[name] = true
		}
	}
	for _, p := range in.watched {
		switch silent := p.Silence >= missedAfter; {
		case silent && p.Met:
			missed = append(missed, p.Name)
		case silent:
			strangers = append(strangers, p.Name)
		case now.Sub(p.HeardAt) < missedAfter && p.Last.Demotion < model.Stopping && missedByOthers[p.Name]:
			heard = append(heard, p.Name)
		}
	}
	missed = append(missed, strangers...)
	return missed[:min(len(missed), maxMisses)], heard[:min(len(heard), maxMisses)]
}
