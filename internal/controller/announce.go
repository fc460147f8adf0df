package controller

import (
	"cmp"
	"fmt"
	"maps"
	"reflect"
	"slices"

	"github.com/lbctl/lbctl/internal/config"
	"github.com/lbctl/lbctl/internal/model"
	"github.com/lbctl/lbctl/internal/model/problem"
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
		Sessions: c.sessions, Advertisements: c.config.BGP.Advertisements,
	}
	switch {
	case !c.Clustered:
	case !exists:
		in.Excluded = fmt.Sprintf("holding nothing: there is no Node %q; correct --node-name", c.Node)
	case !self.Selected:
		in.Excluded = "holding nothing: this Node does not match the node selector; label it, or correct --node-selector"
	}
	origins, candidates, impaired := c.config.Origins(), c.candidates(c.config.Config), false
	for i, entry := range c.config.VIPs {
		candidate, v := candidates[i], c.vips[entry.Address]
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
		if pods := v.plan.ReadyPods; pods != nil {
			candidate.Pods, candidate.Nodes = pods[c.Node], withPods(candidate.Nodes, pods)
		}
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

// candidates returns what a config alone says of each of its VIPs on this node.
func (in inputs) candidates(c model.Config) []model.Candidate {
	self, _ := in.shared.Nodes.Get(in.shared.Self)
	placements, nodes := map[string]model.Placement{}, map[string][]string{}
	for _, pool := range c.Pools {
		if placements[pool.Name] = config.Placement(pool, self); pool.Announce.Routes() && !pool.Nodes.Empty() {
			nodes[pool.Name] = nodesOf(pool, in.shared.Nodes)
		}
	}
	list, byVRID := make([]model.Candidate, len(c.VIPs)), map[uint8]model.Placement{}
	for i, entry := range c.VIPs {
		list[i] = model.Candidate{Address: entry.Address, Interface: entry.Interface, VRID: cmp.Or(entry.VRID, entry.PoolVRID), Announce: entry.Announce, Advertisements: entry.Advertisements}
		var pool model.Pool
		if entry.Allocated {
			pool, _ = model.PoolOf(entry.Address, entry.Lease, c.Pools)
		}
		vip := &list[i]
		if vip.Routed = entry.Routed || pool.Routed || entry.Announce.Routes(); vip.VRID != 0 || !entry.Announce.Elects() { // In an ordinary group, a pool has no say.
			vip.Placement, vip.Nodes = placements[pool.Name], nodes[pool.Name]
			byVRID[vip.VRID] = max(byVRID[vip.VRID], vip.Placement)
		}
	}
	for i, vip := range list {
		if vip.VRID != 0 { // Where one election has VIPs of two pools, the stricter counts.
			list[i].Placement = byVRID[vip.VRID]
		}
		if self.ForwardsOnly {
			list[i].Placement = model.Barred
		}
	}
	return list
}

func nodesOf(pool model.Pool, all model.Nodes) []string {
	names := []string{}
	for _, node := range all.List() {
		if config.Placement(pool, node) != model.Barred {
			names = append(names, node.Name)
		}
	}
	return names
}

// withPods returns those of some nodes, or with nil of all, that have pods.
func withPods(nodes []string, pods map[string]int) []string {
	names := []string{}
	for _, name := range slices.Sorted(maps.Keys(pods)) {
		if nodes == nil || slices.Contains(nodes, name) {
			names = append(names, name)
		}
	}
	return names
}

// chooseSessions makes this node's of the config's BGP peers.
func (c *Controller) chooseSessions() {
	var problems []problem.Problem
	c.sessions, problems = c.sessionsOf(c.config.Config)
	c.Problems.Set("peers", problems...)
}

func (in inputs) sessionsOf(c model.Config) (_ []model.Session, problems []problem.Problem) {
	self, _ := in.shared.Nodes.Get(in.shared.Self)
	self.Name, self.Addresses = in.shared.Self, in.shared.Own // With no cluster, there is no Node.
	if self.ForwardsOnly {
		return nil, nil
	}
	sessions, faults := config.Sessions(c.BGP.Peers, self, in.sessions)
	for _, name := range slices.Sorted(maps.Keys(faults)) {
		problems = append(problems, problem.New(problem.BadPeer, name, "%v", faults[name]))
	}
	if len(c.BGP.Peers) == 0 && c.Routes() {
		problems = append(problems, problem.New(problem.BadPeer, "bgp", "some addresses are to be announced by BGP, and there is no peer; list the routers under bgp"))
	}
	return sessions, problems
}
