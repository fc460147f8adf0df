package vrrp

import (
	"net/netip"
	"slices"
	"time"

	"github.com/lbctl/lbctl/internal/linux/lan"
	"github.com/lbctl/lbctl/internal/model"
	"github.com/lbctl/lbctl/internal/model/problem"
	"github.com/lbctl/lbctl/internal/plan"
)

// kube-keepalived-vip and lbctl discard each other's adverts, so they cannot elect
// together. lbctl stays out for as long as the old tool holds the VIPs or may take them.
const (
	// oldTakeover outlasts the silence after which one of its backups speaks up.
	oldTakeover = 4 * time.Second
	// oldTakeoverProbes is about as long, in probes of the LAN.
	oldTakeoverProbes = 9
)

// isPredecessor reports whether a speaker is a master of the old tool, which advertises its VIPs.
func (e *Elector) isPredecessor(s lan.Speaker, vips []model.Candidate, peers []plan.Peer) bool {
	if !e.Succeeds || s.VRID != e.Settings.FirstVRID || !s.Advertises.IsGlobalUnicast() {
		return false
	}
	return slices.ContainsFunc(vips, func(c model.Candidate) bool { return c.Address == s.Advertises }) ||
		slices.ContainsFunc(peers, func(p plan.Peer) bool { return p.Has(s.Source) })
}

// holdsOff reports whether the node stays out for the old tool's sake. Its backups
// are silent, so at first any neighbour that sends no heartbeat may be one.
func (e *Elector) holdsOff(s *stance, now time.Time, in *model.Announcement, config applied, peers []model.PeerState) (bool, []problem.Problem) {
	if !e.Succeeds {
		return false, nil
	}
	if old, found := e.adverts.Contender(func(s lan.Speaker) bool { return e.isPredecessor(s, in.VIPs, config.peers) }); found {
		return true, []problem.Problem{problem.New(problem.PredecessorActive, old.Source,
			"holding nothing while kube-keepalived-vip advertises there; lbctl takes over when the last old pod has gone")}
	}
	if s.listeningSince.IsZero() || len(in.VIPs) == 0 {
		s.listeningSince = now
	}
	return now.Sub(s.listeningSince) < oldTakeover && slices.ContainsFunc(peers, func(p model.PeerState) bool { return !p.Heard }), nil
}

// predecessorsLink names the link that the old tool chose by default.
func predecessorsLink(links []model.Link, nodeAddresses []netip.Addr) string {
	for _, addr := range slices.Backward(nodeAddresses) { // It preferred an external one.
		if i := slices.IndexFunc(links, func(l model.Link) bool { return l.Has(addr) }); i >= 0 && addr.Is4() {
			return links[i].Name
		}
	}
	return ""
}
