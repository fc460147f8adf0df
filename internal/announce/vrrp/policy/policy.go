// Package policy decides a node's part in the VRRP elections: which groups it runs, which
// VIPs may enter them, where it stands aside, and how long it keeps an address. It is
// pure: package vrrp gathers the Inputs, calls Step, and carries out the Actions.
package policy

import (
	"net/netip"
	"slices"
	"time"

	"github.com/lbctl/lbctl/internal/model"
	"github.com/lbctl/lbctl/internal/model/problem"
)

// Options are the Inputs that never change.
type Options struct {
	Node string
	// Settings has all but the Identity, which comes with the Announcement.
	Settings Settings
	// Interface is the link of VIPs that name none, or empty to choose.
	Interface     string
	HeartbeatPort uint16
	// Probe has the LAN asked about each VIP before its first claim.
	Probe bool
	// Succeeds means that peers may still run kube-keepalived-vip on the first VRID.
	Succeeds bool
	// Lookups is only passed on, in the heartbeat.
	Lookups bool
}

// Inputs is what a node knows at one moment.
type Inputs struct {
	Options
	model.Announcement
	// Serial counts the Announcements. It is 0 before the first.
	Serial uint64

	Links []model.Link
	// PeerStates are in order of name.
	PeerStates []model.PeerState
	Speakers   []Speaker
	// API means that the node is in touch with an API server.
	API               bool
	Drained, Stopping bool
	// Routing is only passed on, in the heartbeat.
	Routing model.Routing
	// Moves are those of a rebalance that this node runs.
	Moves []Move

	// Loaded is the last Config that keepalived has confirmed, or nil.
	Loaded *Config
	States map[GroupID]model.VRRPState
	// Probed are the Probes that have ended since the last Step, with their Answers.
	Probed []Probe

	// PingsDue means that a round of Pings may start. Pinged is then the last one, with its Answers.
	PingsDue bool
	Pinged   []Ping
	// Listened are the Listens that have ended since the last Step.
	Listened []Listen
	// Symptoms are those that others have found, and StalledAt is when the agent last came back from a stall.
	Symptoms  []model.Symptom
	StalledAt time.Time

	// watched are the PeerStates that are not Distant.
	watched []model.PeerState
}

// Speaker is another machine whose VRRP adverts have arrived lately.
type Speaker struct {
	Group  GroupID
	Source netip.Addr
	// Advertises is the first address in its adverts.
	Advertises netip.Addr
	Multicast  bool
	// Contends means that it is a master, or that one of its backups may yet take over.
	Contends bool
}

// State is a node's memory from one Step to the next. The zero value is a newcomer's.
// Step never changes what a State points to.
type State struct {
	config     *Config
	plannedAt  time.Time
	conflicts  conflicts
	arrival    arrival
	staleness  staleness
	demotion   demotion
	receptions receptions
	symptoms   symptoms
	penalty    penalty
	standbys   standbys
	takeovers  takeovers
	audit      audit
	// listeningSince is when the node began to listen for a predecessor.
	listeningSince time.Time
}

// Actions is what a node is to do. Carrying out the same Actions twice does no harm, but for Probes, Pings, Listens and Takeovers.
type Actions struct {
	// Config is what keepalived should load, or nil before there is an Announcement.
	// It is the same pointer until something has changed.
	Config *Config
	// Probes are to be started.
	Probes []Probe

	// The rest is zero until a Config has been loaded.

	// Pings and Listens are to be started.
	Pings   []Ping
	Listens []Listen
	// Watchdog is how long keepalived may go on without a sign of life from the agent.
	Watchdog time.Duration
	// Eligible says in which of the loaded groups the node takes part.
	Eligible map[GroupID]bool
	// Penalty lowers all its priorities.
	Penalty uint8
	// Heartbeat is for all peers, but for KnowsYou: that is true for those in Known.
	Heartbeat model.Heartbeat
	Known     []string
	// Reasons explain the Heartbeat's Demotion.
	Reasons []string
	// Settled means that the node is not a newcomer that still waits to hear its peers.
	Settled bool
	// Speaks means that the node is the one to say what all have noticed: the first by name that has the API server.
	Speaks bool
	// Takeovers are to be reported, once.
	Takeovers []Takeover
	// Problems come on top of the Config's.
	Problems []problem.Problem
}

