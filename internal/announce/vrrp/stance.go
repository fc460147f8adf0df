package vrrp

import (
	"cmp"
	"context"
	"errors"
	"net/netip"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/lbctl/lbctl/internal/model"
	"github.com/lbctl/lbctl/internal/model/problem"
	"github.com/lbctl/lbctl/internal/peer"
	"github.com/lbctl/lbctl/internal/plan"
	"github.com/lbctl/lbctl/pkg/keepalived"
)

const (
	// In unicast mode a newcomer waits for its peers to send it adverts: briefly
	// for a silent one, and long for one that is plainly holding VIPs. In
	// multicast mode it waits only to hear their settings.
	unicastWait, unicastWaitForHolder = 5 * time.Second, time.Minute
	// cutOffAfter is how long a node must be alone in missing the API server.
	// It exceeds the spread with which nodes notice that the server has gone
	// or come back, so an outage that hits all of them moves nothing.
	cutOffAfter = 8 * time.Second
	// lackingAfter outlasts the spread with which nodes apply one change.
	lackingAfter = 5 * time.Second
	// slowAfter takes its place while the missing VIPs are merely on their way: a busy
	// node that gave up its groups for that would disturb all the other VIPs in them.
	slowAfter = 30 * time.Second
	// penaltyLingers outlasts the meeting of two masters after a partition.
	penaltyLingers = 3 * time.Second
	// These keep a heartbeat small on a node with very many links.
	maxLinks, maxSubnets = 16, 4
)

// stance is the stance loop's memory.
type stance struct {
	arrivedAt      time.Time // when the node was first free to join
	joined         bool
	listeningSince time.Time // to adverts
	aloneSince     time.Time // without the API server that a neighbour has
	behindSince    map[keepalived.ID]time.Time
	masterOf       int // how many groups
	promotedAt     time.Time
	penaltyEnds    time.Time
	lastPenalty    uint8
	peers          []plan.Peer
}

func (e *Elector) runStance(ctx context.Context) {
	ticker := time.NewTicker(peer.Tick)
	defer ticker.Stop()
	var s stance
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		case <-e.wake:
		}
		e.step(&s, time.Now())
	}
}

// step decides in which elections the node stands, and tells the neighbours.
func (e *Elector) step(s *stance, now time.Time) {
	e.mu.Lock()
	in, config, moves, wasUnfit := e.input, e.applied, e.moves, e.self.Demotion
	e.mu.Unlock()
	if in == nil || config.settings.Groups == 0 {
		return
	}
	peers := e.mesh.Peers()
	if planned := planPeers(peers); !reflect.DeepEqual(planned, s.peers) {
		s.peers = planned
		e.replan()
	}
	heard := heartbeats(peers, func(p model.PeerState) bool { return p.Heard })
	fresh := heartbeats(peers, func(p model.PeerState) bool { return p.Fresh })

	self := e.describe(config, moves)
	s.markLacks(now, self, heard, in, config)
	var reasons []string
	if self.Demotion, reasons = e.unfitness(s, now, in, self, heard); self.Demotion != wasUnfit {
		e.Logger.Info("fitness changed", "handicaps", strings.Join(reasons, ", "))
	}
	problems := exclusions(in, self, heard)
	s.join(now, in, config.settings, peers)
	holdsOff, why := e.holdsOff(s, now, in, config, peers)
	standing := s.joined && len(problems) == 0 && !holdsOff
	problems = append(problems, why...)

	penalty := s.penalty(now, self, peers, config.settings.Interval)
	if penalty != s.lastPenalty {
		s.lastPenalty = penalty
		e.Logger.Info("priorities changed", "outnumbered", penalty > 0)
	}
	err := e.daemon.SetPenalty(penalty)
	for _, instance := range config.instances {
		i := slices.IndexFunc(self.Links, func(l model.LinkReport) bool { return l.Name == instance.ID.Interface })
		yields := i >= 0 && plan.Yields(self, self.Links[i], instance.ID.VRID, fresh)
		err = errors.Join(err, e.daemon.SetEligible(instance.ID, standing && !yields && in.LocalEndpoints[instance.ID.VRID] != model.LocalNone))
	}
	if err != nil {
		problems = append(problems, problem.New(problem.ApplyFailed, "keepalived", "%v; check that --run-dir is writable and has room", err))
	}
	for _, p := range peers {
		if p.Fault != nil {
			problems = append(problems, problem.New(problem.BadHeartbeat, p.Name, "%v", p.Fault))
		}
	}
	e.Problems.Set("stance", problems...)

	e.mesh.Send(self, func(p model.PeerState) bool {
		i, found := slices.BinarySearchFunc(config.peers, p.Name, func(a plan.Peer, name string) int { return strings.Compare(a.Name, name) })
		return p.Met && found && reflect.DeepEqual(config.peers[i], planPeer(p))
	})
	e.mu.Lock()
	e.self, e.waiting = self, !s.joined && in.Excluded == ""
	e.mu.Unlock()
}

// describe returns this node's heartbeat, but for its fitness.
func (e *Elector) describe(config applied, moves []plan.Move) model.Heartbeat {
	self := model.Heartbeat{Node: e.Node, Settings: config.settings.String(), API: e.APIContact()}
	states := e.vrrpStates()
	for _, l := range config.links {
		subnets := l.Subnets()
		link := model.LinkReport{
			Name: l.Name, Subnets: subnets[:min(len(subnets), maxSubnets)],
			Groups: map[uint8]model.VRRPState{}, Sizes: map[uint8]int{}, Lacks: map[uint8]bool{}, Moves: map[uint8]string{},
		}
		for _, in := range config.instances {
			if state, running := states[in.ID]; running && in.ID.Interface == l.Name {
				link.Groups[in.ID.VRID], link.Sizes[in.ID.VRID] = state, len(in.Addresses)
			}
		}
		for _, move := range moves {
			if move.Group.Interface == l.Name {
				link.Moves[move.Group.VRID] = move.To
			}
		}
		if len(link.Groups) > 0 || len(subnets) > 0 && len(self.Links) < maxLinks {
			self.Links = append(self.Links, link)
		}
	}
	return self
}

