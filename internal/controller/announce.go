package controller

import (
	"fmt"
	"net/netip"
	"reflect"

	"github.com/lbctl/lbctl/internal/model"
)

// announce tells the announcer what the node is meant, and ready, to hold.
func (c *Controller) announce() {
	self, exists := c.shared.Nodes.Get(c.Node)
	in := model.Announcement{
		Identity: c.Identity(c.view.id), NodeAddresses: c.shared.Own, Cordoned: self.Cordoned,
		Peers:    c.shared.Nodes.Peers(c.Node, c.shared.Listed),
		Forwards: map[netip.Addr]bool{}, LocalEndpoints: map[uint8]model.LocalEndpoints{}, Impaired: map[netip.Addr]bool{},
		Incomplete: c.config.Vague() || len(c.config.Invalid()) > 0 || len(c.entries) < len(c.config.VIPs),
	}
	switch {
	case !c.Clustered:
	case !exists:
		in.Excluded = fmt.Sprintf("holding nothing: there is no Node %q; correct --node-name", c.Node)
	case !self.Selected:
		in.Excluded = "holding nothing: this Node does not match the node selector; label it, or correct --node-selector"
	}
	for _, entry := range c.config.VIPs {
		if v := c.vips[entry.Address]; v != nil {
			in.VIPs = append(in.VIPs, model.Candidate{Address: entry.Address, Interface: entry.Interface, VRID: entry.VRID})
			if entry.VRID != 0 {
				in.LocalEndpoints[entry.VRID] = max(in.LocalEndpoints[entry.VRID], v.plan.LocalEndpoints)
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
		c.announcer.Set(in)
	}
}
