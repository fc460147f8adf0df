package health

import (
	"maps"
	"net/netip"

	"github.com/lbctl/lbctl/internal/model"
)

// The pace and the limits of path probes, in ticks and in probes.
const (
	// These put the ceiling at 200 routine probes a second, and 1,000 urgent ones.
	routinePerTick, urgentPerTick = 20, 100
	calmPace                      = 10
	doubtfulPace                  = 2
	// A path is blocked after this many misses in a row: if it is new, if the agent at
	// its end is plainly running, and if that agent may be restarting. Its kernel goes
	// on serving meanwhile, and a switch to NAT would only put connections at risk.
	missesWhenNew, missesWhenRunning, missesWhenRestarting = 10, 4, 30
	// A path that is not open counts as settling for so many ticks: long enough to try it and
	// a tunnel, or if paths of its family to that node have been open, for an agent to restart there.
	graceWhenNew, graceWhenProven = 50, 300
)

type path struct {
	model.PathProbe
	verdict model.Verdict
	misses  int
	// patient means that a restart would explain the misses, and do no harm.
	patient bool
	rest    int // ticks until the next probe
	// arrivals counts the asks since the last yes that are known to have arrived.
	arrivals int
	// lags is for how many more asks it counts that one has found other pods there.
	lags int
	// doubted means that its pods have changed, or that another port's path to the node has got another verdict.
	doubted bool
	// grace is for how many more ticks it is settling, if it is not open.
	grace int
}

func (p *path) settling() bool { return p.verdict != model.Open && p.grace > 0 }

// end is a node, as the VIPs of one family reach it.
type end struct {
	node netip.Addr
	ipv4 bool
}

func endOf(p model.Path) end { return end{p.Node, p.Port.Address.Addr().Is4()} }

// route is what the paths of all ports to one node have in common.
type route struct {
	node   netip.Addr
	tunnel bool
}

func (p *path) route() route { return route{p.Node, p.Tunnel} }

func (p *path) undecided() bool { return p.verdict == model.Untested || p.verdict == model.Interrupted }

func (p *path) urgent() bool {
	return p.doubted || p.undecided() || p.verdict == model.Open && p.misses > 0
}

// paths decides which paths to probe, and judges the results.
type paths struct {
	watched    map[model.Path]*path
	remembered map[model.Path]bool // open when the last agent stopped
	proven     map[end]bool        // by some path that has been open
	tunnelled  map[netip.Addr]bool // likewise, by a tunnel
	// resting has the ticks until a route is owed its next probe, and news its latest verdict since the last tick.
	resting map[route]int
	news    map[route]model.Verdict
}

func newPaths(open []model.Path) paths {
	ps := paths{map[model.Path]*path{}, map[model.Path]bool{}, map[end]bool{}, map[netip.Addr]bool{}, map[route]int{}, map[route]model.Verdict{}}
	for _, p := range open {
		ps.remembered[p] = true
		ps.prove(p)
	}
	return ps
}

func (ps paths) verdict(key model.Path) model.Verdict {
	if p := ps.watched[key]; p != nil {
		return p.verdict
	} else if ps.remembered[key] {
		return model.Open
	}
	return model.Untested
}

func (ps paths) prove(p model.Path) {
	if ps.proven[endOf(p)] = true; p.Tunnel {
		ps.tunnelled[p.Node] = true
	}
}

func (ps paths) grace(key model.Path) int {
	switch {
	case ps.proven[endOf(key)]:
		return graceWhenProven
	case key.Tunnel: // The direct path's covers it.
		return 0
	}
	return graceWhenNew
}

// replace watches the next paths in place of the old. If an earlier agent has tested them, one that is not remembered has failed.
func (ps paths) replace(old, next []model.PathProbe, tested bool) {
	kept := map[model.Path]bool{}
	for _, probe := range next {
		p := ps.watched[probe.Path]
		if p == nil {
			p = &path{PathProbe: probe, verdict: ps.verdict(probe.Path), patient: true}
			if !tested || p.verdict == model.Open {
				p.grace = ps.grace(probe.Path)
			}
			delete(ps.remembered, probe.Path)
		}
		// With no agent there, the second tier would go on using the old pods.
		if p.Pods != probe.Pods {
			p.patient, p.doubted = false, true
		}
		p.PathProbe, ps.watched[probe.Path], kept[probe.Path] = probe, p, true
	}
	for _, probe := range old {
		if !kept[probe.Path] {
			delete(ps.watched, probe.Path)
		}
	}
}

