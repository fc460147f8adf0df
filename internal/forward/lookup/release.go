package lookup

import (
	"context"
	"net/netip"
	"slices"
	"time"

	"github.com/lbctl/lbctl/internal/linux/firewall"
	"github.com/lbctl/lbctl/internal/model"
	"github.com/lbctl/lbctl/pkg/ipvs"
)

const (
	// perBatch connections fit the buffer from which the kernel reads them.
	perBatch = 512
	// A reset is dropped after resetLife. IPVS heeds one whatever its sequence number, and by then the port may have a new connection.
	resetLife = 100 * time.Millisecond
)

// found is a question that has been answered, and where its packets go.
type found struct {
	*question
	to model.Destination
}

// endsOnHost reports whether that is this node itself. IPVS would drop the packets of such a connection, unless it has made the entry.
func (f found) endsOnHost() bool {
	return slices.Contains(f.port.Near, f.to.Address.Addr()) && slices.ContainsFunc(f.port.Backends, func(b model.Backend) bool { return b.Address == f.to.Address && b.OnHost })
}

// release lets those packets go on. That takes longer than all else, so it must not keep answers from being read.
func (f *Finder) release(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case first := <-f.found:
			batch := []found{first}
			for len(batch) < perBatch && len(f.found) > 0 {
				batch = append(batch, <-f.found)
			}
			f.route(batch)
			for _, one := range batch {
				for _, p := range one.packets {
					f.passOn(p, one.to)
				}
			}
		}
	}
}

// route has IPVS pass the flows on from now on, and waits until it does. If that fails, a TCP connection's next packet asks again.
func (f *Finder) route(batch []found) {
	var connections []ipvs.Connection
	for _, one := range batch {
		if slices.ContainsFunc(one.packets, func(p firewall.Packet) bool { return p.Last && !p.Stray }) {
			continue // After a reset, the entry could replace that of the client's next connection.
		}
		c := ipvs.Connection{Service: ipvs.Key{Protocol: ipvs.ProtocolOf(one.Protocol), Address: one.Server}, To: ipvs.Destination(one.to)}
		for _, p := range slices.CompactFunc(slices.Clone(one.packets), func(a, b firewall.Packet) bool { return a.Flow == b.Flow }) {
			if c.Client, c.New = p.Client, p.First; !f.isOvertaken(p) && !one.endsOnHost() {
				connections = append(connections, c)
			}
		}
		if c.New && one.port.Tiers.Sticky { // The template serves while the agent is down, or past its limit.
			c.Client, c.Timeout = netip.AddrPortFrom(c.Client.Addr(), 0), one.port.Persistence
			connections = append(connections, c)
		}
	}
	if len(connections) > 0 {
		_ = f.backup.Add(connections)
	}
}

func (f *Finder) passOn(p firewall.Packet, to model.Destination) {
	if p.First {
		f.verdicts.Accept(p)
		return
	}
	send := f.SendVia
	if to.Tunnel {
		send = f.SendWrapped
	}
	if f.verdicts.Drop(p); !p.Stray && (!p.Last || time.Since(p.At) < resetLife) {
		_ = send(p.Data, to.Address.Addr()) // If that fails, the client sends it again.
	}
}
