package ipvs

import (
	"github.com/lbctl/lbctl/internal/forward/haproxy"
	"github.com/lbctl/lbctl/internal/linux/firewall"
	"github.com/lbctl/lbctl/internal/model"
	"github.com/lbctl/lbctl/internal/model/status"
	"github.com/lbctl/lbctl/pkg/ipvs"
)

// Observe sets each port's plan beside what the drivers have of it.
func (p *Forwarder) Observe(vips []model.VIP) [][]status.Port {
	p.mu.Lock()
	defer p.mu.Unlock()
	ports, stats := make([][]status.Port, len(vips)), p.Proxy.Stats()
	for i, vip := range vips {
		for _, port := range vip.Ports {
			ports[i] = append(ports[i], p.observe(port, stats))
		}
	}
	return ports
}

func (p *Forwarder) observe(port model.Port, proxy haproxy.Stats) status.Port {
	out := status.Port{
		Port: port.Key.Address.Port(), Protocol: string(port.Key.Protocol), Method: string(port.Method), Scheduler: port.Scheduler, Service: port.Owner.String(),
		Proxied: port.Proxy != nil, Restricted: port.Restricted, SourceRanges: port.Sources,
		Open: p.members[port.Key.Address.Addr()][firewall.Member{Set: firewall.Open, Key: keyOf(port)}],
	}
	var kernel ipvs.Reading
	if port.Proxy != nil {
		c, found := proxy.Listener(*port.Proxy)
		out.Present, out.Traffic = found, status.Traffic{Active: c.Active, Connections: c.Connections, BytesIn: c.BytesIn, BytesOut: c.BytesOut}
	} else if reading, err := p.Table.Read(keyOf(port)); reading != nil && err == nil && p.ledger.ownsPort(keyOf(port)) {
		kernel = *reading
		out.Present, out.Traffic = true, status.Traffic{Connections: uint64(kernel.Connections), BytesIn: kernel.BytesIn, BytesOut: kernel.BytesOut}
		for _, d := range kernel.Destinations {
			out.Active += d.Active
		}
	}
	for i, b := range port.Backends {
		backend := status.Backend{Address: b.Address, Service: b.Service.String(), Node: b.Node, Route: b.Route, InUse: b.InUse, Reason: b.Reason, Foreign: b.Reason == model.Foreign}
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
