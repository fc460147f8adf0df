package controller

import (
	"context"
	"maps"
	"net/netip"
	"slices"

	"github.com/lbctl/lbctl/internal/config"
	"github.com/lbctl/lbctl/internal/model"
	"github.com/lbctl/lbctl/internal/model/problem"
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
		nodes := c.view.Nodes()
		if c.ForwardsOnly != nil && !c.view.stale { // The saved ones have lost their labels, and kept the verdict.
			nodes = slices.Clone(nodes)
			for i, node := range nodes {
				nodes[i].ForwardsOnly = node.Selected && c.ForwardsOnly(node)
			}
		}
		c.shared.Nodes = c.shared.Nodes.Update(nodes, c.Forwarder.Owns)
		c.Problems.Set("nodes", plan.Mistaken(nodes, c.Forwarder.Owns)...)
	}
	if p.kinds[kindHealth] {
		c.readHealth()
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
	if all := p.announce || p.kinds[kindHealth]; all || p.kinds[kindAnnouncer] {
		for addr := range c.entries {
			if v := c.vips[addr]; all || !v.tried || v.plan.NeedsUplinks() && !slices.Equal(v.plan.Uplinks, c.announcer.Cleared(addr)) {
				p.dirty[addr] = true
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

// readHealth takes the probes' verdicts into the Snapshot, and reports the bad ones.
func (c *Controller) readHealth() {
	c.shared.Health = c.health.Health()
	c.reportHealth()
}

func (c *Controller) reportHealth() {
	var problems []problem.Problem
	if !c.announcer.LosesPackets() { // or else the others are not to blame
		for addr := range c.shared.Health.Dead {
			problems = append(problems, problem.New(problem.NodeDead, c.shared.Nodes.NameOf(addr),
				"%s stopped answering pings, so its backends get no new connections; check the node and its link", addr))
		}
		for addr := range c.shared.Health.Unreachable {
			problems = append(problems, problem.New(problem.PodsUnreachable, c.shared.Nodes.NameOf(addr),
				"%s does not reach its pods, so it gives them no new TCP connections by NAT; check the routes to them, the CNI, and that a NetworkPolicy admits the nodes", c.Node))
		}
	}
	if c.shared.Health.Bypassed && slices.ContainsFunc(slices.Collect(maps.Values(c.vips)), func(v *vip) bool { return len(v.plan.OwnPods) > 0 }) {
		problems = append(problems, problem.New(problem.HostRouting, c.Node, "its pods' replies bypass IPVS, as with Cilium's BPF host routing. So with Local and DSR they see "+
			"the node in place of the client, and a NetworkPolicy cannot tell clients apart; set Cilium's bpf.hostLegacyRouting=true"))
	}
	owners := c.ownersOfFailing()
	for check, err := range c.shared.Health.Failing {
		p := problem.New(problem.CheckFailing, check.Backend, "it fails its check and gets no new connections: %v", err)
		p.Service = owners[check.Backend].String()
		problems = append(problems, p)
	}
	slices.SortFunc(problems, problem.Compare)
	c.Problems.Set("health", slices.CompactFunc(problems, func(a, b problem.Problem) bool { return a.Subject == b.Subject && b.Code == problem.CheckFailing })...)
}

// ownersOfFailing returns a Service of each checked backend, while any fails.
func (c *Controller) ownersOfFailing() map[netip.AddrPort]model.Name {
	owners := map[netip.AddrPort]model.Name{}
	for _, v := range c.vips {
		if len(c.shared.Health.Failing) == 0 || len(v.plan.Checks) == 0 {
			continue
		}
		for _, port := range v.plan.Ports {
			for _, b := range port.Backends {
				if last := owners[b.Address]; last == (model.Name{}) || b.Service.Compare(last) > 0 {
					owners[b.Address] = b.Service
				}
			}
		}
	}
	return owners
}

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
