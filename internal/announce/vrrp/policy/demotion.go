package policy

import (
	"slices"
	"time"

	"github.com/lbctl/lbctl/internal/model"
)

const (
	// cutOffAfter is how long a node must be alone in missing the API server, or the config's
	// latest version. It exceeds the spread with which nodes notice that the server has
	// gone or come back, so an outage that hits all of them moves nothing.
	cutOffAfter = 8 * time.Second
	// lackingAfter outlasts the spread with which nodes apply one change.
	lackingAfter = 5 * time.Second
	// slowAfter takes its place while the missing VIPs are merely on their way: a busy
	// node that gave up its groups for that would disturb all the other VIPs in them.
	slowAfter = 30 * time.Second
)

// demotion times the faults for which a node gives way to a peer that is free of them.
type demotion struct {
	aloneSince time.Time // without the API server that a peer has
	// staleSince is for how long a peer has had a newer config than revision.
	staleSince  time.Time
	revision    model.Revision
	behindSince map[GroupID]time.Time
}

// step puts the node's demotion into v.Self, and returns the reasons that hold for all groups.
func (d demotion) step(v *View, in *Inputs, wanted *Config, now time.Time) (_ demotion, reasons []string) {
	if d.revision != v.Self.Revision { // A node that makes progress is slow, not stale.
		d.revision, d.staleSince = v.Self.Revision, time.Time{}
	}
	d.aloneSince = since(d.aloneSince, !in.API && slices.ContainsFunc(v.Heard, func(h model.Heartbeat) bool { return h.API }), now)
	d.staleSince = since(d.staleSince, slices.ContainsFunc(v.Heard, v.knowsMore), now)
	demote := func(points int, reason string) {
		v.Self.Demotion, reasons = v.Self.Demotion+points, append(reasons, reason)
	}
	if lasted(d.aloneSince, cutOffAfter, now) {
		demote(model.CutOff, "cut off from the API server")
	} else if lasted(d.staleSince, cutOffAfter, now) {
		demote(model.CutOff, "a peer has a newer config")
	}
	if in.Drained || in.Cordoned {
		demote(model.Drained, "drained or cordoned")
	}
	if in.Stopping {
		demote(model.Stopping, "stopping")
	}

	var behindSince map[GroupID]time.Time
	for i := range v.Self.Links {
		link := &v.Self.Links[i]
		for vrid := range link.Groups {
			id := GroupID{link.Name, vrid}
			// A node that misses nothing that it knows of may just have another config file.
			if wanted.mayLag > 0 && v.behind(*link, vrid) {
				put(&behindSince, id, since(d.behindSince[id], true, now))
			}
			if t := wanted.traits[id]; t.impaired || t.local == model.LocalTerminating || lasted(behindSince[id], wanted.mayLag, now) {
				put(&link.Lacks, vrid, true)
			}
		}
	}
	d.behindSince = behindSince
	return d, reasons
}

// knowsMore reports whether a peer has a newer config. A node with the API server believes
// only peers that have it too, since versions go back when etcd is restored.
func (v View) knowsMore(peer model.Heartbeat) bool {
	ours, theirs := v.Self.Revision, peer.Revision
	return peer.Settings == v.Self.Settings && theirs.Sources == ours.Sources && theirs.Version > ours.Version && (peer.API || !v.Self.API)
}

// behind reports whether a peer makes more VIPs of the same config, as it does if it has a
// last good value for a bad entry. With another config it might have VIPs that are deleted.
func (v View) behind(link model.LinkReport, vrid uint8) bool {
	return slices.ContainsFunc(v.Heard, func(peer model.Heartbeat) bool {
		same := peer.Revision == v.Self.Revision
		if peer.Revision == (model.Revision{}) { // It has no cluster, or is of a version that does not tell.
			same = peer.API || !v.Self.API
		}
		return same && peer.Settings == v.Self.Settings && peer.LinkLike(link).Sizes[vrid] > link.Sizes[vrid]
	})
}
