// Package announce joins the announcers below it into one, which gives each its VIPs.
package announce

import (
	"cmp"
	"context"
	"net/netip"
	"slices"
	"sync"

	"github.com/lbctl/lbctl/internal/announce/bgp"
	"github.com/lbctl/lbctl/internal/announce/vrrp"
	"github.com/lbctl/lbctl/internal/model"
)

// Announcer is both. The one for VRRP also has the heartbeats and the node's demotion, and so runs on every node.
type Announcer struct {
	*vrrp.Announcer
	BGP *bgp.Announcer
}

// Split returns the part of an Announcement that is for each.
func Split(in model.Announcement) (elected, routed model.Announcement) {
	only := func(keep func(model.Announce) bool) model.Announcement {
		part := in
		part.VIPs = slices.DeleteFunc(slices.Clone(in.VIPs), func(vip model.Candidate) bool { return !keep(vip.Announce) })
		return part
	}
	elected, routed = only(model.Announce.Elects), only(model.Announce.Routes)
	elected.Withheld = slices.DeleteFunc(slices.Clone(in.Withheld), func(vip model.Candidate) bool { return !vip.Announce.Elects() })
	return elected, routed
}

// Set replaces the Announcement.
func (a Announcer) Set(in model.Announcement) {
	elected, routed := Split(in)
	a.Announcer.Set(elected)
	a.BGP.Set(routed)
}

// Cleared names the links on which a VIP's packets arrive, once the node may serve it.
func (a Announcer) Cleared(addr netip.Addr) []string {
	links := a.BGP.Cleared(addr)
	if link := a.Announcer.Cleared(addr); link != "" && !slices.Contains(links, link) {
		return append(slices.Clip(links), link)
	}
	return links
}

// Carries reports whether a VIP's traffic may still arrive here.
func (a Announcer) Carries(addr netip.Addr) bool {
	return a.Announcer.Carries(addr) || a.BGP.Carries(addr)
}

// Serving returns the VIPs that the node holds or announces.
func (a Announcer) Serving() map[netip.Addr]bool {
	vips := map[netip.Addr]bool{}
	for _, addr := range a.Held() {
		vips[addr] = true
	}
	for addr, routing := range a.BGP.Routing() {
		vips[addr] = vips[addr] || len(routing.Nodes) > 0
	}
	return vips
}

// Ready says why the node could not serve its VIPs now, or returns nil.
func (a Announcer) Ready() error { return cmp.Or(a.Announcer.Ready(), a.BGP.Ready()) }

// AwaitHandOver waits a few seconds for other nodes to take all VIPs, and returns those that this one still holds or announces.
func (a Announcer) AwaitHandOver(ctx context.Context) []netip.Addr {
	kept := slices.Concat(a.BGP.AwaitHandOver(ctx), a.Announcer.AwaitHandOver(ctx))
	slices.SortFunc(kept, netip.Addr.Compare)
	return slices.Compact(kept)
}

// Successors returns each VIP that the node holds or announces, and why no other would serve it in a drain. That is "" if one would.
func (a Announcer) Successors() map[netip.Addr]string {
	all := a.Announcer.Successors()
	for addr, why := range a.BGP.Successors() {
		all[addr] = cmp.Or(all[addr], why)
	}
	return all
}

// Run runs both until ctx ends, then hands the VIPs over. BGP ends first, since it needs the heartbeats for that.
func (a Announcer) Run(ctx context.Context) error {
	routing, stopRouting := context.WithCancel(ctx)
	electing, stopElecting := context.WithCancel(context.WithoutCancel(ctx))
	var both sync.WaitGroup
	both.Go(func() {
		a.BGP.Run(routing)
		stopElecting()
	})
	defer both.Wait()
	defer stopRouting()
	return a.Announcer.Run(electing)
}
