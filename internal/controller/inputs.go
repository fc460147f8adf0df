package controller

import (
	"context"
	"maps"
	"net/netip"
	"slices"

	"github.com/lbctl/lbctl/internal/config"
	"github.com/lbctl/lbctl/internal/model"
	"github.com/lbctl/lbctl/internal/plan"
	"github.com/lbctl/lbctl/internal/source"
)

// inputs is what the loop has made of its sources. A pass replaces the fields that
// change, and never alters what they point to, so a copy is safe to read anywhere.
type inputs struct {
	view     *view // nil until there is one
	config   source.Merged
	entries  map[netip.Addr]model.Entry // the admitted VIPs
	links    []model.Link               // as of the last admission
	sessions []model.Session
	// shared is the part of a Snapshot that is the same for all VIPs.
	shared model.Snapshot
}

// chooseView picks the live cluster, or else the last good state. With neither, the
// kernel is left exactly as it is.
func (c *Controller) chooseView(p *pass) (ok bool) {
	next := c.live.Load()
	if next == nil && c.view == nil && c.offline.Load() && c.saved.Cluster != nil {
		c.Logger.Warn("serving the last good state until the API server answers")
		next = &view{Cluster: c.saved.Cluster, id: c.saved.Cluster.ID, stale: true}
	} else if next != nil {
		c.saved.Cluster = nil // It is large, and of no more use.
	}
	if next != nil && next != c.view {
		c.view = next
		p.kinds[kindConfig], p.kinds[kindNodes] = true, true
	}
	return c.view != nil
}

// readInputs takes in the changes that can concern any VIP.
func (c *Controller) readInputs(ctx context.Context, p *pass) {
	if p.kinds[kindNodes] && c.view.Cluster != nil {
		nodes, excess := plan.LimitPeers(slices.Clone(c.view.Nodes()))
		if c.ForwardsOnly != nil && !c.view.stale { // The saved ones have lost their labels, and kept the verdict.
			for i, node := range nodes {
				nodes[i].ForwardsOnly = node.Selected && c.ForwardsOnly(node)
			}
		}
		c.shared.Nodes = c.shared.Nodes.Update(nodes, c.Forwarder.Owns)
		c.Problems.Set("nodes", append(excess, plan.Mistaken(nodes, c.Forwarder.Owns)...)...)
	}
	if p.kinds[kindHealth] {
		for _, addr := range c.readHealth() {
			p.dirty[addr] = true
		}
	} else if p.kinds[kindAnnouncer] {
		c.reportHealth()
	}
	if c.Listeners != nil && (p.kinds[kindDrift] || p.kinds[kindConfig]) {
		c.readListeners(p)
	}
	if p.kinds[kindConfig] {
		pruned := c.prunes()
		var cluster model.Cluster
		if !c.view.stale {
			cluster = c.view.Cluster
		}
		c.config = c.sources.Read(cluster)
		if c.prunes() && !pruned { // what was left in place can go now
			for _, v := range c.vips {
				v.applied = false
			}
		}
	}
	if changed := p.kinds[kindConfig] || p.kinds[kindNodes]; changed || p.kinds[kindDrift] && c.awaitsLinks {
		before, own := c.entries, len(c.ownListed)
		c.admit(ctx, p)
		c.feedAllocator()
		sameVIPs := maps.EqualFunc(before, c.entries, func(_, _ model.Entry) bool { return true })
		p.announce = changed || !sameVIPs || len(c.ownListed) != own
	}
	if p.announce || p.kinds[kindAnnouncer] {
		for addr := range c.entries {
			if v := c.vips[addr]; p.announce || v.plan.NeedsUplinks() && (!v.tried || !slices.Equal(v.plan.Uplinks, c.announcer.Cleared(addr))) {
				p.dirty[addr] = true
			} else if !v.tried {
				p.waiting = append(p.waiting, addr)
			}
		}
	}
}

// readListeners plans anew the VIPs that a change of the node's own ports may concern.
func (c *Controller) readListeners(p *pass) {
	before := c.shared.Listeners
	if c.shared.Listeners = c.Listeners(); maps.Equal(before, c.shared.Listeners) {
		return
	}
	for addr, v := range c.vips {
		if len(v.plan.Listeners())+len(v.plan.Problems) > 0 {
			p.dirty[addr] = true
		}
	}
}

// prunes reports whether every source has been read, so that what none of them
// lists can be removed.
func (c *Controller) prunes() bool { return !c.view.stale && c.config.AllRead }

// snapshot returns all that an entry's plan depends on.
func (in inputs) snapshot(entry model.Entry, uplinks []string) model.Snapshot {
	s := in.shared
	if s.VIPs = in.entries; entry.Allocated {
		s.Pool, _ = model.PoolOf(entry.Address, entry.Lease, in.config.Pools)
	}
	if s.Uplinks = uplinks; in.view.Cluster == nil {
		return s
	}
	s.Services = map[model.Name]model.ServiceState{}
	for _, name := range entry.AllServices() {
		if service, found := in.view.Service(name); found {
			state := model.ServiceState{Service: service, Slices: in.view.Slices(name)}
			if entry.Allocated && service.LoadBalancer != nil {
				state.Request, _ = config.ParseRequest(service.LoadBalancer) // the allocator reports on the Service
			}
			s.Services[name] = state
		}
	}
	return s
}