// Step is to be called on each change of the Inputs, and at least every model.HeartbeatTick.
func Step(s State, in Inputs, now time.Time) (State, Actions) {
	if in.Serial == 0 {
		return s, Actions{}
	}
	in.Settings.Identity = in.Identity
	s = s.plan(&in, now)
	act := Actions{Config: s.config}
	s.conflicts, act.Probes = s.conflicts.start(in.Speakers, now)
	if in.Loaded == nil {
		return s, act
	}

	for i := range in.PeerStates {
		if !in.PeerStates[i].Distant {
			in.watched = append(in.watched, in.PeerStates[i])
		}
	}
	v := View{Self: describe(&in, s.config), Heard: Heartbeats(in.watched, false)}
	s.staleness = s.staleness.step(v, now)
	s.demotion, act.Reasons = s.demotion.step(&v, &in, s.config, s.staleness.since, now)
	s.receptions, act.Pings, act.Listens = s.receptions.step(&in, now)
	var (
		ailments []string
		unwell   []problem.Problem
	)
	s.symptoms, ailments, unwell = s.symptoms.step(&v, &in, s.receptions, now)
	act.Reasons, act.Watchdog = append(act.Reasons, ailments...), watchdog(v, in.Settings)
	s.arrival = s.arrival.step(&in, now)
	s.penalty, act.Penalty = s.penalty.step(v.Self, &in, s.arrival.joined, now)
	s.audit = s.audit.step(v, &in, s.config, now)
	s.takeovers, act.Takeovers = s.takeovers.step(v, &in, now)

	var waits bool
	s.listeningSince, waits, act.Problems = awaitPredecessor(s.listeningSince, &in, now)
	act.Problems = append(act.Problems, exclusions(&in, v)...)
	act.Eligible = eligibility(v, &in, s.config, s.staleness, s.receptions, s.arrival.joined && !waits && len(act.Problems) == 0)
	s.standbys = s.standbys.step(v, &in, s.config, now)
	for id, standby := range s.standbys {
		act.Eligible[id] = act.Eligible[id] && !standby.aside
	}

	for _, p := range in.PeerStates {
		if p.Fault != nil {
			act.Problems = append(act.Problems, problem.New(problem.BadHeartbeat, p.Name, "%v", p.Fault))
		}
		if i, found := slices.BinarySearchFunc(in.Loaded.peers, p.Name, Peer.compare); p.Met && found && in.Loaded.peers[i].is(p) {
			act.Known = append(act.Known, p.Name)
		}
	}
	act.Problems = slices.Concat(act.Problems, s.audit.problems, unwell)
	act.Heartbeat, act.Settled = v.Self, s.arrival.joined || in.Excluded != ""
	act.Speaks = s.arrival.joined && !slices.ContainsFunc(in.PeerStates, func(p model.PeerState) bool { return p.Heard && p.Last.API && p.Last.Node < in.Node })
	return s, act
}

// maxLinks and maxSubnets keep a heartbeat small on a node with very many links.
const maxLinks, maxSubnets = 16, 4

// describe returns this node's heartbeat, but for its demotion. It tells of the wanted
// Config's revision, so that peers hear of a removal before keepalived lets the VIP go.
func describe(in *Inputs, wanted *Config) model.Heartbeat {
	self := model.Heartbeat{Node: in.Node, Settings: in.Loaded.settingsText, API: in.API, Revision: wanted.revision, Listed: wanted.listed, Routing: in.Routing, Lookups: in.Lookups}
	for _, l := range in.Loaded.links {
		subnets := l.Subnets()
		link := model.LinkReport{Name: l.Name, Subnets: subnets[:min(len(subnets), maxSubnets)]}
		for _, g := range in.Loaded.Groups {
			if state, running := in.States[g.ID]; running && g.ID.Interface == l.Name {
				put(&link.Groups, g.ID.VRID, state)
				if wanted.traits[g.ID].avoided {
					put(&link.Avoids, g.ID.VRID, true)
				}
				if wanted.traits[g.ID].placement == model.Preferred {
					put(&link.Preferred, g.ID.VRID, true)
				}
				put(&link.Sizes, g.ID.VRID, min(len(g.Addresses), wanted.traits[g.ID].size))
			}
		}
		for _, move := range in.Moves {
			if move.Group.Interface == l.Name {
				put(&link.Moves, move.Group.VRID, move.To)
			}
		}
		if len(link.Groups) > 0 || len(subnets) > 0 && len(self.Links) < maxLinks {
			self.Links = append(self.Links, link)
		}
	}
	return self
}

// put makes a map on its first use.
func put[M ~map[K]V, K comparable, V any](m *M, key K, value V) {
	if *m == nil {
		*m = M{}
	}
	(*m)[key] = value
}

// since keeps track of when a condition began. The result is zero while it does not hold.
func since(began time.Time, holds bool, now time.Time) time.Time {
	switch {
	case !holds:
		return time.Time{}
	case began.IsZero():
		return now
	}
	return began
}

// lasted reports whether a condition that began then has held for d.
func lasted(began time.Time, d time.Duration, now time.Time) bool {
	return !began.IsZero() && now.Sub(began) >= d
}
