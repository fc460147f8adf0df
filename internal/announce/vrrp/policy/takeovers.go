package policy

import (
	"net/netip"
	"slices"
	"time"

	"github.com/lbctl/lbctl/internal/model"
)

// explainAfter gives the last holder time to answer a new master, and so to say why it has left.
const explainAfter = 400 * time.Millisecond

// Takeover is this node's winning a group that another has held.
type Takeover struct {
	Group     GroupID
	Addresses []netip.Addr
	From      string
	Reason    string
	At        time.Time
}

// takeovers follows who holds each group. It only reports.
type takeovers map[GroupID]tenure

type tenure struct {
	// peer is the last that was heard as the master, and master means that this node is it now.
	peer   string
	master bool
	// wonAt is zero unless a Takeover is due. chosen means that an operator has asked for it.
	wonAt  time.Time
	chosen bool
}

func (ts takeovers) step(v View, in *Inputs, now time.Time) (next takeovers, done []Takeover) {
	for _, g := range in.Loaded.Groups {
		t, link := ts[g.ID], v.link(g.ID)
		switch master := in.States[g.ID] == model.Master; {
		case !master:
			t = tenure{peer: t.peer}
			if i := slices.IndexFunc(v.Heard, func(h model.Heartbeat) bool { return h.StateOf(link, g.ID.VRID) == model.Master }); i >= 0 {
				t.peer = v.Heard[i].Node
			}
		case !t.master:
			t.master, t.wonAt, t.chosen = true, since(time.Time{}, t.peer != "", now), v.chosenHolder(link, g.ID.VRID) == in.Node
		case lasted(t.wonAt, explainAfter, now):
			done = append(done, Takeover{g.ID, g.Addresses, t.peer, t.reason(in.PeerStates, link, g.ID.VRID), t.wonAt})
			t = tenure{master: true}
		}
		put(&next, g.ID, t)
	}
	return next, done
}

// reason says why the peer has lost a group.
func (t tenure) reason(peers []model.PeerState, link model.LinkReport, vrid uint8) string {
	i := slices.IndexFunc(peers, func(p model.PeerState) bool { return p.Name == t.peer || p.Last.Node == t.peer })
	if i < 0 {
		return "it is no longer one of lbctl's nodes"
	}
	switch last := peers[i].Last; {
	case last.Demotion < model.Stopping && peers[i].HeardAt.Before(t.wonAt):
		return "it has fallen silent, so the node, its link or its agent has failed"
	case last.StateOf(link, vrid) == model.Master && last.Demotion < model.Stopping:
		return "its adverts do not arrive"
	case demotedFor(last, link, vrid) != "":
		return demotedFor(last, link, vrid)
	case t.chosen:
		return "an operator has asked for it"
	case link.Preferred[vrid] && last.StateOf(link, vrid).Running() && !last.LinkLike(link).Preferred[vrid]:
		return "the pool fails back"
	}
	return "it has left the election, since it has no ready pod, its link is down, or its keepalived has restarted"
}

// demotedFor names a peer's worst demotion in a group, or returns "".
func demotedFor(peer model.Heartbeat, link model.LinkReport, vrid uint8) string {
	switch theirs := peer.LinkLike(link); {
	case peer.Demotion >= model.Stopping:
		return "its agent is stopping"
	case theirs.Lacks[vrid]:
		return "it cannot serve all the group's VIPs, or its pods are terminating"
	case len(peer.Unhealthy) > 0:
		return peer.Unhealthy[0].Explain()
	case peer.Demotion >= model.Drained:
		return "it is drained or cordoned"
	case peer.Demotion >= model.CutOff:
		return "it is cut off from the API server"
	case theirs.Avoids[vrid]:
		return "its Node is excluded from load balancers"
	}
	return ""
}

// Obstacle says why a peer would not take a group from this node, were that demoted by so much. It returns "" if it would.
func (v View) Obstacle(peer model.Heartbeat, id GroupID, demotion int) string {
	link := v.link(id)
	switch state, why := peer.StateOf(link, id.VRID), demotedFor(peer, link, id.VRID); {
	case peer.Settings != v.Self.Settings:
		return "its flags for the elections differ"
	case state == "":
		return "it cannot hold the VIP, or is not one of its pool's nodes"
	case why != "" && peer.DemotionIn(link, id.VRID) >= demotion:
		return why
	case why == "" && !state.Running():
		return "it has no ready pod, its link is down, or it is not selected"
	}
	return ""
}
