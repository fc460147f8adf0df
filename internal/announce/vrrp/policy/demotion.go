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
	// spreadTime outlasts the spread with which nodes read one.
	spreadTime = 2 * time.Second
	// slowAfter takes its place while the missing VIPs are merely on their way: a busy
	// node that gave up its groups for that would disturb all the other VIPs in them.
	slowAfter = 30 * time.Second
)

// demotion times the faults for which a node gives way to a peer that is free of them.
type demotion struct {
	aloneSince time.Time // without the API server that a peer has
	lags       map[GroupID]lag
}

// lag is for how long a peer has had more of a group's VIPs.
type lag struct{ since, confirmed time.Time }

// step puts the node's demotion into v.Self, and returns the reasons that hold for all groups.
func (d demotion) step(v *View, in *Inputs, wanted *Config, staleSince, now time.Time) (_ demotion, reasons []string) {
	d.aloneSince = since(d.aloneSince, !in.API && slices.ContainsFunc(v.Heard, func(h model.Heartbeat) bool { return h.API }), now)
	demote := func(points int, reason string) {
		v.Self.Demotion, reasons = v.Self.Demotion+points, append(reasons, reason)
	}
	if lasted(d.aloneSince, cutOffAfter, now) {
		demote(model.CutOff, "cut off from the API server")
	} else if lasted(staleSince, cutOffAfter, now) {
		demote(model.CutOff, "a peer has a newer config")
	}
	if in.Drained || in.Cordoned {
		demote(model.Drained, "drained or cordoned")
	}
	if in.Stopping {
		demote(model.Stopping, "stopping")
	}

	var lags map[GroupID]lag
	for i := range v.Self.Links {
		link := &v.Self.Links[i]
		for vrid := range link.Groups {
			id := GroupID{link.Name, vrid}
			// A node that misses nothing that it knows of may just have another config file.
			if wanted.mayLag > 0 {
				if l := d.lags[id].step(*v, *link, vrid, now); l != (lag{}) {
					put(&lags, id, l)
				}
			}
			if t := wanted.traits[id]; t.impaired || t.local == model.LocalTerminating || lasted(lags[id].since, wanted.mayLag, lags[id].confirmed) {
				put(&link.Lacks, vrid, true)
			}
		}
	}
	d.lags = lags
	return d, reasons
}

// step counts only peers whose config is no older than this node's, since one that is may have VIPs that are
// deleted. Each change of the config has such peers for a moment, so a lag that has begun outlasts that.
func (l lag) step(v View, link model.LinkReport, vrid uint8, now time.Time) lag {
	var next lag
	for _, peer := range v.Heard {
		if peer.Settings != v.Self.Settings || peer.LinkLike(link).Sizes[vrid] <= link.Sizes[vrid] {
			continue
		}
		// A peer with no revision has no cluster, or is of the first release.
		mayBeNewer := peer.Revision.IsZero() || peer.Revision.Newer(v.Self.Revision)
		if peer.Revision.Equal(v.Self.Revision) || mayBeNewer && (peer.API || !v.Self.API) {
			return lag{since(l.since, true, now), now}
		}
		if now.Sub(l.confirmed) < spreadTime {
			next = l
		}
	}
	return next
}
