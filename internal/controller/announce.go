package controller

import (
	"fmt"
	"net/netip"
	"reflect"

	"github.com/lbctl/lbctl/internal/election"
	"github.com/lbctl/lbctl/internal/plan"
)

func (c *Controller) ownAddresses() []netip.Addr {
	if !c.Clustered {
		return c.ownListed
	}
	self, _ := c.nodes.Get(c.Node)
	return self.Addresses
}

// announce tells the elector what the node is meant, and ready, to hold.
func (c *Controller) announce() {
	self, exists := c.nodes.Get(c.Node)
	in := election.Input{
		Identity: c.Identity(c.view.id), NodeAddresses: c.ownAddresses(), Cordoned: self.Cordoned,
		Neighbours: c.nodes.Neighbours(c.Node, c.otherNeighbours),
		Forwards:   map[netip.Addr]bool{}, Standings: map[uint8]plan.Standing{}, Impaired: map[netip.Addr]bool{},
		Incomplete: c.sources.troubled() || len(c.entries) < len(c.sources.merged.VIPs),
	}
	switch {
	case !c.Clustered:
	case !exists:
		in.Excluded = fmt.Sprintf("holding nothing: there is no Node %q; correct --node-name", c.Node)
	case !self.Selected:
		in.Excluded = "holding nothing: this Node does not match the node selector; label it, or correct --node-selector"
	}
	for _, entry := range c.sources.merged.VIPs {
		if v := c.vips[entry.Address]; v != nil {
			in.VIPs = append(in.VIPs, plan.Candidate{Address: entry.Address, Interface: entry.Interface, VRID: entry.VRID})
			if entry.VRID != 0 {
				in.Standings[entry.VRID] = max(in.Standings[entry.VRID], v.plan.Standing)
			}
			if v.impaired {
				in.Impaired[entry.Address] = true
			}
			if v.tried {
				in.Forwards[entry.Address] = v.ready
			}
		}
	}
	c.impaired.Store(len(in.Impaired) > 0)
	if !reflect.DeepEqual(&in, c.announced) {
		c.announced = &in
		c.elector.Set(in)
	}
}
