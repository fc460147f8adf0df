package controller

import (
	"context"
	"fmt"
	"net/netip"
	"slices"

	"github.com/lbctl/lbctl/internal/config"
	"github.com/lbctl/lbctl/internal/model"
	"github.com/lbctl/lbctl/internal/model/problem"
	"github.com/lbctl/lbctl/internal/plan"
)

// admit decides which of the config's VIPs the node serves, and forgets the rest.
func (c *Controller) admit(ctx context.Context, p *pass) {
	links, err := c.Links()
	if err != nil {
		p.failed = append(p.failed, key{kind: kindNodes})
	} else {
		c.links, c.shared.Local = links, map[netip.Addr]bool{}
		for _, link := range links {
			for _, prefix := range link.Addresses {
				c.shared.Local[prefix.Addr()] = true
			}
		}
		c.ownListed, c.shared.Listed = splitOwn(c.config.Neighbours, links)
	}
	if c.shared.Own = c.ownListed; c.Clustered {
		self, _ := c.shared.Nodes.Get(c.Node)
		c.shared.Own = self.Addresses
	}
	c.chooseSessions()
	p.admitted = true

	if c.Adopt != nil && c.adopted == nil {
		if written, whole := c.config.Written(); whole {
			c.adopted = written
		}
	}
	var problems []problem.Problem
	room := model.MaxVIPs - len(c.Forwarder.Owned())
	c.entries, c.users = map[netip.Addr]model.Entry{}, map[model.Name][]netip.Addr{}
	for _, entry := range c.config.VIPs {
		if !c.Forwarder.Owns(entry.Address) {
			refusal := err // with no list of links, no address is known to be safe
			if refusal == nil && room <= 0 {
				refusal = fmt.Errorf("refused: the limit of %d VIPs is reached; remove some, or let Services share them", model.MaxVIPs)
			} else if refusal == nil {
				refusal = c.admitNew(entry.Address, links)
			}
			if refusal != nil {
				problems = append(problems, problem.New(problem.AddressRefused, entry.Address, "%v", refusal))
				continue
			}
			room--
		}
		c.entries[entry.Address] = entry
		for _, name := range entry.AllServices() {
			c.users[name] = append(c.users[name], entry.Address)
		}
	}
	c.Problems.Set("admission", problems...)
	c.Problems.Set("subnets", c.poolsOffSubnet(c.config.Pools)...)
	// At boot, the node's own listed address may come up after the agent.
	c.awaitsLinks = len(problems) > 0 || !c.Clustered && len(c.shared.Listed) > 0 && len(c.ownListed) == 0

	for addr := range c.vips {
		if _, admitted := c.entries[addr]; !admitted {
			delete(c.vips, addr)
			c.health.Watch(ctx, model.VIP{Address: addr})
			c.health.Offer(model.VIP{Address: addr})
			c.Problems.Set("plan " + addr.String())
			c.Problems.Set("apply " + addr.String())
			c.Problems.Set("forward " + addr.String())
		}
	}
}

func (c *Controller) admitNew(addr netip.Addr, links []model.Link) error {
	if err := plan.NotARouter(addr, c.sessions); err != nil {
		return err
	}
	if !c.adopted[addr] {
		return plan.Admit(addr, c.shared.Nodes, c.config.Neighbours, links)
	}
	links = slices.Clone(links)
	for i, link := range links { // A predecessor may have left the VIP on one.
		links[i].Addresses = link.Subnets()
	}
	if err := plan.Admit(addr, c.shared.Nodes, c.config.Neighbours, links); err != nil {
		return err
	}
	return c.Adopt(addr)
}

// splitOwn tells this node's own addresses in a list from the rest.
func splitOwn(list []netip.Addr, links []model.Link) (own, others []netip.Addr) {
	for _, addr := range list {
		if slices.ContainsFunc(links, func(l model.Link) bool { return l.Has(addr) }) {
			own = append(own, addr)
		} else {
			others = append(others, addr)
		}
	}
	return own, others
}

func (in inputs) poolsOffSubnet(pools []model.Pool) (problems []problem.Problem) {
	self, _ := in.shared.Nodes.Get(in.shared.Self)
	for _, pool := range pools {
		if self.Selected && config.Placement(pool, self) != model.Barred {
			problems = append(problems, plan.OffSubnet(pool, in.links)...)
		}
	}
	return problems
}
