package election

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/lbctl/lbctl/internal/host"
	"github.com/lbctl/lbctl/internal/neighbours"
	"github.com/lbctl/lbctl/internal/plan"
	"github.com/lbctl/lbctl/internal/problem"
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

func (e *Elector) apply(ctx context.Context, in *Input) error {
	links, err := host.Links()
	if err != nil {
		return err
	}
	next := applied{settings: e.Settings, links: links, peers: planPeers(e.mesh.Peers())}
	next.settings.Identity = in.Identity
	vips := slices.Clone(in.VIPs)
	for i := range vips {
		vips[i].Interface = cmp.Or(vips[i].Interface, e.Interface)
	}
	e.last = plan.Elect(plan.ElectionInputs{
		Settings: next.settings, Node: e.Node, NodeAddresses: in.NodeAddresses, Links: links, Peers: next.peers, VIPs: vips,
	}, e.last)
	problems := slices.Concat(e.last.Problems, e.listen(e.last.Instances))

	next.instances, next.settled = e.last.Instances, true
	if e.Probe {
		var waiting []problem.Problem
		next.instances, waiting, next.settled = e.claims.filter(e.last.Instances, links)
		problems = append(problems, waiting...)
	}
	e.Problems.Set("election", problems...)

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
	e.record(in, next)
	return nil
}

// record notes a successful apply of in, and lets go of the VIPs that are gone.
func (e *Elector) record(in *Input, next applied) {
	e.mu.Lock()
	before := len(e.carried)
	e.applied, e.carried = next, map[netip.Addr]bool{}
	for _, vip := range slices.Concat(in.VIPs, e.input.VIPs) {
		e.carried[vip.Address] = true
	}
	released := len(e.carried) < before
	e.mu.Unlock()
	e.wake.raise()
	if released {
		e.OnRelease()
	}
}

// listen follows the adverts on the instances' links, and reports strangers
// who use our VRIDs.
func (e *Elector) listen(instances []keepalived.Instance) (problems []problem.Problem) {
	var errs []error
	anchors := map[keepalived.ID]netip.Addr{}
	for i, in := range instances {
		anchors[in.ID] = in.Anchor
		if i == 0 || in.ID.Interface != instances[i-1].ID.Interface {
			errs = append(errs, e.adverts.Join(in.ID.Interface))
		}
	}
	if err := errors.Join(errs...); err != nil {
		e.Logger.Debug("a link vanished", "error", err) // the next poll reports it
	}
	for _, s := range e.adverts.Speakers() {
		anchor, ours := anchors[keepalived.ID{Interface: s.Link, VRID: s.VRID}]
		if ours && anchor.Is4() == s.Source.Is4() && anchor != s.Advertises {
			problems = append(problems, problem.New(problem.VRIDClash, fmt.Sprintf("VRID %d on %s", s.VRID, s.Link),
				"%s sends VRRP adverts for %s and is not of this installation; lbctl ignores them, but give one of the two another --vrid", s.Source, s.Advertises))
		}
	}
	return problems
}

func planPeers(peers []neighbours.Peer) []plan.Peer {
	list := make([]plan.Peer, len(peers))
	for i, p := range peers {
		list[i] = planPeer(p)
	}
	return list
}

func planPeer(p neighbours.Peer) plan.Peer {
	peer := plan.Peer{Neighbour: p.Neighbour}
	for _, link := range p.Last.Links {
		if len(link.Subnets) > 0 {
			peer.Subnets = append(peer.Subnets, link.Subnets)
		}
	}
	return peer
}
