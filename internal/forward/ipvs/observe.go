package ipvs

import (
	"cmp"
	"net/netip"

	"github.com/lbctl/lbctl/internal/linux/firewall"
	"github.com/lbctl/lbctl/internal/model"
	"github.com/lbctl/lbctl/internal/model/status"
	"github.com/lbctl/lbctl/pkg/ipvs"
)

// portState is what Apply tells Observe of a port.
type portState struct{ owned, open bool }

// publish shows Observe how a VIP's ports stand after an Apply.
func (f *Forwarder) publish(vip model.VIP) {
	for _, port := range vip.Ports {
		key := keyOf(port)
		now := portState{f.ledger.ownsPort(key), f.members[vip.Address][firewall.Member{Set: firewall.Open, Key: key}]}
		if now == (portState{}) {
			f.published.Delete(key)
		} else {
			f.published.Store(key, now)
		}
	}
}

// state returns what was last published of a port.
func (f *Forwarder) state(key ipvs.Key) portState {
	stored, _ := f.published.Load(key)
	state, _ := stored.(portState)
	return state
}

// Observe sets each port's plan beside what the kernel and the Proxy have of it.
// It may run beside the other methods, and takes no lock that they need.
func (f *Forwarder) Observe(vips []model.VIP) [][]status.Port {
	var proxied [][]status.Port
	if f.Proxy != nil {
		proxied = f.Proxy.Observe(vips)
	}
	ports := make([][]status.Port, len(vips))
	for i, vip := range vips {
		for _, port := range vip.Ports {
			state := f.state(keyOf(port))
			var out status.Port
			if port.Proxy != nil {
				out, proxied[i] = proxied[i][0], proxied[i][1:]
			} else {
				out = f.observe(port, state.owned)
			}
			out.Open = state.open
			ports[i] = append(ports[i], out)
		}
	}
	return ports
}

func (f *Forwarder) observe(port model.Port, owned bool) status.Port {
	out := status.Planned(port)
	var destinations map[netip.AddrPort]ipvs.DestinationReading
	if kernel, err := cmp.Or(f.Reader, f.Table).Read(keyOf(port)); kernel != nil && err == nil && owned {
		destinations = kernel.Destinations
		out.Present, out.Traffic = true, status.Traffic{Connections: uint64(kernel.Connections), BytesIn: kernel.BytesIn, BytesOut: kernel.BytesOut}
		for _, d := range destinations {
			out.Active += d.Active
		}
	}
	for i, b := range port.Backends {
		d := destinations[b.Address]
		out.Backends[i].Present, out.Backends[i].Active, out.Backends[i].Direct = d.Weight > 0, d.Active, port.Destinations[i].Direct
	}
	return out
}
