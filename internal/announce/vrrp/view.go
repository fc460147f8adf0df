package vrrp

import (
	"cmp"
	"maps"
	"net/netip"
	"slices"
	"strings"

	"github.com/lbctl/lbctl/internal/announce/vrrp/policy"
	"github.com/lbctl/lbctl/internal/model"
	"github.com/lbctl/lbctl/internal/model/problem"
	"github.com/lbctl/lbctl/internal/peer"
	"github.com/lbctl/lbctl/pkg/keepalived"
)

// Group is where a VIP is elected, and who holds it by the heartbeats' account.
type Group struct {
	ID      policy.GroupID
	Holders []string
	// Advertised means that another node's adverts arrive.
	Advertised bool
	// Backup means that this node could take it over. OffSubnet is as in policy.Layout.
	Backup, OffSubnet bool
}

// Groups returns that of each VIP that this node has in keepalived, or is barred from.
func (a *Announcer) Groups() map[netip.Addr]Group {
	groups, in, v, speakers := map[netip.Addr]Group{}, a.inputs(), a.view(), a.speakers()
	for _, vip := range in.VIPs {
		if vip.Placement == model.Barred {
			vrid := cmp.Or(vip.VRID, in.Settings.VRID(vip.Address))
			groups[vip.Address] = Group{ID: policy.GroupID{VRID: vrid}, Holders: v.HoldersElsewhere(vrid)}
		}
	}
	for _, g := range loadedGroups(in) {
		group := Group{ID: g.ID, Holders: v.Holders(g.ID), Advertised: g.Advertised(speakers), Backup: in.States[g.ID] == model.Backup}
		for _, addr := range g.Addresses {
			group.OffSubnet = in.Loaded.Layout().OffSubnet[addr] != ""
			groups[addr] = group
		}
	}
	return groups
}

func (a *Announcer) inputs() policy.Inputs {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.in
}

func (a *Announcer) actions() policy.Actions {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.last
}

func (a *Announcer) view() policy.View {
	return policy.View{Self: a.actions().Heartbeat, Heard: policy.Heartbeats(a.mesh.Peers(), false)}
}

func loadedGroups(in policy.Inputs) []policy.Group {
	if in.Loaded == nil {
		return nil
	}
	return in.Loaded.Groups
}

// Standing returns this node's heartbeat, the reasons for its demotion, and the heartbeats that it hears.
func (a *Announcer) Standing() (self model.Heartbeat, reasons string, heard []model.Heartbeat) {
	act := a.actions()
	return act.Heartbeat, strings.Join(act.Reasons, ", "), policy.Heartbeats(a.mesh.Peers(), false)
}

// SetRouting sets what the heartbeats say of BGP.
func (a *Announcer) SetRouting(r model.Routing) {
	if !a.inputs().Routing.Equal(r) {
		a.update(func(in *policy.Inputs) { in.Routing = r })
	}
}

// SilentPeers counts those that are not heard.
func (a *Announcer) SilentPeers() int {
	peers := a.mesh.Peers()
	return len(peers) - len(policy.Heartbeats(peers, false))
}

// InTouch reports whether some peer's heartbeats arrive, with no sign that any adverts do not.
func (a *Announcer) InTouch() bool {
	return len(a.view().Heard) > 0 && !slices.ContainsFunc(a.actions().Problems, func(p problem.Problem) bool { return p.Code == problem.AdvertsMissing })
}

// Links names those with elections.
func (a *Announcer) Links() []string {
	if loaded := a.inputs().Loaded; loaded != nil {
		return slices.Compact(slices.Sorted(maps.Values(loaded.Cleared)))
	}
	return nil
}

// Drained reports whether the node has been drained or cordoned.
func (a *Announcer) Drained() bool {
	in := a.inputs()
	return in.Drained || in.Cordoned
}

// Speaks reports whether this node is the one to say what all have noticed.
func (a *Announcer) Speaks() bool { return a.actions().Speaks }

// Preview returns keepalived's config for these VIPs, were they all cleared.
func (a *Announcer) Preview(vips []model.Candidate) (string, []problem.Problem, error) {
	in := a.inputs()
	if in.PeerStates = a.mesh.Peers(); in.Loaded == nil {
		return "", nil, policy.ErrPending
	}
	layout := policy.Preview(in, vips)
	text, err := keepalived.Render(KeepalivedDir(a.RunDir), instances(layout.Elections()))
	return string(text), append(layout.Problems, layout.Warnings()...), err
}

// Mesh returns the node's tie to its peers, for other messages than heartbeats.
func (a *Announcer) Mesh() *peer.Mesh { return a.mesh }
