package bgp

import (
	"context"
	"errors"
	"maps"
	"net/netip"
	"reflect"
	"slices"
	"time"

	"github.com/lbctl/lbctl/internal/announce/bgp/bird"
	"github.com/lbctl/lbctl/internal/model"
	"github.com/lbctl/lbctl/internal/model/problem"
)

// pollEvery is the pace at which BIRD is asked for its sessions, and lookEvery that of the links, files and routes.
const pollEvery, lookEvery = 500 * time.Millisecond, 2 * time.Second

// loop is what belongs to the goroutine that drives BIRD.
type loop struct {
	// next is published after each step.
	next shown
	// These are what next was made from.
	seen     uint64
	standing standing
	peers    []bird.Peer
	faults   map[string]error

	lookedAt, polledAt, startedAt time.Time
	passwords                     map[string]string
	states                        map[string]bird.State
	// phaseSince has when each session entered its phase, and downSince when it was last up or new.
	phaseSince, downSince map[string]time.Time
	// reasons has the last that was found for each session that is down.
	reasons map[string]string
	// local has the VIPs with a local route, and when each was withdrawn for good.
	local map[netip.Addr]time.Time
	// forwarded means that the kernel has served VIPs since before BIRD's start.
	forwarded bool
	// failure is why BIRD lacks the config that it should have.
	failure error
}

func (a *Announcer) run(ctx context.Context) {
	for tick := (<-chan time.Time)(nil); ; {
		select {
		case <-ctx.Done():
			return
		case <-a.wake:
		case <-tick:
		}
		if tick = nil; a.step(time.Now()) {
			tick = time.After(model.HeartbeatTick)
		}
	}
}

// step reports whether there is anything to watch. Most nodes have no BGP, and need not wake.
func (a *Announcer) step(now time.Time) (busy bool) {
	a.mu.Lock()
	in, serial := a.in, a.serial
	a.mu.Unlock()
	if serial == 0 {
		return false
	}
	last, standing := a.next, standingOf(a.Nodes.Standing())
	changed, polls := serial != a.seen || !standing.equal(a.standing), now.Sub(a.polledAt) >= pollEvery
	a.seen, a.standing = serial, standing
	if polls {
		a.poll(now)
	}
	if now.Sub(a.lookedAt) >= lookEvery || !slices.Equal(in.Sessions, last.in.Sessions) {
		changed = a.look(in, now) || changed
	}
	if changed || polls && a.failure != nil {
		a.load(in, now)
	}
	dropped := a.dropLocalRoutes(now)
	a.report(now)

	a.mu.Lock()
	a.shown = a.next
	a.mu.Unlock()
	sameVIPs := !changed || maps.EqualFunc(last.verdicts, a.next.verdicts, func(_, _ verdict) bool { return true })
	if dropped || !sameVIPs || !slices.Equal(last.uplinks, a.next.uplinks) {
		a.OnChange()
	}
	return len(in.Sessions)+len(in.VIPs)+len(a.local) > 0
}

// look reads what gives no notice of a change, and reports whether BIRD or the kernel need a load.
func (a *Announcer) look(in model.Announcement, now time.Time) (changed bool) {
	if len(in.Sessions)+len(in.VIPs) == 0 {
		a.peers, a.faults = nil, nil
		return false
	}
	a.lookedAt = now
	links, err := a.Host.Links()
	if a.Problems.Report("bgp links", problem.ApplyFailed, "BGP", err); err != nil {
		return false
	}
	before := a.peers
	a.peers, a.faults = a.preparePeers(in, links)
	a.next.uplinks = uplinks(in, links, a.Host.LinkTo)
	return a.localRoutesDrifted() || !reflect.DeepEqual(before, a.peers)
}

// load decides on each VIP, and gives BIRD the routes.
func (a *Announcer) load(in model.Announcement, now time.Time) {
	failures := a.addLocalRoutes(in)
	verdicts, extra := make(map[netip.Addr]verdict, len(in.VIPs)), extraDemotion(in.VIPs)
	var announced []model.Candidate
	for _, vip := range in.VIPs {
		if failures[vip.Address] != nil {
			vip.Forwarding = model.Failed
		}
		if verdicts[vip.Address] = judge(vip, in, a.standing, extra); verdicts[vip.Address].withheld == "" {
			announced = append(announced, vip)
		}
	}
	a.next.in, a.next.verdicts, a.next.stopping = in, verdicts, a.standing.demotion >= model.Stopping
	// Other nodes take a session for a sign that this one has its VIPs, and so does a router that has kept the last agent's routes.
	if a.startedAt.IsZero() && (untried(in) || len(in.Sessions) == 0) {
		a.withdrawn(in, now)
		return
	} else if a.startedAt.IsZero() {
		a.startedAt = now
	}
	changed, err := a.Daemon.Apply(withRoutes(a.peers, announced, in.Advertisements), a.forwarded)
	if a.note(err); err == nil {
		a.forwarded = true
		a.withdrawn(in, now)
	}
	if changed {
		a.Metrics.BIRDLoads.Inc()
		a.Logger.Info("BIRD has a new config", "peers", len(a.peers), "announced", len(announced), "withheld", len(in.VIPs)-len(announced))
	}
}

func untried(in model.Announcement) bool {
	return slices.ContainsFunc(in.VIPs, func(vip model.Candidate) bool { return vip.Forwarding == model.Untried })
}

func (a *Announcer) poll(now time.Time) {
	states, err := a.Daemon.States()
	if err != nil {
		a.note(err)
	}
	since := map[string]time.Time{}
	for name, state := range states {
		last := a.states[name]
		if since[name] = a.phaseSince[name]; state.Phase != last.Phase || since[name].IsZero() {
			since[name] = now
		}
		if state.Established() != last.Established() {
			a.Logger.Info("BGP session changed", "peer", name, "up", state.Established())
		}
	}
	a.states, a.phaseSince, a.polledAt = states, since, now
}

func (a *Announcer) note(err error) {
	if a.failure = err; errors.Is(err, bird.ErrEnded) {
		a.Logger.Error("restarting BIRD", "cause", err)
		a.Metrics.BIRDCrashes.Inc()
	}
	a.Problems.Report("bird", problem.ApplyFailed, "BIRD", err)
}
