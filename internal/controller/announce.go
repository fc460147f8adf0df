package controller

import (
	"cmp"
	"fmt"
	"reflect"
	"slices"

	"github.com/lbctl/lbctl/internal/config"
	"github.com/lbctl/lbctl/internal/model"
)

// controlPlane is the Service of the API servers. kubeadm excludes their nodes from load balancers, but means those of other Services.
var controlPlane = model.Name{Namespace: "default", Name: "kubernetes"}

// announce tells the announcer what the node is meant, and ready, to hold.
func (c *Controller) announce() {
	self, exists := c.shared.Nodes.Get(c.Node)
	in := model.Announcement{
		Identity: c.Identity(c.view.id), NodeAddresses: c.shared.Own, Cordoned: self.Cordoned,
		Peers:    c.shared.Nodes.Peers(c.Node, c.shared.Listed),
		Revision: c.config.Revision(), Vague: c.config.Vague(), Whole: c.config.Whole(),
	}
	switch {
	case !c.Clustered:
	case !exists:
		in.Excluded = fmt.Sprintf("holding nothing: there is no Node %q; correct --node-name", c.Node)
	case !self.Selected:
		in.Excluded = "holding nothing: this Node does not match the node selector; label it, or correct --node-selector"
	}
	origins, placed, impaired := c.config.Origins(), placements(c.config.Config, self), false
	for _, entry := range c.config.VIPs {
		candidate, v := candidateOf(entry, placed), c.vips[entry.Address]
		if v == nil {
			in.Withheld = append(in.Withheld, candidate)
			continue
		}
		if v.ready {
			candidate.Forwarding = model.Forwards
		} else if v.tried {
			candidate.Forwarding = model.Failed
		}
		candidate.InCluster = origins[entry.Address] != nil && origins[entry.Address].InCluster()
		candidate.Avoided = self.Avoided && slices.ContainsFunc(entry.AllServices(), func(name model.Name) bool { return name != controlPlane })
		candidate.Impaired, candidate.LocalEndpoints = v.impaired, v.plan.LocalEndpoints
		in.VIPs, impaired = append(in.VIPs, candidate), impaired || v.impaired
	}
	for _, addr := range c.config.Invalid() {
		if origins[addr] == nil {
			in.Withheld = append(in.Withheld, model.Candidate{Address: addr})
		}
	}
	c.impaired.Store(impaired)
	if !reflect.DeepEqual(&in, c.announced) {
		c.announced = &in
		c.announcer.Set(in)
	}
}

func candidateOf(entry model.Entry, placed map[uint8]model.Placement) model.Candidate {
	vrid := cmp.Or(entry.VRID, entry.PoolVRID)
	return model.Candidate{Address: entry.Address, Interface: entry.Interface, VRID: vrid, Placement: placed[vrid]}
}

// placements returns what the pools say of a node, by VRID. Where one election has VIPs of two pools, the stricter counts.
func placements(c model.Config, node model.Node) map[uint8]model.Placement {
	byPool, byVRID := map[string]model.Placement{}, map[uint8]model.Placement{}
	for _, pool := range c.Pools {
		byPool[pool.Name] = config.Placement(pool, node)
	}
	for _, entry := range c.VIPs {
		if vrid := cmp.Or(entry.VRID, entry.PoolVRID); vrid != 0 {
			pool, _ := model.PoolOf(entry.Address, entry.Lease, c.Pools)
			byVRID[vrid] = max(byVRID[vrid], byPool[pool.Name])
		}
	}
	return byVRID
}
