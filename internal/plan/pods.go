package plan

import (
	"slices"

	"github.com/lbctl/lbctl/internal/model"
)

// masquerades reports whether the backends get TCP connections from this node's address.
func (c claim) masquerades() bool {
	return c.port.Key.Protocol == model.TCP && !c.port.Direct && !c.remote && c.request.Method != model.DSR && c.request.Method != model.DR
}

// watchPods has the way to a port's pods probed, one on each node, and the way back from those that see the client.
func (v *draft) watchPods(p *model.Port, c claim, in model.Snapshot) {
	if p.Owner == (model.Name{}) {
		return
	}
	for _, d := range p.Destinations[:len(p.Backends)] {
		b := c.backends[d.Address]
		if b.tier != ready || len(b.node.Addresses) == 0 || b.onHost(d.Address.Addr()) {
			continue
		}
		if slices.Contains(p.Near, d.Address.Addr()) {
			v.OwnPods = append(v.OwnPods, d.Address.Addr())
		}
		probe := model.PodProbe{Node: b.node.Addresses[0], Backend: d.Address, Connects: c.masquerades()}
		const mostProbes = 8 // Few nodes are probed anyway.
		if len(in.Nodes.List()) > 1 && (len(v.Pods) < mostProbes || b.own(in)) &&
			!slices.ContainsFunc(v.Pods, func(other model.PodProbe) bool { return other.Node == probe.Node && other.Connects == probe.Connects }) {
			v.Pods = append(v.Pods, probe)
		}
	}
	if in.Health.Bypassed { // Their replies come back through IPVS only if they are addressed to this node.
		p.Near = nil
	}
}
