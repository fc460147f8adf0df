package plan

import (
	"cmp"
	"maps"
	"net/netip"
	"slices"

	"github.com/lbctl/lbctl/internal/model"
	"github.com/lbctl/lbctl/internal/model/problem"
)

// weigh returns the port with its backends, all reached by NAT.
func (v *draft) weigh(c claim, in model.Snapshot) model.Port {
	addresses := slices.SortedFunc(maps.Keys(c.backends), netip.AddrPort.Compare)
	tiers := make([]tier, len(addresses))
	c.port.Backends, c.port.Destinations = slices.Grow([]model.Backend(nil), len(addresses)), slices.Grow([]model.Destination(nil), len(addresses))
	best := unusable
	for i, addr := range addresses {
		b, suspicion := c.backends[addr], ""
		if !b.own(in) && len(b.node.Addresses) > 0 {
			v.Probes = append(v.Probes, b.node.Addresses[0])
			if in.Health.Dead[b.node.Addresses[0]] {
				suspicion = model.OnDeadNode
			} else if in.Health.Unreachable[b.node.Addresses[0]] && !b.onHost(addr.Addr()) && c.masquerades() {
				suspicion = "this node cannot reach its node's pods"
			}
		}
		if check, checked := c.check(addr); checked && b.tier != unusable {
			v.Checks = append(v.Checks, check)
			if suspicion == "" && in.Health.Failing[check] != nil {
				suspicion = "it fails its check"
			}
		}
		tiers[i] = b.tier.given(suspicion != "")
		c.port.Backends = append(c.port.Backends, model.Backend{Address: addr, Service: c.port.Owner, Node: b.node.Name, OnHost: b.onHost(addr.Addr()), Reason: cmp.Or(b.absence, suspicion, b.tier.String())})
		best = min(best, tiers[i])
	}
	for i, addr := range addresses {
		d := model.Destination{Address: addr}
		if tiers[i] == best && best != unusable {
			d.Weight, c.port.Backends[i].InUse = 1, true
		}
		c.port.Destinations = append(c.port.Destinations, d)
		if c.port.Direct && c.backends[addr].own(in) {
			c.port.Near = append(c.port.Near, addr.Addr())
		}
	}
	if best == unusable {
		family := map[bool]string{true: "IPv4", false: "IPv6"}[v.Address.Is4()]
		v.reportOn(c.port.Owner, problem.NoBackends, c.port.Key, "clients are turned away: no ready %s backend in %s; check the pods' readiness, the selector and ipFamilies", family, c.claimant())
	}
	return c.port
}
