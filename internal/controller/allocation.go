package controller

import (
	"errors"
	"net/netip"
	"slices"

	"github.com/lbctl/lbctl/internal/config"
	"github.com/lbctl/lbctl/internal/plan"
	"github.com/lbctl/lbctl/internal/pool"
	"github.com/lbctl/lbctl/internal/problem"
)

// Allocator hands out the pools' addresses; see pool.Allocator.
type Allocator interface {
	Set(*pool.Input)
	Changed()
}

// feedAllocator gives the allocator its input, or idles it. It must not work
// from part of the config: an address in the rest may be a VIP.
func (c *Controller) feedAllocator() {
	merged, nodes := c.sources.merged, c.nodes
	if c.Allocator == nil {
		var err error
		if len(merged.Pools) > 0 {
			err = errors.New("they are ignored: only an installation with a cluster and no --instance serves Services of type LoadBalancer")
		}
		c.Problems.Report("pools", problem.BadConfig, "pools", err)
		return
	}
	if !c.prunes() || !c.sources.configWhole() || len(merged.Pools) == 0 && len(c.sources.ledger.good.VIPs) == 0 {
		c.Allocator.Set(nil)
		return
	}
	links := slices.Clone(c.links)
	for i := range links { // A VIP that is on its way out is not this node's address.
		links[i].Addresses = slices.DeleteFunc(slices.Clone(links[i].Addresses), func(p netip.Prefix) bool { return c.Plane.Owns(p.Addr()) })
	}
	configured := c.sources.configured()
	self, _ := nodes.Get(c.Node)
	in := &pool.Input{Policy: c.Allocation, Records: c.view.Records}
	in.Pools = merged.Pools
	in.Reserved = func(addr netip.Addr) error {
		if configured[addr] {
			return errors.New("it is a VIP in lbctl's config; remove it there")
		}
		return plan.Admit(addr, nodes, merged.Neighbours, links)
	}
	in.Probe = func(fresh []pool.Held) map[netip.Addr]string {
		var candidates []plan.Candidate
		for _, h := range fresh {
			candidates = append(candidates, plan.Candidate{Address: h.Address, Interface: h.Interface})
		}
		return c.Probe(candidates, self.Addresses)
	}
	c.Allocator.Set(in)
}

// configured returns the addresses that the config lists, in good entries or bad.
func (s *sources) configured() map[netip.Addr]bool {
	addresses := map[netip.Addr]bool{}
	for _, src := range s.configs() {
		for addr := range src.spoiled {
			addresses[addr] = true
		}
		for _, vip := range src.good.VIPs {
			addresses[vip.Address] = true
		}
	}
	return addresses
}

func (s *sources) configWhole() bool {
	return !slices.ContainsFunc(s.configs(), func(src *source) bool { return !src.whole })
}

// readLedger takes in the allocated VIPs. A ledger that is gone is not an empty
// one, unless no pool could have filled it.
func (s *sources) readLedger(cluster *view) {
	data, found := cluster.ConfigMap(s.ledger.object)
	switch ledger, err := pool.Decode(data); {
	case cluster.stale:
	case err == nil:
		s.update(s.ledger, config.Result{Config: ledger.Config()})
	case found:
		s.unreadable(s.ledger, err.Error())
	case len(s.ledger.good.VIPs) > 0:
		s.unreadable(s.ledger, "it does not exist; lbctl rebuilds it from the Services")
	case !slices.ContainsFunc(s.configs(), func(src *source) bool { return len(src.good.Pools) > 0 }):
		s.update(s.ledger, config.Result{})
	}
}
