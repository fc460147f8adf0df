package policy

import (
	"slices"
	"time"

	"github.com/lbctl/lbctl/internal/model"
)

// staleness is what a node has heard of configs that are newer than its own.
//
// It believes only peers that have the API server. Versions go back when etcd is restored,
// so a high one from a node that is cut off proves nothing. What it has heard it keeps for
// as long as it cannot check for itself.
type staleness struct {
	// newest is the newest revision heard of, and listed are its groups. Both are zero while the node is up to date.
	newest model.Revision
	listed []uint8
	// awaited is the first newer revision that the node has not caught up with, and since is when it heard of that.
	awaited model.Revision
	since   time.Time
}

func (s staleness) step(v View, now time.Time) staleness {
	own := v.Self.Revision
	if v.Self.API || !s.newest.Newer(own) {
		s.newest, s.listed = model.Revision{}, nil
	}
	for _, peer := range v.Heard {
		if peer.API && peer.Settings == v.Self.Settings && peer.Revision.Newer(own) && (s.newest.IsZero() || peer.Revision.Covers(s.newest)) {
			s.newest, s.listed = peer.Revision, peer.Listed
		}
	}
	if s.newest.IsZero() {
		return staleness{}
	}
	if s.since.IsZero() || own.Covers(s.awaited) {
		s.awaited, s.since = s.newest, now
	}
	return s
}

// deleted reports whether the newest config lists no VIP of the group. The peers that have
// it do not run that election, so without this a stale node would win it unopposed.
func (s staleness) deleted(vrid uint8) bool {
	return s.listed != nil && !slices.Contains(s.listed, vrid)
}
