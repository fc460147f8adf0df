package plan

import (
	"maps"
	"net/netip"
	"slices"

	"github.com/lbctl/lbctl/internal/model"
	"github.com/lbctl/lbctl/internal/model/problem"
)

// keepLocal narrows the ports to this node's pods, and says how fit the node is to hold the VIP.
// It must have pods of all Services that have any, unless no node has.
func (v *draft) keepLocal(claims []claim, in model.Snapshot) {
	nodes := map[model.Name]map[string]bool{} // where each Service has pods
	own := map[model.Name]model.LocalEndpoints{}
	remote := onlyBehindEdges(claims)
	for i := range claims {
		claims[i].local, claims[i].remote = true, remote
	}
	if remote { // Any node that announces is as good as another, and passes the packets on.
		return
	}
	if v.ByBGP {
		v.ReadyPods = readyPods(claims)
	}
	for i := range claims {
		c := &claims[i]
		service := c.port.Owner
		for _, b := range c.backends {
			if b.tier == unusable {
				continue
			}
			if nodes[service] == nil {
				nodes[service], own[service] = map[string]bool{}, model.LocalNone
			}
			nodes[service][b.node.Name] = b.node.Announces()
		}
		if here := c.keepLocal(in); nodes[service] != nil {
			own[service] = min(own[service], here)
		}
	}
	switch fitness := slices.Collect(maps.Values(own)); {
	case len(fitness) == 0:
		v.LocalEndpoints = model.LocalNone
	case len(fitness) == 1 || haveCommonNode(nodes):
		v.LocalEndpoints = slices.Max(fitness)
	default:
		v.LocalEndpoints = slices.Min(fitness)
		for _, service := range slices.SortedFunc(maps.Keys(own), model.Name.Compare) {
			v.reportOn(service, problem.NoCommonNode, v.Address, "no node has pods of all its Services, so %s may be served as with externalTrafficPolicy: Cluster, "+
				"or with method Delegate not at all; put their pods on the same nodes", service)
		}
	}
}

// onlyBehindEdges reports whether there are pods, and all are on nodes that only forward. Delegate has no use for that.
func onlyBehindEdges(claims []claim) (some bool) {
	for _, c := range claims {
		for _, b := range c.backends {
			if b.tier != unusable && (!b.node.ForwardsOnly || c.request.Method == model.Delegate) {
				return false
			}
			some = some || b.tier != unusable
		}
	}
	return some
}

// readyPods counts them by node. Where the ports differ, the one with the most counts.
// A node that lacks pods of some Service is left out, unless all do.
func readyPods(claims []claim) map[string]int {
	most, nodes := map[string]int{}, map[model.Name]map[string]bool{}
	for _, c := range claims {
		pods := map[string]int{}
		for _, b := range c.backends {
			if b.tier != ready {
				continue
			}
			if nodes[c.port.Owner] == nil {
				nodes[c.port.Owner] = map[string]bool{}
			}
			pods[b.node.Name]++
			most[b.node.Name], nodes[c.port.Owner][b.node.Name] = max(most[b.node.Name], pods[b.node.Name]), b.node.Announces()
		}
	}
	if haveCommonNode(nodes) {
		for _, has := range nodes {
			maps.DeleteFunc(most, func(node string, _ int) bool { return !has[node] })
		}
	}
	return most
}

// haveCommonNode reports whether one node that runs lbctl has pods of every Service.
func haveCommonNode(nodes map[model.Name]map[string]bool) bool {
	services := map[string]int{}
	for _, has := range nodes {
		for node, selected := range has {
			if services[node]++; selected && services[node] == len(nodes) {
				return true
			}
		}
	}
	return false
}

// keepLocal narrows a port to this node's pods. A node with none keeps them all:
// it will not hold the VIP, but its own processes still connect through it.
func (c *claim) keepLocal(in model.Snapshot) model.LocalEndpoints {
	local, best := map[netip.AddrPort]backend{}, unusable
	for addr, b := range c.backends {
		if b.own(in) {
			check, checked := c.check(addr)
			best = min(best, b.tier.given(checked && in.Health.Failing[check] != nil))
		} else {
			b = backend{tier: unusable, node: b.node, absence: model.Foreign, elsewhere: b.tier} // listed still, so that its connections can finish
		}
		local[addr] = b
	}
	if best == unusable {
		return model.LocalNone
	}
	if c.backends, c.port.Direct = local, true; best != ready {
		return model.LocalTerminating
	}
	return model.LocalReady
}
