package controller

import (
	"maps"
	"net/netip"
	"slices"

	"github.com/lbctl/lbctl/internal/model"
	"github.com/lbctl/lbctl/internal/model/problem"
)

// readHealth takes the probes' verdicts into the Snapshot, and reports the bad ones. It returns the VIPs that must be planned anew.
func (c *Controller) readHealth() (concerned []netip.Addr) {
	before := c.shared.Health
	c.shared.Health = c.health.Health()
	c.reportHealth()
	for addr, v := range c.vips {
		if concerns(&v.plan, before, c.shared.Health) {
			concerned = append(concerned, addr)
		}
	}
	return concerned
}

// concerns reports whether a plan depends on a verdict that has changed.
func concerns(vip *model.VIP, before, after model.Health) bool {
	return before.Bypassed != after.Bypassed ||
		slices.ContainsFunc(vip.Probes, func(n netip.Addr) bool {
			return before.Dead[n] != after.Dead[n] || before.Unreachable[n] != after.Unreachable[n]
		}) ||
		slices.ContainsFunc(vip.Checks, func(c model.BackendCheck) bool { return (before.Failing[c] == nil) != (after.Failing[c] == nil) }) ||
		slices.ContainsFunc(vip.Paths, func(p model.PathProbe) bool {
			return before.Paths[p.Path] != after.Paths[p.Path] || before.Settles(p.Path) != after.Settles(p.Path)
		})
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
