package policy

import (
	"net/netip"
	"slices"
	"time"

	"github.com/lbctl/lbctl/internal/model"
	"github.com/lbctl/lbctl/internal/model/problem"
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
func (in *Inputs) isPredecessor(s Speaker) bool {
	if !in.Succeeds || s.Group.VRID != in.Settings.FirstVRID || !s.Advertises.IsGlobalUnicast() {
		return false
	}
	return slices.ContainsFunc(in.VIPs, func(c model.Candidate) bool { return c.Address == s.Advertises }) || in.hasPeer(s.Source)
}

// awaitPredecessor reports whether the node stays out for the old tool's sake. Its backups
// are silent, so at first any peer that sends no heartbeat may be one.
func awaitPredecessor(listeningSince time.Time, in *Inputs, now time.Time) (_ time.Time, waits bool, _ []problem.Problem) {
	if !in.Succeeds {
		return listeningSince, false, nil
	}
	for _, s := range in.Speakers {
		if s.Contends && in.isPredecessor(s) {
			return listeningSince, true, []problem.Problem{problem.New(problem.PredecessorActive, s.Source,
				"holding nothing while kube-keepalived-vip advertises there; lbctl takes over when the last old pod has gone")}
		}
	}
	listeningSince = since(listeningSince, len(in.VIPs) > 0, now)
	silent := slices.ContainsFunc(in.PeerStates, func(p model.PeerState) bool { return !p.Heard })
	return listeningSince, silent && !lasted(listeningSince, oldTakeover, now), nil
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
