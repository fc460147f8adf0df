package plan

import (
	"cmp"
	"maps"
	"net/netip"
	"slices"

	"github.com/lbctl/lbctl/internal/model"
	"github.com/lbctl/lbctl/internal/model/problem"
)

// Whoever may write a Service or an EndpointSlice chooses its ports and backends. This file keeps that from harming others.

// screen leaves out the endpoints that no Service may have.
func (v *draft) screen(service model.Name, backends map[netip.AddrPort]backend, in model.Snapshot) {
	for addr := range backends {
		var why string
		_, isNode := in.Nodes.WithAddress(addr.Addr())
		switch _, isVIP := in.VIPs[addr.Addr()]; {
		// A node has addresses among the pods too, which no other node knows of.
		case addr.Port() == in.AgentPort && (isNode || isVIP || in.Local[addr.Addr()] || len(in.Pool.BackendRanges) > 0):
			why = "on lbctl's own port; name another port"
		case isVIP && v.Pooled:
			why = "that are VIPs, which could make a loop; name the pods"
		case len(in.Pool.BackendRanges) > 0 && !slices.ContainsFunc(in.Pool.BackendRanges, func(p netip.Prefix) bool { return p.Contains(addr.Addr()) }):
			why = "outside the backendRanges of pool " + in.Pool.Name + "; name pods, or use another pool"
		default:
			continue
		}
		delete(backends, addr)
		v.reportOn(service, problem.BackendRefused, v.Address, "Service %s has endpoints %s", service, why)
	}
	v.limitBackends(service, backends)
}

// takesANodesPort refuses HAProxy a port that one of the node's programs has, or may want back after a restart.
// HAProxy's own failure would have the node yield the VIP's group, with other namespaces' VIPs in it.
func (v *draft) takesANodesPort(p model.Port, in model.Snapshot) bool {
	if p.Proxy == nil || !v.busy(p, in) {
		return false
	}
	v.reportOn(p.Owner, problem.PortBusy, p.Key, "a program on %s listens on that port of all addresses, or lately has; use the method DSR or NAT, or another port", in.Self)
	return true
}

func (v *draft) busy(p model.Port, in model.Snapshot) bool {
	everywhere := map[bool]netip.Addr{true: netip.IPv4Unspecified(), false: netip.IPv6Unspecified()}[v.Address.Is4()]
	return v.Pooled && in.Listeners[netip.AddrPortFrom(everywhere, p.Key.Address.Port())]
}

// A port has its own copy of its source ranges, until its Service has bundleFrom copies. A pool's address may have mostRanges in the kernel.
const bundleFrom, mostRanges = 64, 4096

// bundle has the Service with the most copies of source ranges share one. The kernel's sets can do that for one Service of a VIP.
func (v *draft) bundle() {
	copies, most := map[model.Name]int{}, bundleFrom
	var largest *model.Port
	for _, p := range v.Ports {
		if copies[p.Owner] += len(p.Sources); copies[p.Owner] > max(most, len(p.Sources)) {
			most, largest = copies[p.Owner], &p
		}
	}
	if largest != nil {
		copies[largest.Owner] = len(largest.Sources)
	}
	refused, room := map[model.Name]bool{}, mostRanges
	for _, name := range slices.SortedFunc(maps.Keys(copies), func(a, b model.Name) int { return cmp.Or(copies[a]-copies[b], a.Compare(b)) }) {
		if room -= copies[name]; room < 0 && v.Pooled {
			refused[name] = true
			v.reportOn(name, problem.ApplyFailed, v.Address, "Service %s admits no one, since its address would have over %d source ranges; merge some, or give it an address of its own", name, mostRanges)
		}
	}
	for i, p := range v.Ports {
		if refused[p.Owner] {
			v.Ports[i].Sources = nil
		} else if largest != nil && (p.Owner == largest.Owner || !v.Pooled) { // All ports of an entry in the config have the same.
			v.Ports[i].Bundled = p.Restricted
		}
	}
}
