package election

import (
	"maps"
	"net/netip"
	"slices"
	"time"

	"github.com/lbctl/lbctl/internal/lan"
	"github.com/lbctl/lbctl/internal/neighbours"
	"github.com/lbctl/lbctl/internal/plan"
	"github.com/lbctl/lbctl/internal/problem"
	"github.com/lbctl/lbctl/internal/status"
	"github.com/lbctl/lbctl/pkg/keepalived"
)

// Seat is where a VIP is elected, and who holds it by the heartbeats' account.
type Seat struct {
	ID      keepalived.ID
	Holders []string
	// Advertised means that another node's adverts arrive.
	Advertised bool
}

// Seats returns that of each VIP that this node has in keepalived.
func (e *Elector) Seats() map[netip.Addr]Seat {
	self, heard := e.view()
	speakers := e.adverts.Speakers()
	e.mu.Lock()
	defer e.mu.Unlock()
	seats := map[netip.Addr]Seat{}
	for _, in := range e.applied.instances {
		seat, link := Seat{in.ID, []string{}, advertised(speakers, in)}, self.LinkLike(neighbours.Link{Name: in.ID.Interface})
		for _, node := range append(heard, self) {
			if node.Settings == self.Settings && node.StateOf(link, in.ID.VRID) == keepalived.Master {
				seat.Holders = append(seat.Holders, node.Node)
			}
		}
		slices.Sort(seat.Holders)
		for _, addr := range in.Addresses {
			seats[addr] = seat
		}
	}
	return seats
}

func advertised(speakers []lan.Speaker, in keepalived.Instance) bool {
	return slices.ContainsFunc(speakers, func(s lan.Speaker) bool { return speaksIn(s, in) })
}

func speaksIn(s lan.Speaker, in keepalived.Instance) bool {
	return s.Link == in.ID.Interface && s.VRID == in.ID.VRID && s.Advertises == in.Anchor
}

// InTouch reports whether some neighbour's heartbeats arrive, with no sign that any adverts do not.
func (e *Elector) InTouch() bool {
	_, heard := e.view()
	return len(heard) > 0 && !slices.ContainsFunc(e.Problems.List(), func(p problem.Problem) bool { return p.Code == problem.AdvertsMissing })
}

// Links names those with elections.
func (e *Elector) Links() []string {
	e.mu.Lock()
	defer e.mu.Unlock()
	return slices.Compact(slices.Sorted(maps.Values(e.applied.cleared)))
}

// Drained reports whether the node has been drained or cordoned.
func (e *Elector) Drained() bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.drained.Load() || e.input != nil && e.input.Cordoned
}

// Speaks reports whether this node is the one to say what all have noticed: the first by name that has the API server.
func (e *Elector) Speaks() bool {
	_, heard := e.view()
	e.mu.Lock()
	defer e.mu.Unlock()
	return !e.waiting && !slices.ContainsFunc(heard, func(h neighbours.Heartbeat) bool { return h.API && h.Node < e.Node })
}

// Preview returns keepalived's config for these VIPs, were they all cleared.
func (e *Elector) Preview(vips []plan.Candidate) (string, []problem.Problem, error) {
	e.mu.Lock()
	in, config := e.input, e.applied
	e.mu.Unlock()
	if in == nil || config.settings.Groups == 0 {
		return "", nil, errPending
	}
	election := plan.Elect(plan.ElectionInputs{
		Settings: config.settings, Node: e.Node, NodeAddresses: in.NodeAddresses, Links: config.links, Peers: config.peers,
		VIPs: e.withDefaultLink(vips, config.links, in.NodeAddresses),
	}, plan.Election{})
	text, err := keepalived.Render(KeepalivedDir(e.RunDir), election.Instances)
	return string(text), election.Problems, err
}

// suspicionAfter outlasts a takeover, a restart, and the memory of a speaker.
const suspicionAfter = 7 * time.Second

// suspicions holds when each fault between the neighbours was first seen.
type suspicions map[problem.Problem]time.Time

// audit compares the heartbeats with the adverts, and reports what has been amiss for a while.
func (e *Elector) audit(in *Input) (problems []problem.Problem) {
	self, _ := e.view()
	speakers := e.adverts.Speakers()
	var found []problem.Problem
	for _, p := range e.mesh.Peers() {
		peer := planPeer(p)
		if !p.Heard && p.Fault == nil && slices.ContainsFunc(speakers, func(s lan.Speaker) bool {
			return peer.Has(s.Source) && slices.ContainsFunc(e.last.Instances, func(in keepalived.Instance) bool { return speaksIn(s, in) })
		}) {
			found = append(found, problem.New(problem.HeartbeatsMissing, p.Name, "its adverts arrive and its heartbeats do not, so drains cannot work; let UDP port %d through", e.HeartbeatPort))
		}
		for _, instance := range e.last.Instances {
			id := instance.ID
			holds := p.Heard && p.Last.Settings == self.Settings && p.Last.StateOf(self.LinkLike(neighbours.Link{Name: id.Interface}), id.VRID) == keepalived.Master
			if holds && (self.StateOf(neighbours.Link{Name: id.Interface}, id.VRID) == keepalived.Master ||
				!advertised(speakers, instance)) {
				found = append(found, problem.New(problem.AdvertsMissing, p.Name,
					"it holds VIPs on %s, but VRRP does not pass between it and this node; let IP protocol 112 through, or use --unicast", id.Interface))
			}
		}
	}
	seats := e.Seats()
	for _, vip := range in.VIPs {
		// A backup, or adverts, mean that there is a holder whose heartbeats we miss.
		if seat, stands := seats[vip.Address]; stands && (len(seat.Holders) > 1 || self.StateOf(neighbours.Link{Name: seat.ID.Interface}, seat.ID.VRID) == keepalived.Fault) {
			if len(seat.Holders) > 0 || !seat.Advertised {
				found = append(found, status.HolderProblems(vip.Address, seat.Holders)...)
			}
		}
	}
	next := suspicions{}
	for _, p := range found {
		if _, twice := next[p]; twice {
			continue
		}
		if next[p] = e.suspicions[p]; next[p].IsZero() {
			next[p] = time.Now()
		}
		if time.Since(next[p]) >= suspicionAfter {
			problems = append(problems, p)
		}
	}
	e.suspicions = next
	return problems
}