// pick returns the paths to probe in this tick. Each counts as missed until it is answered.
// A path waits until its VIP is applied: a probe gets its TTL from this node's rules, and would be refused without.
// However many paths there are, each route gets a probe a second, and what that finds has the route's other paths probed at once.
func (ps paths) pick(dead, applied func(netip.Addr) bool) (picked []path, changed bool) {
	news, room := maps.Clone(ps.news), map[bool]int{false: routinePerTick, true: urgentPerTick}
	clear(ps.news)
	for r := range ps.resting {
		if ps.resting[r]--; ps.resting[r] == 0 {
			delete(ps.resting, r)
		}
	}
	for _, p := range ps.watched { // in random order, which is fair when they are too many
		was := p.verdict
		if p.settling() {
			p.grace--
			changed = changed || p.grace == 0
		}
		if latest, changed := news[p.route()]; changed && latest != was {
			p.doubted = true
		}
		switch p.rest--; {
		case dead(p.Node): // It may come back with an empty kernel.
			p.verdict = map[bool]model.Verdict{false: model.Untested, true: model.Interrupted}[was.Carries()]
			p.misses, p.rest, p.arrivals, p.grace = 0, 0, 0, ps.grace(p.Path)
		case p.rest <= 0:
			if urgent := p.urgent() || ps.resting[p.route()] == 0; room[urgent] > 0 && applied(p.Port.Address.Addr()) {
				room[urgent], ps.resting[p.route()] = room[urgent]-1, calmPace
				p.probed()
				picked = append(picked, *p)
			}
		}
		changed = ps.note(p, was) || changed
	}
	return picked, changed
}

// note reports whether a path's verdict has changed.
func (ps paths) note(p *path, was model.Verdict) bool {
	if p.verdict != was {
		ps.news[p.route()] = p.verdict
	}
	return p.verdict != was
}

func (p *path) probed() {
	limit, pace := missesWhenNew, doubtfulPace
	switch {
	case p.verdict != model.Open && !p.undecided():
		pace = calmPace
	case p.verdict == model.Open && p.patient:
		limit, pace = missesWhenRestarting, calmPace
	case p.verdict == model.Open:
		limit, pace = missesWhenRunning, calmPace/2
	}
	// Pods do not change on a node that is cut off, so one of the two is only catching up.
	if catchingUp := p.verdict == model.Interrupted && p.lags > 0 && p.settling(); p.misses >= limit && !catchingUp {
		p.verdict = map[bool]model.Verdict{false: model.Blocked, true: model.OneWay}[p.arrivals > 1]
		if p.lags > 0 {
			p.verdict = model.Lagging
		}
	}
	p.misses, p.rest, p.doubted, p.lags = min(p.misses+1, limit), pace, false, max(0, p.lags-1)
}

// hear takes an answer, and reports whether a verdict changed.
func (ps paths) hear(m message) (changed bool) {
	p := ps.watched[m.path]
	if p == nil {
		return false
	}
	was := p.verdict
	if m.kind == differs {
		m.kind, p.lags = running, missesWhenRunning
	}
	switch {
	case m.kind == yes:
		p.verdict, p.misses, p.patient, p.arrivals, p.lags = model.Open, 0, true, 0, 0
		p.grace = graceWhenProven
		ps.prove(p.Path)
	case m.kind == arrived:
		p.arrivals++
	case m.kind == no && was == model.Open: // A new path gets time for its other end to catch up.
		p.verdict = model.Blocked
	case m.kind == running && p.patient && p.misses > 0:
		p.patient, p.misses = false, 1
	}
	return ps.note(p, was)
}
