package policy

import (
	"slices"
	"time"

	"github.com/lbctl/lbctl/internal/model"
	"github.com/lbctl/lbctl/internal/model/problem"
)

// In unicast mode a newcomer waits for its peers to send it adverts: briefly
// for a silent one, and long for one that is plainly holding VIPs. In
// multicast mode it waits only to hear their settings.
const unicastWait, unicastWaitForHolder = 5 * time.Second, time.Minute

// arrival is a newcomer's wait.
type arrival struct {
	at     time.Time // when the node was first free to join
	joined bool
}

// step ends the wait once every peer has spoken, or time is up.
func (a arrival) step(in *Inputs, now time.Time) arrival {
	if in.Excluded != "" {
		return arrival{}
	}
	a.at = since(a.at, true, now)
	a.joined = a.joined || !slices.ContainsFunc(in.PeerStates, func(p model.PeerState) bool {
		var limit time.Duration
		switch {
		case !in.Settings.Unicast && !p.Heard:
			limit = model.HeardFor
		case !in.Settings.Unicast || p.Heard && p.Last.KnowsYou:
		case p.Heard && p.Last.Count(model.Master) > 0:
			limit = unicastWaitForHolder
		default:
			limit = unicastWait
		}
		return now.Sub(a.at) < limit
	})
	return a
}

// exclusions returns what keeps the node out of all elections.
func exclusions(in *Inputs, v View) []problem.Problem {
	if in.Excluded != "" {
		return []problem.Problem{problem.New(problem.NotSelected, in.Node, "%s", in.Excluded)}
	}
	if peer, blocked := v.blocker(); blocked {
		return []problem.Problem{problem.New(problem.SettingsDiffer, in.Node,
			"holding nothing while peers elect with %q and this node with %q; finish the rollout, or make the flags equal", peer.Settings, v.Self.Settings)}
	}
	return nil
}

// eligibility says in which groups the node takes part. Unless it is admitted, that is none.
func eligibility(v View, in *Inputs, wanted *Config, stale staleness, links receptions, admitted bool) map[GroupID]bool {
	eligible, fresh := make(map[GroupID]bool, len(in.Loaded.Groups)), View{v.Self, Heartbeats(in.watched, true)}
	for _, g := range in.Loaded.Groups {
		t, kept := wanted.traits[g.ID]
		if !kept { // It is on its way out of keepalived.
			t = in.Loaded.traits[g.ID]
		}
		// A backup stays while there is no master. The peer may only just have begun its wait for one.
		yields := fresh.yields(g.ID) && (in.States[g.ID] != model.Backup || len(v.Holders(g.ID)) > 0)
		// A deaf master would silence the backups with its adverts, and serve no one.
		eligible[g.ID] = admitted && !links[g.ID.Interface].isDeaf() && t.local != model.LocalNone && (t.ownConfig || !stale.deleted(g.ID.VRID)) && !yields
	}
	return eligible
}

// yields reports whether the node stands aside in a group. It does so only for a peer
// that is in that election right now, so a group is never left with no one to hold it.
func (v View) yields(id GroupID) bool {
	link := v.link(id)
	ours, chosen := v.Self.DemotionIn(link, id.VRID), v.chosenHolder(link, id.VRID)
	return slices.ContainsFunc(v.Heard, func(peer model.Heartbeat) bool {
		theirs := peer.DemotionIn(link, id.VRID)
		better := theirs < ours || theirs == ours && peer.Node == chosen
		return better && peer.Settings == v.Self.Settings && peer.StateOf(link, id.VRID).Running()
	})
}

// chosenHolder names the node that a rebalance wants for a group. Should two
// rebalances disagree, every node picks the same one.
func (v View) chosenHolder(link model.LinkReport, vrid uint8) string {
	chosen := link.Moves[vrid]
	for _, peer := range v.Heard {
		chosen = max(chosen, peer.LinkLike(link).Moves[vrid])
	}
	return chosen
}

// blocker returns a peer whose different settings keep this node out of
// all elections. Two sets of settings would group the VIPs differently, and so
// elect two holders for some. Whoever was there first stays.
func (v View) blocker() (blocker model.Heartbeat, blocked bool) {
	self := v.Self
	tenure := func(h model.Heartbeat) int {
		switch {
		case h.Count(model.Master) > 0:
			return 2
		case h.Count(model.Backup) > 0:
			return 1
		}
		return 0
	}
	for _, peer := range v.Heard {
		theirs, ours := tenure(peer), tenure(self)
		if peer.Settings != self.Settings && theirs > 0 && (theirs > ours || theirs == ours && peer.Settings < self.Settings) {
			return peer, true
		}
	}
	return blocker, false
}
