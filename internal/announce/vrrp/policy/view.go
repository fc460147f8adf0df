package policy

import (
	"slices"

	"github.com/lbctl/lbctl/internal/model"
)

// View is who holds what, by the heartbeats' account.
type View struct {
	Self model.Heartbeat
	// Heard are those of the peers that are present.
	Heard []model.Heartbeat
}

// Heartbeats returns the last one of each peer that is heard. With fresh, it must have spoken a moment ago.
func Heartbeats(peers []model.PeerState, fresh bool) []model.Heartbeat {
	list := make([]model.Heartbeat, 0, len(peers))
	for _, p := range peers {
		if p.Heard && (p.Fresh || !fresh) {
			list = append(list, p.Last)
		}
	}
	return list
}

func (v View) all() []model.Heartbeat { return append([]model.Heartbeat{v.Self}, v.Heard...) }

func (v View) link(id GroupID) model.LinkReport {
	return v.Self.LinkLike(model.LinkReport{Name: id.Interface})
}

// Holders names the masters of a group, in order.
func (v View) Holders(id GroupID) []string {
	holders, link := []string{}, v.link(id)
	for _, node := range v.all() {
		if node.Settings == v.Self.Settings && node.StateOf(link, id.VRID) == model.Master {
			holders = append(holders, node.Node)
		}
	}
	slices.Sort(holders)
	return holders
}

// HoldersElsewhere names the peers that are masters of a VRID, on any link.
func (v View) HoldersElsewhere(vrid uint8) []string {
	holders := []string{}
	for _, peer := range v.Heard {
		if peer.Settings == v.Self.Settings && slices.ContainsFunc(peer.Links, func(l model.LinkReport) bool { return l.Groups[vrid] == model.Master }) {
			holders = append(holders, peer.Node)
		}
	}
	return holders
}

// HasSuccessor reports whether a peer could take over from a node that is stopping.
func (v View) HasSuccessor() bool {
	return slices.ContainsFunc(v.Heard, func(h model.Heartbeat) bool { return h.Settings == v.Self.Settings && h.Demotion < model.Stopping })
}

// Advertised reports whether another node's adverts for the group arrive.
func (g Group) Advertised(speakers []Speaker) bool { return slices.ContainsFunc(speakers, g.has) }

func (g Group) has(s Speaker) bool { return s.Group == g.ID && s.Advertises == g.Anchor }
