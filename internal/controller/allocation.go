package controller

import (
	"cmp"
	"errors"
	"maps"
	"net/netip"
	"slices"

	"github.com/lbctl/lbctl/internal/ipam"
	"github.com/lbctl/lbctl/internal/model"
	"github.com/lbctl/lbctl/internal/model/problem"
	"github.com/lbctl/lbctl/internal/plan"
)

// Allocator hands out the pools' addresses; see ipam.Allocator.
type Allocator interface {
	Set(*ipam.Input)
	Changed()
}

// feedAllocator gives the allocator its input, or idles it. It must not work
// from part of the config: an address in the rest may be a VIP.
func (c *Controller) feedAllocator() {
	merged, nodes, sessions := c.config, c.shared.Nodes, c.sessions
	if c.Allocator == nil {
		var err error
		if len(merged.Pools) > 0 {
			err = errors.New("they are ignored: only an installation with a cluster and no --instance serves Services of type LoadBalancer")
		}
		c.Problems.Report("pools", problem.BadConfig, "pools", err)
		return
	}
	configured, whole := merged.Written()
	allocated := slices.ContainsFunc(merged.VIPs, func(entry model.Entry) bool { return entry.Allocated })
	if !c.prunes() || !whole || len(merged.Pools) == 0 && !allocated {
		c.Allocator.Set(nil)
		return
	}
	// An address on a link may be another tool's VIP, which its Service is to keep. So it only counts as one that answers.
	links, here := slices.Clone(c.links), map[netip.Addr]string{}
	for i, link := range links {
		links[i].Addresses = nil
		for _, subnet := range link.Subnets() {
			links[i].Addresses = append(links[i].Addresses, subnet.Masked())
		}
		for _, p := range link.Addresses {
			if !c.Forwarder.Owns(p.Addr()) { // or else it is a VIP on its way out
				here[p.Addr()] = link.Name + " of node " + c.Node
			}
		}
	}
	self, _ := nodes.Get(c.Node)
	in := &ipam.Input{Policy: c.Allocation, Records: c.view.Records}
	in.Pools, in.Identity = merged.Pools, c.Identity(c.view.id)
	in.Reserved = func(addr netip.Addr) error {
		if configured[addr] {
			return errors.New("it is a VIP in lbctl's config; remove it there")
		}
		return cmp.Or(plan.NotARouter(addr, sessions), plan.Admit(addr, nodes, merged.Neighbours, links))
	}
	in.Probe = func(fresh []ipam.Held) map[netip.Addr]string {
		var candidates []model.Candidate
		for _, h := range fresh {
			// A router may answer for all that it routes, so such an address is not asked about.
			if h.Announce.Elects() || model.OnLink(h.Address, links) {
				candidates = append(candidates, model.Candidate{Address: h.Address, Interface: h.Interface})
			}
		}
		answers := maps.Clone(here)
		maps.Copy(answers, c.Probe(candidates, self.Addresses))
		return answers
	}
	c.Allocator.Set(in)
}
