package policy

import (
	"slices"
	"time"

	"github.com/lbctl/lbctl/internal/model"
)

const (
	// headStart outlasts the spread with which nodes load a new group.
	headStart = 2 * time.Second
	// failBackAfter keeps a node that comes and goes from taking the VIPs each time. It outlasts a penalty.
	failBackAfter = 5 * time.Second
)

// placedPriority moves a priority to one end of the range. A preferred backup then
// finds the master dead over a third of an interval before any other does.
func placedPriority(priority uint8, p model.Placement) uint8 {
	const band = 16
	switch {
	case p == model.Preferred:
		return 254 - priority%band
	case p >= model.Standby:
		return lowestPriority + priority%band
	}
	return priority
}

// standbys has the groups whose pool prefers other nodes. Priorities settle a
// takeover. They settle neither a group's first election, nor a fail-back.
type standbys map[GroupID]standby

type standby struct {
	loadedAt time.Time
	// relievedAt is since when a preferred peer has been ready to take over from this node.
	relievedAt time.Time
	aside      bool
}

func (s standbys) step(v View, in *Inputs, wanted *Config, now time.Time) (next standbys) {
	for _, g := range in.Loaded.Groups {
		placement, state := wanted.traits[g.ID].placement, in.States[g.ID]
		if placement < model.Standby {
			continue
		}
		b := standby{
			loadedAt:   since(s[g.ID].loadedAt, true, now),
			relievedAt: since(s[g.ID].relievedAt, placement == model.StandbyWithFailBack && state == model.Master && v.hasPreferredBackup(g.ID), now),
		}
		early := !state.Running() && len(v.Holders(g.ID)) == 0 && !lasted(b.loadedAt, headStart, now)
		b.aside = early || lasted(b.relievedAt, failBackAfter, now)
		put(&next, g.ID, b)
	}
	return next
}

// hasPreferredBackup reports whether a preferred peer could hold a group as well as this node does.
func (v View) hasPreferredBackup(id GroupID) bool {
	link := v.link(id)
	return slices.ContainsFunc(v.Heard, func(peer model.Heartbeat) bool {
		theirs := peer.LinkLike(link)
		return peer.Settings == v.Self.Settings && theirs.Preferred[id.VRID] && theirs.Groups[id.VRID] == model.Backup &&
			theirs.Sizes[id.VRID] >= link.Sizes[id.VRID] && peer.DemotionIn(link, id.VRID) <= v.Self.DemotionIn(link, id.VRID)
	})
}
