package dataplane

import (
	"fmt"
	"slices"

	"github.com/lbctl/lbctl/internal/firewall"
	"github.com/lbctl/lbctl/internal/haproxy"
	"github.com/lbctl/lbctl/internal/plan"
	"github.com/lbctl/lbctl/internal/status"
	"github.com/lbctl/lbctl/pkg/ipvs"
)

// Observe sets a port's plan beside what the drivers have of it.
func (p *Plane) Observe(port plan.Port, proxy haproxy.Stats) status.Port {
	out := status.Port{
		Port: port.Key.Address.Port(), Protocol: string(port.Key.Protocol), Method: string(port.Method), Scheduler: port.Scheduler, Service: port.Owner.String(),
		Proxied: port.Proxy != nil, Restricted: port.Restricted, SourceRanges: port.Sources,
		Open: p.members[port.Key.Address.Addr()][firewall.Member{Set: firewall.Open, Key: port.Key}],
	}
	var kernel ipvs.Reading
	if port.Proxy != nil {
		c, found := proxy.Listener(*port.Proxy)
		out.Present, out.Traffic = found, status.Traffic{Active: c.Active, Connections: c.Connections, BytesIn: c.BytesIn, BytesOut: c.BytesOut}
	} else if reading, err := p.Table.Read(port.Key); reading != nil && err == nil && p.ledger.ownsPort(port.Key) {
		kernel = *reading
		out.Present, out.Traffic = true, status.Traffic{Connections: uint64(kernel.Connections), BytesIn: kernel.BytesIn, BytesOut: kernel.BytesOut}
		for _, d := range kernel.Destinations {
			out.Active += d.Active
		}
	}
	for i, b := range port.Backends {
		backend := status.Backend{Address: b.Address, Service: b.Service.String(), Node: b.Node, Route: b.Route, InUse: b.InUse, Reason: b.Reason, Foreign: b.Reason == plan.Foreign}
		if port.Proxy != nil {
			c := proxy.Server(b.Pool, b.Address)
			backend.Present, backend.Active = c.Enabled, c.Active
		} else {
			d := kernel.Destinations[b.Address]
			backend.Present, backend.Active, backend.Direct = d.Weight > 0, d.Active, port.Destinations[i].Direct
		}
		out.Backends = append(out.Backends, backend)
	}
	return out
}

// Describe returns what Apply makes of a plan: IPVS entries as ipvsadm lists them, and the members of the sets.
func Describe(vip plan.VIP) (table []string, members []firewall.Member) {
	add := func(member firewall.Member, present bool) {
		if present && !slices.Contains(members, member) {
			members = append(members, member)
		}
	}
	add(firewall.AddressIn(firewall.VIPs, vip.Address), true)
	add(firewall.AddressIn(firewall.Closed, vip.Address), vip.Closed)
	add(firewall.AddressIn(firewall.Relayed, vip.Address), vip.Relays())
	for _, port := range vip.Ports {
		in := func(set firewall.Set, present bool) { add(firewall.Member{Set: set, Key: port.Key}, present) }
		in(firewall.Owned, port.Proxy == nil)
		in(firewall.Open, true)
		in(firewall.Refused, !port.Usable())
		in(firewall.Direct, port.Direct)
		in(firewall.Guarded, port.Restricted)
		in(firewall.Second, port.Tiers != nil)
		in(firewall.Inside, port.Tiers != nil)
		for _, source := range port.Sources {
			add(firewall.Member{Set: firewall.Allowed, Key: port.Key, Source: source}, true)
		}
		for _, addr := range port.Near {
			add(firewall.AddressIn(firewall.Near, addr), true)
		}
		if port.Proxy == nil {
			table = append(table, describe("", port.Service)...)
		}
		if port.Tiers != nil {
			table = slices.Concat(table, describe(" (second tier)", port.Tiers.Second), describe(" (from inside)", port.Tiers.Inside))
		}
	}
	return table, members
}

func describe(tier string, s ipvs.Service) []string {
	name := fmt.Sprintf("%s %s%s", s.Key.Protocol, s.Key.Address, tier)
	lines := []string{name + " " + s.Scheduler}
	if s.Persistence > 0 {
		lines[0] += fmt.Sprint(" persistent ", s.Persistence.Seconds())
	}
	for _, d := range s.Destinations {
		lines = append(lines, fmt.Sprintf("%s -> %s %s %d", name, d.Address, map[bool]string{false: "Masq", true: "Route"}[d.Direct], d.Weight))
	}
	return lines
}
