package controller

import (
	"context"
	"fmt"
	"net/netip"
	"slices"

	"github.com/lbctl/lbctl/internal/config"
	"github.com/lbctl/lbctl/internal/host"
	"github.com/lbctl/lbctl/internal/plan"
	"github.com/lbctl/lbctl/internal/problem"
	"github.com/lbctl/lbctl/pkg/informers"
)

// admit decides which of the config's VIPs the node serves, and forgets the rest.
func (c *Controller) admit(ctx context.Context, p *pass) {
	links, err := c.Links()
	if err != nil {
		p.failed = append(p.failed, key{kind: kindNodes})
	} else {
		c.links, c.ownListed, c.otherNeighbours = links, nil, nil
		for _, addr := range c.sources.merged.Neighbours {
			if slices.ContainsFunc(links, func(l host.Link) bool { return l.Has(addr) }) {
				c.ownListed = append(c.ownListed, addr)
			} else {
				c.otherNeighbours = append(c.otherNeighbours, addr)
			}
		}
	}

	if c.Inherit != nil && c.heirlooms == nil && c.sources.configWhole() {
		c.heirlooms = c.sources.configured()
	}
	var problems []problem.Problem
	room := plan.MaxVIPs - len(c.Plane.Owned())
	c.entries, c.users = map[netip.Addr]config.VIP{}, map[informers.Name][]netip.Addr{}
	for _, entry := range c.sources.merged.VIPs {
		if !c.Plane.Owns(entry.Address) {
			refusal := err // with no list of links, no address is known to be safe
			if refusal == nil && room <= 0 {
				refusal = fmt.Errorf("refused: the limit of %d VIPs is reached; remove some, or let Services share them", plan.MaxVIPs)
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
	// At boot, the node's own listed address may come up after the agent.
	c.awaitsLinks = len(problems) > 0 || !c.Clustered && len(c.otherNeighbours) > 0 && len(c.ownListed) == 0

	for addr := range c.vips {
		if _, admitted := c.entries[addr]; !admitted {
			delete(c.vips, addr)
			c.health.Watch(ctx, plan.VIP{Address: addr})
			c.health.Offer(plan.VIP{Address: addr})
			c.Problems.Set("plan " + addr.String())
			c.Problems.Set("apply " + addr.String())
		}
	}
}

func (c *Controller) admitNew(addr netip.Addr, links []host.Link) error {
	if !c.heirlooms[addr] {
		return plan.Admit(addr, c.nodes, c.sources.merged.Neighbours, links)
	}
	links = slices.Clone(links)
	for i, link := range links { // A predecessor may have left the VIP on one.
		links[i].Addresses = link.Subnets()
	}
	if err := plan.Admit(addr, c.nodes, c.sources.merged.Neighbours, links); err != nil {
		return err
	}
	return c.Inherit(addr)
}
