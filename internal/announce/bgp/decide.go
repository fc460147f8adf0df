package bgp

import (
	"cmp"
	"fmt"
	"maps"
	"net/netip"
	"slices"

	"github.com/lbctl/lbctl/internal/announce/bgp/bird"
	"github.com/lbctl/lbctl/internal/model"
)

// This file decides which VIPs a node announces, and with what routes. It is pure.

// standing is how a node compares with the others.
type standing struct {
	// demotion is the node's own, and reasons explains it.
	demotion int
	reasons  string
	// others has those that are heard.
	others map[string]other
}

type other struct {
	demotion int
	routing  model.Routing
}

func (s standing) equal(t standing) bool {
	return s.demotion == t.demotion && s.reasons == t.reasons &&
		maps.EqualFunc(s.others, t.others, func(a, b other) bool { return a.demotion == b.demotion && a.routing.Equal(b.routing) })
}

func standingOf(self model.Heartbeat, reasons string, heard []model.Heartbeat) standing {
	s := standing{self.Demotion, reasons, map[string]other{}}
	for _, h := range heard {
		s.others[h.Node] = other{h.Demotion, h.Routing}
	}
	return s
}

// demotionIn returns what a node has on top of its own demotion for one VIP, and why.
func demotionIn(vip model.Candidate) (points int, why string) {
	switch {
	case vip.Impaired || vip.Forwarding == model.Failed:
		return model.Lacking, "HAProxy does not serve all its ports"
	case vip.Avoided:
		return model.Avoided, "the Node is excluded from load balancers, or has no network"
	}
	return 0, ""
}

// extraDemotion is the worst of those. Heartbeats have no room for each VIP's.
func extraDemotion(vips []model.Candidate) (worst int) {
	for _, vip := range vips {
		if points, _ := demotionIn(vip); vip.Placement != model.Barred {
			worst = max(worst, points)
		}
	}
	return worst
}

// verdict is a node's part in one VIP.
type verdict struct {
	// withheld is why it does not announce the VIP, or empty.
	withheld string
	// elsewhere means that another node could, and has a session.
	elsewhere bool
}

// judge withholds a VIP that the node cannot serve. One that it could serve it leaves only to a node
// that is better both as a whole and for that VIP. So two nodes never leave a VIP to each other.
func judge(vip model.Candidate, in model.Announcement, s standing, extra int) (v verdict) {
	points, why := demotionIn(vip)
	yields, advertisements := false, advertisementsOf(vip, in.Advertisements)
	for name, o := range s.others {
		heard := slices.ContainsFunc(advertisements, func(a model.Advertisement) bool { return o.routing.Reaches(a, vip.Address) })
		if heard && (vip.Nodes == nil || slices.Contains(vip.Nodes, name)) {
			v.elsewhere, yields = true, yields || o.demotion+o.routing.Demotion < s.demotion+extra && o.demotion < s.demotion+points
		}
	}
	switch {
	case in.Excluded != "":
		v.withheld = in.Excluded
	case vip.Placement == model.Barred:
		v.withheld = "it is not one of the pool's nodes, or only forwards"
	case vip.Forwarding == model.Untried:
		v.withheld = "it does not forward for the VIP yet"
	case vip.Forwarding == model.Failed:
		v.withheld = "it cannot forward for the VIP; see its problems"
	case vip.LocalEndpoints != model.LocalReady:
		v.withheld = "it has no ready pod, and the traffic policy is Local"
	case yields:
		v.withheld = cmp.Or(s.reasons, why)
	}
	return v
}

// advertisementsOf returns those that a VIP names. One that does not exist announces nothing, rather than tell all peers.
func advertisementsOf(vip model.Candidate, all []model.Advertisement) []model.Advertisement {
	if len(vip.Advertisements) == 0 {
		return []model.Advertisement{{}}
	}
	return slices.DeleteFunc(slices.Clone(all), func(a model.Advertisement) bool { return !slices.Contains(vip.Advertisements, a.Name) })
}

func hears(s model.Session, a model.Advertisement, addr netip.Addr) bool {
	return s.Carries(addr.Is4()) && (len(a.Peers) == 0 || slices.Contains(a.Peers, s.Name))
}

// routes returns those of one family for one peer, in order. Where two have one
// prefix, it gets the communities of both, and the higher of each number.
func routes(s model.Session, ipv4 bool, vips []model.Candidate, all []model.Advertisement) []bird.Route {
	byPrefix := map[netip.Prefix]bird.Route{}
	for _, vip := range vips {
		for _, a := range advertisementsOf(vip, all) {
			if vip.Address.Is4() != ipv4 || !hears(s, a, vip.Address) {
				continue
			}
			prefix := a.Prefix(vip.Address)
			r := byPrefix[prefix]
			for _, c := range a.Communities {
				if !slices.Contains(r.Communities, c) {
					r.Communities = append(r.Communities, c)
				}
			}
			if r.Prefix, r.MED = prefix, higher(r.MED, a.MED); s.Internal() {
				r.LocalPreference = higher(r.LocalPreference, a.LocalPreference)
			} else { // An iBGP peer would take its own ASN in the path for a loop.
				r.Prepend = max(r.Prepend, a.Prepend)
			}
			if a.Weighted {
				r.Weight = max(r.Weight, vip.Pods)
			}
			byPrefix[prefix] = r
		}
	}
	return slices.SortedFunc(maps.Values(byPrefix), func(a, b bird.Route) int { return a.Prefix.Compare(b.Prefix) })
}

func higher(a, b *uint32) *uint32 {
	if a == nil || b != nil && *b > *a {
		return b
	}
	return a
}

// withRoutes returns the config in which the peers hear of these VIPs.
func withRoutes(peers []bird.Peer, vips []model.Candidate, all []model.Advertisement) (c bird.Config) {
	for _, p := range peers {
		p.Channels = slices.Clone(p.Channels)
		for i, channel := range p.Channels {
			p.Channels[i].Routes = routes(p.Session, channel.IPv4, vips, all)
		}
		c.Peers = append(c.Peers, p)
	}
	return c
}

// unheard says why no peer has the route of a VIP that the node is willing to announce, or returns "".
func unheard(vip model.Candidate, in model.Announcement, states map[string]bird.State) (why string) {
	why = fmt.Sprintf("none of its peers is for the VIP's family and advertisements %v", vip.Advertisements)
	if len(in.Sessions) == 0 {
		return "it has no peer"
	}
	for _, s := range in.Sessions {
		if !slices.ContainsFunc(advertisementsOf(vip, in.Advertisements), func(a model.Advertisement) bool { return hears(s, a, vip.Address) }) {
			continue
		}
		if _, agreed := states[s.Name].Sent[vip.Address.Is4()]; agreed {
			return ""
		} else if why = "the session with " + s.Name + " is down"; states[s.Name].Established() {
			why = "the session with " + s.Name + " does not carry the VIP's family; activate that on the router, and give the node an address of it"
		}
	}
	return why
}