func (e *Elector) unfitness(s *stance, now time.Time, in *model.Announcement, self model.Heartbeat, heard []model.Heartbeat) (sum int, reasons []string) {
	if self.API || !slices.ContainsFunc(heard, func(h model.Heartbeat) bool { return h.API }) {
		s.aloneSince = time.Time{}
	} else if s.aloneSince.IsZero() {
		s.aloneSince = now
	}
	for _, handicap := range []struct {
		has    bool
		weight int
		reason string
	}{
		{!s.aloneSince.IsZero() && now.Sub(s.aloneSince) >= cutOffAfter, model.CutOff, "cut off from the API server"},
		{e.drained.Load() || in.Cordoned, model.Drained, "drained or cordoned"},
		{e.stopping.Load(), model.Stopping, "stopping"},
	} {
		if handicap.has {
			sum, reasons = sum+handicap.weight, append(reasons, handicap.reason)
		}
	}
	return sum, reasons
}

// markLacks marks the elections in which the node has no ready pod, has a VIP whose
// HAProxy is down, or has been behind a neighbour for a while. The last counts only if it
// knows of a VIP that it does not have: otherwise it may just be the first to hear of a removal.
func (s *stance) markLacks(now time.Time, self model.Heartbeat, heard []model.Heartbeat, in *model.Announcement, config applied) {
	impaired := map[keepalived.ID]bool{}
	for _, instance := range config.instances {
		if len(in.Impaired) > 0 && slices.ContainsFunc(instance.Addresses, func(addr netip.Addr) bool { return in.Impaired[addr] }) {
			impaired[instance.ID] = true
		}
	}
	behindSince := map[keepalived.ID]time.Time{}
	for _, link := range self.Links {
		for vrid := range link.Groups {
			id := keepalived.ID{Interface: link.Name, VRID: vrid}
			if in.LocalEndpoints[vrid] == model.LocalTerminating || impaired[id] {
				link.Lacks[vrid] = true
			}
			if config.mayLag > 0 && plan.Behind(self, link, vrid, heard) {
				if behindSince[id] = cmp.Or(s.behindSince[id], now); now.Sub(behindSince[id]) >= config.mayLag {
					link.Lacks[vrid] = true
				}
			}
		}
	}
	s.behindSince = behindSince
}

// penalty lowers the priority of a node that seems cut off. Silence takes a while
// to prove that, but there is a quicker sign: neighbours answer at once when a node
// tells them that it has become a master. They may just be slow, so that sign counts
// for no longer than two masters need to hear each other's adverts.
func (s *stance) penalty(now time.Time, self model.Heartbeat, peers []model.PeerState, interval time.Duration) uint8 {
	masterOf := self.Count(model.Master)
	if masterOf > s.masterOf {
		s.promotedAt = now
	}
	s.masterOf = masterOf
	met := heartbeats(peers, func(p model.PeerState) bool { return p.Met })
	penalise := func(length time.Duration, present func(model.PeerState) bool) {
		if end := now.Add(length); s.joined && end.After(s.penaltyEnds) && plan.Outnumbered(len(peers), len(met), len(heartbeats(peers, present))) {
			s.penaltyEnds = end
		}
	}
	meeting := peer.Tick + 3*interval
	penalise(max(penaltyLingers, meeting), func(p model.PeerState) bool { return p.Heard })
	if now.Sub(s.promotedAt) >= peer.Tick {
		penalise(min(penaltyLingers, meeting), func(p model.PeerState) bool { return p.Heard && p.HeardAt.After(s.promotedAt) })
	}
	if now.Before(s.penaltyEnds) {
		return plan.Penalty
	}
	return 0
}

// exclusions returns what keeps the node out of all elections.
func exclusions(in *model.Announcement, self model.Heartbeat, heard []model.Heartbeat) []problem.Problem {
	if in.Excluded != "" {
		return []problem.Problem{problem.New(problem.NotSelected, self.Node, "%s", in.Excluded)}
	}
	if peer, blocked := plan.Blocker(self, heard); blocked {
		return []problem.Problem{problem.New(problem.SettingsDiffer, self.Node,
			"holding nothing while neighbours elect with %q and this node with %q; finish the rollout, or make the flags equal", peer.Settings, self.Settings)}
	}
	return nil
}

// join ends a newcomer's wait once every neighbour has spoken, or time is up.
func (s *stance) join(now time.Time, in *model.Announcement, settings plan.Settings, peers []model.PeerState) {
	if in.Excluded != "" {
		s.arrivedAt, s.joined = time.Time{}, false
		return
	}
	if s.arrivedAt.IsZero() {
		s.arrivedAt = now
	}
	s.joined = s.joined || !slices.ContainsFunc(peers, func(p model.PeerState) bool {
		var limit time.Duration
		switch {
		case !settings.Unicast && !p.Heard:
			limit = peer.HeardFor
		case !settings.Unicast || p.Heard && p.Last.KnowsYou:
		case p.Heard && p.Last.Count(model.Master) > 0:
			limit = unicastWaitForHolder
		default:
			limit = unicastWait
		}
		return now.Sub(s.arrivedAt) < limit
	})
}

func heartbeats(peers []model.PeerState, keep func(model.PeerState) bool) (list []model.Heartbeat) {
	for _, p := range peers {
		if keep(p) {
			list = append(list, p.Last)
		}
	}
	return list
}
