package policy

import (
	"errors"
	"net/netip"
	"slices"
	"time"

	"github.com/lbctl/lbctl/internal/model"
	"github.com/lbctl/lbctl/internal/model/problem"
)

// Planning takes time in proportion to the VIPs, and heartbeats wait for it. So with
// many, a burst of changes is planned in batches.
const planPausePerHundredVIPs = 2 * time.Millisecond

// ErrPending is why a node is not ready while VIPs are on their way to keepalived.
var ErrPending = errors.New("keepalived does not have all VIPs yet")

// Config is what keepalived is to run, and what it was made from. No one changes it.
type Config struct {
	// Serial is that of the Announcement.
	Serial uint64
	// Groups have the VIPs that are cleared, and that the node can forward for.
	Groups []Group
	// Cleared has the link of each VIP that no other machine owns.
	Cleared map[netip.Addr]string
	// Unready is nil if Groups has all the VIPs that it can have.
	Unready error
	// Problems say why VIPs are left out.
	Problems []problem.Problem

	// layout has all VIPs, cleared or not.
	layout       Layout
	links        []model.Link
	peers        []Peer
	settingsText string
	traits       map[GroupID]traits
	revision     model.Revision
	listed       []uint8
	// mayLag is for how long a peer may have more VIPs before this node stands
	// aside. It is zero if the node has all those that it knows of.
	mayLag time.Duration
}

// traits are what a group takes from its VIPs.
type traits struct {
	size              int
	local             model.LocalEndpoints
	placement         model.Placement
	impaired, avoided bool
	// ownConfig means that a VIP comes from this node's file, of which peers know nothing.
	ownConfig bool
}

// Layout returns that of all VIPs, cleared or not.
func (c *Config) Layout() Layout { return c.layout }

// Links names those that have a group, or will have once their VIPs are cleared.
func (c *Config) Links() (names []string) {
	for _, g := range c.layout.Groups {
		names = append(names, g.ID.Interface)
	}
	return slices.Compact(names)
}

// plan makes a new Config if anything that it depends on has changed.
func (s State) plan(in *Inputs, now time.Time) State {
	last := s.config
	if last == nil {
		last = &Config{}
	}
	changed := in.Serial != last.Serial || !slices.EqualFunc(in.Links, last.links, model.Link.Equal) || !slices.EqualFunc(last.peers, in.PeerStates, Peer.is)
	due := now.Sub(s.plannedAt) >= time.Duration(len(in.VIPs)/100)*planPausePerHundredVIPs
	if len(in.Probed) == 0 && (!changed || !due) {
		return s
	}

	c := &Config{Serial: in.Serial, layout: last.layout, links: in.Links, peers: peersOf(in.PeerStates), settingsText: in.Settings.String(), revision: in.Revision, listed: last.listed}
	if changed {
		c.layout, c.listed = in.lay(in.VIPs, c.peers, last.layout), listed(in)
	}
	cleared, decided := c.layout.Groups, true
	if c.Problems = c.layout.Problems; in.Probe {
		var waiting []problem.Problem
		s.conflicts, cleared, waiting, decided = s.conflicts.judge(in, s.receptions, now).filter(cleared, in.Links)
		c.Problems = slices.Concat(c.Problems, waiting)
	}
	c.fill(cleared, decided, in.Announcement)
	s.config, s.plannedAt = c, now
	return s
}

func (in *Inputs) lay(vips []model.Candidate, peers []Peer, last Layout) Layout {
	link := in.Interface
	if in.Succeeds && link == "" {
		link = predecessorsLink(in.Links, in.NodeAddresses)
	}
	return Lay(LayoutInputs{Settings: in.Settings, Node: in.Node, NodeAddresses: in.NodeAddresses, Links: in.Links, Interface: link, Peers: peers, VIPs: vips}, last)
}

// Preview lays out other VIPs than those of the Announcement.
func Preview(in Inputs, vips []model.Candidate) Layout {
	in.Settings.Identity = in.Identity
	return in.lay(vips, peersOf(in.PeerStates), Layout{})
}

// listed returns the VRIDs of all that the config lists, or nil if the node cannot be sure.
func listed(in *Inputs) []uint8 {
	if !in.Whole || in.Revision.IsZero() {
		return nil
	}
	vrids := []uint8{}
	for _, vip := range slices.Concat(in.VIPs, in.Withheld) {
		if vrid := in.Settings.groupOf(vip); !slices.Contains(vrids, vrid) {
			vrids = append(vrids, vrid)
		}
	}
	slices.Sort(vrids)
	return vrids
}

// fill keeps the cleared VIPs that the node can forward for. decided means that no VIP waits for a first verdict.
func (c *Config) fill(cleared []Group, decided bool, a model.Announcement) {
	vips := make(map[netip.Addr]model.Candidate, len(a.VIPs))
	local, wanted := map[uint8]model.LocalEndpoints{}, 0
	for _, vip := range a.VIPs {
		vips[vip.Address], local[vip.VRID] = vip, max(local[vip.VRID], vip.LocalEndpoints)
		wanted += count(vip.Placement != model.Barred)
	}
	c.Cleared, c.traits = map[netip.Addr]string{}, map[GroupID]traits{}
	loaded, pending := 0, !decided
	broken := slices.ContainsFunc(c.Problems, func(p problem.Problem) bool { return p.Code == problem.ProbeFailed })
	for _, g := range cleared {
		t, all := traits{local: local[g.ID.VRID], placement: vips[g.Addresses[0]].Placement}, g.Addresses
		g.Addresses = nil
		for _, addr := range all {
			c.Cleared[addr] = g.ID.Interface
			switch vip := vips[addr]; vip.Forwarding {
			case model.Untried:
				pending = true
			case model.Failed:
				broken = true
			case model.Forwards:
				g.Addresses, t.impaired, t.ownConfig = append(g.Addresses, addr), t.impaired || vip.Impaired, t.ownConfig || !vip.InCluster
				t.avoided = t.avoided || vip.Avoided
			}
		}
		if t.size = len(g.Addresses); t.size > 0 && t.placement != model.Barred {
			c.Groups, c.traits[g.ID], loaded = append(c.Groups, g), t, loaded+t.size
		}
	}

	stuck := slices.ContainsFunc(c.Problems, func(p problem.Problem) bool {
		addr, _ := netip.ParseAddr(p.Subject)
		return c.Cleared[addr] == ""
	})
	if missing := loaded < wanted; a.Vague || len(a.Withheld) > 0 || missing && (broken || stuck) {
		c.mayLag = lackingAfter
	} else if missing {
		c.mayLag = slowAfter
	}
	if pending {
		c.Unready = ErrPending
	} else if broken && loaded == 0 { // a rollout of this must not go on
		c.Unready = errors.New("this node can hold none of its VIPs; see its log")
	}
}
