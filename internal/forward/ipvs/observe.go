package ipvs

import (
	"cmp"
	"maps"
	"net/netip"
	"slices"

	"github.com/lbctl/lbctl/internal/linux/firewall"
	"github.com/lbctl/lbctl/internal/model"
	"github.com/lbctl/lbctl/internal/model/status"
	"github.com/lbctl/lbctl/pkg/ipvs"
)

// portState is what Apply tells Observe of a port.
type portState struct {
	owned, open bool
	// mark is that of its second tier, or 0.
	mark uint32
}

// publish shows Observe how a VIP's ports stand after an Apply.
func (f *Forwarder) publish(vip model.VIP) {
	for _, port := range vip.Ports {
		key := keyOf(port)
		now := portState{f.ledger.ownsPort(key), f.members[vip.Address][firewall.Member{Set: firewall.Open, Key: key}], f.ledger.marks[key]}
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
				out = f.observe(port, state)
			}
			out.Open = state.open
			ports[i] = append(ports[i], out)
		}
	}
	return ports
}

func (f *Forwarder) observe(port model.Port, state portState) status.Port {
	out, table := status.Planned(port), cmp.Or(f.Reader, f.Table)
	var destinations map[netip.AddrPort]ipvs.DestinationReading
	if kernel, err := table.Read(keyOf(port)); kernel != nil && err == nil && state.owned {
		destinations = kernel.Destinations
		out.Present, out.Traffic = true, status.Traffic{Connections: uint64(kernel.Connections), BytesIn: kernel.BytesIn, BytesOut: kernel.BytesOut}
	}
	if out.Spread = port.Tiers != nil && port.Tiers.LooksUp; out.Spread && out.Present && state.mark != 0 {
		second, _ := table.Read(marked(keyOf(port), state.mark)) // With none, it has no connections.
		countWhereTheyEnd(destinations, cmp.Or(second, &ipvs.Reading{}).Destinations)
	}
	listed := map[netip.AddrPort]bool{}
	for i, b := range port.Backends {
		d, backend := destinations[b.Address], &out.Backends[i]
		backend.Present, backend.Active, backend.Direct, listed[b.Address] = d.Weight > 0, d.Active, port.Destinations[i].Direct, true
		if backend.Tunnelled = b.Tunnel.IsValid(); backend.Tunnelled {
			backend.Present, backend.Direct = b.InUse && destinations[b.Tunnel].Weight > 0, true
		}
		if !d.Direct || out.Spread {
			backend.Connections, backend.BytesOut = uint64(d.Connections), d.BytesOut
		}
	}
	for _, addr := range slices.SortedFunc(maps.Keys(destinations), netip.AddrPort.Compare) {
		if out.Active += destinations[addr].Active; !listed[addr] && destinations[addr].Active > 0 {
			out.Backends = append(out.Backends, status.Backend{Address: addr, Service: out.Service, Reason: "it is draining", Draining: true, Active: destinations[addr].Active})
		}
	}
	return out
}

// countWhereTheyEnd replaces what a first tier has passed on by what the second has taken in.
// A node that passes a connection on goes on counting it after a move, and the next holder counts it again.
func countWhereTheyEnd(first, second map[netip.AddrPort]ipvs.DestinationReading) {
	for addr, d := range first {
		if d.Direct {
			first[addr] = ipvs.DestinationReading{Weight: d.Weight, Direct: true}
		}
	}
	for addr, d := range second {
		sum := first[addr]
		sum.Active, sum.Connections, sum.BytesOut = sum.Active+d.Active, sum.Connections+d.Connections, sum.BytesOut+d.BytesOut
		first[addr] = sum
	}
}
