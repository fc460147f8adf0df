package vrrp

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"net/netip"
	"reflect"
	"slices"
	"time"

	"github.com/lbctl/lbctl/internal/linux/lan"
	"github.com/lbctl/lbctl/internal/model"
	"github.com/lbctl/lbctl/internal/model/problem"
	"github.com/lbctl/lbctl/internal/plan"
	"github.com/lbctl/lbctl/pkg/keepalived"
)

// linkPoll is how often the links are read. keepalived follows their carrier
// itself, so nothing urgent waits for this.
const linkPoll = time.Second

// configure is the config loop's handler: it plans the instances and gives
// them to keepalived.
func (e *Elector) configure(ctx context.Context, keys []struct{}) (failed []struct{}) {
	e.mu.Lock()
	in := e.input
	e.mu.Unlock()
	if in == nil {
		return nil
	}
	err := e.apply(ctx, in)
	if ctx.Err() == nil {
		e.Problems.Report("keepalived", problem.ApplyFailed, "keepalived", err)
	}
	if err != nil {
		return keys
	}
	e.loop.AddAfter(struct{}{}, linkPoll)
	return nil
}

func (e *Elector) apply(ctx context.Context, in *model.Announcement) error {
	links, err := e.ListLinks()
	if err != nil {
		return err
	}
	next := applied{settings: e.Settings, links: links, peers: planPeers(e.mesh.Peers())}
	next.settings.Identity = in.Identity
	e.Problems.Set("audit", e.audit()...)
	old := func(s lan.Speaker) bool { return e.isPredecessor(s, in.VIPs, next.peers) }
	if e.settled(in, next) {
		e.Problems.Set("adverts", e.listen(e.last.Instances, next.peers, old)...)
		return nil
	}
	e.last = plan.Elect(plan.ElectionInputs{
		Settings: next.settings, Node: e.Node, NodeAddresses: in.NodeAddresses, Links: links, Peers: next.peers, VIPs: e.withDefaultLink(in.VIPs, links, in.NodeAddresses),
	}, e.last)
	e.Problems.Set("adverts", e.listen(e.last.Instances, next.peers, old)...)

	problems := slices.Clone(e.last.Problems)
	cleared, probed := e.last.Instances, true
	if e.Probe {
		var waiting []problem.Problem
		cleared, waiting, probed = e.claims.filter(cleared, links, old)
		problems = append(problems, waiting...)
	}
	e.Problems.Set("election", problems...)
	next.standFor(cleared, in, probed, problems)

	// Until keepalived confirms, it may hold addresses of either config.
	e.keeper.add(next.instances)
	changed, err := e.daemon.Apply(ctx, next.instances)
	if err != nil {
		return err
	}
	e.keeper.set(next.instances)
	if changed {
		e.Metrics.KeepalivedLoads.Inc()
		e.Logger.Info("keepalived has a new config", "groups", len(next.instances))
	}
	if len(problems) == 0 && probed && !e.claims.busy() {
		next.from = in
	}
	e.record(in, next)
	return nil
}

// settled reports whether keepalived already runs all that would be planned.
func (e *Elector) settled(in *model.Announcement, next applied) bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	sameLink := func(a, b model.Link) bool {
		return a.Name == b.Name && a.Up == b.Up && a.DefaultRoute == b.DefaultRoute && slices.Equal(a.Addresses, b.Addresses)
	}
	last := e.applied
	if last.from == in && last.unready == nil && slices.EqualFunc(last.links, next.links, sameLink) && reflect.DeepEqual(last.peers, next.peers) &&
		len(e.vrrpStates()) == len(last.instances) {
		return true
	}
	e.applied.from = nil
	return false
}

func (e *Elector) withDefaultLink(vips []model.Candidate, links []model.Link, nodeAddresses []netip.Addr) []model.Candidate {
	link := e.Interface
	if e.Succeeds && link == "" {
		link = predecessorsLink(links, nodeAddresses)
	}
	vips = slices.Clone(vips)
	for i := range vips {
		vips[i].Interface = cmp.Or(vips[i].Interface, link)
	}
	return vips
}

// standFor keeps the cleared VIPs that the node can forward for.
func (a *applied) standFor(cleared []keepalived.Instance, in *model.Announcement, probed bool, problems []problem.Problem) {
	a.cleared = map[netip.Addr]string{}
	standing, pending := 0, !probed
	broken := slices.ContainsFunc(problems, func(p problem.Problem) bool { return p.Code == problem.ProbeFailed })
	for _, instance := range cleared {
		instance.Addresses = slices.DeleteFunc(slices.Clone(instance.Addresses), func(addr netip.Addr) bool {
			a.cleared[addr] = instance.ID.Interface
			forwards, tried := in.Forwards[addr]
			pending, broken = pending || !tried, broken || tried && !forwards
			return !forwards
		})
		if standing += len(instance.Addresses); len(instance.Addresses) > 0 {
			a.instances = append(a.instances, instance)
		}
	}
	stuck := slices.ContainsFunc(problems, func(p problem.Problem) bool {
		addr, _ := netip.ParseAddr(p.Subject)
		return a.cleared[addr] == ""
	})
	if missing := standing < len(in.VIPs); in.Incomplete || missing && (broken || stuck) {
		a.mayLag = lackingAfter
	} else if missing {
		a.mayLag = slowAfter
	}
	if pending {
		a.unready = errPending
	} else if broken && standing == 0 { // a rollout of this must not go on
		a.unready = errors.New("this node can hold none of its VIPs; see its log")
	}
}

// record notes a successful apply of in, and lets go of the VIPs that are gone.
func (e *Elector) record(in *model.Announcement, next applied) {
	e.mu.Lock()
	carried := map[netip.Addr]bool{}
	for _, forwards := range []map[netip.Addr]bool{in.Forwards, e.input.Forwards} {
		for addr := range forwards {
			carried[addr] = true
		}
	}
	changed := !maps.Equal(carried, e.carried) || !maps.Equal(next.cleared, e.applied.cleared)
	e.applied, e.carried = next, carried
	e.mu.Unlock()
	e.wake.Raise()
	if changed {
		e.OnChange()
	}
}

func planPeers(peers []model.PeerState) []plan.Peer {
	list := make([]plan.Peer, len(peers))
	for i, p := range peers {
		list[i] = planPeer(p)
	}
	return list
}

func planPeer(p model.PeerState) plan.Peer {
	peer := plan.Peer{Peer: p.Peer}
	for _, link := range p.Last.Links {
		if len(link.Subnets) > 0 {
			peer.Subnets = append(peer.Subnets, link.Subnets)
		}
	}
	return peer
}
