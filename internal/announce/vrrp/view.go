package vrrp

import (
	"maps"
	"net/netip"
	"slices"

	"github.com/lbctl/lbctl/internal/linux/lan"
	"github.com/lbctl/lbctl/internal/model"
	"github.com/lbctl/lbctl/internal/model/problem"
	"github.com/lbctl/lbctl/internal/plan"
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
	seats := map[netip.Addr]Seat{}
	e.eachSeat(func(seat Seat, vips []netip.Addr) {
		for _, addr := range vips {
			seats[addr] = seat
		}
	})
	return seats
}

func (e *Elector) eachSeat(do func(seat Seat, vips []netip.Addr)) {
	self, heard := e.view()
	speakers := e.adverts.Speakers()
	e.mu.Lock()
	instances := e.applied.instances
	e.mu.Unlock()
	for _, in := range instances {
		seat, link := Seat{in.ID, []string{}, advertised(speakers, in)}, self.LinkLike(model.LinkReport{Name: in.ID.Interface})
		for _, node := range append(heard, self) {
			if node.Settings == self.Settings && node.StateOf(link, in.ID.VRID) == model.Master {
				seat.Holders = append(seat.Holders, node.Node)
			}
		}
		slices.Sort(seat.Holders)
		do(seat, in.Addresses)
	}
}

func (e *Elector) view() (self model.Heartbeat, heard []model.Heartbeat) {
	heard = heartbeats(e.mesh.Peers(), func(p model.PeerState) bool { return p.Heard })
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.self, heard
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
	return !e.waiting && !slices.ContainsFunc(heard, func(h model.Heartbeat) bool { return h.API && h.Node < e.Node })
}

// Preview returns keepalived's config for these VIPs, were they all cleared.
func (e *Elector) Preview(vips []model.Candidate) (string, []problem.Problem, error) {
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
