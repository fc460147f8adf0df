package haproxy

import (
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/lbctl/lbctl/internal/model"
	"github.com/lbctl/lbctl/internal/model/status"
)

// Observe returns the ports of each VIP that have a Proxy, as HAProxy has them. It asks
// on a connection of its own, so a HAProxy that hangs holds up only the caller.
func (f *Forwarder) Observe(vips []model.VIP) [][]status.Port {
	ports, stats := make([][]status.Port, len(vips)), sync.OnceValue(f.daemon.stats)
	for i, vip := range vips {
		for _, port := range vip.Ports {
			if port.Proxy == nil {
				continue
			}
			out := status.Planned(port)
			listener, found := stats()[[2]string{listenerName(*port.Proxy), "FRONTEND"}]
			out.Present, out.Open, out.Traffic = found, found, listener.Traffic
			for j, b := range port.Backends {
				server := stats()[[2]string{backendName(b.Pool), serverName(b.Address)}]
				out.Backends[j].Present, out.Backends[j].Active = server.enabled, server.Active
				out.Backends[j].Connections, out.Backends[j].BytesOut = server.Connections, server.BytesOut
			}
			out.Backends = append(out.Backends, draining(port, stats())...)
			ports[i] = append(ports[i], out)
		}
	}
	return ports
}

// draining returns the servers that a port no longer lists, and that still have connections.
func draining(port model.Port, stats map[[2]string]counters) (backends []status.Backend) {
	for key, server := range stats {
		if server.Active == 0 || server.enabled || !server.address.IsValid() {
			continue
		}
		ours := slices.ContainsFunc(port.Proxy.Routes, func(r model.ProxyRoute) bool { return backendName(r.Backend.ID) == key[0] })
		if ours && !slices.ContainsFunc(port.Backends, func(b model.Backend) bool { return b.Address == server.address }) {
			backends = append(backends, status.Backend{Address: server.address, Service: port.Owner.String(), Reason: "it is draining", Draining: true, Active: server.Active})
		}
	}
	slices.SortFunc(backends, func(a, b status.Backend) int { return a.Address.Compare(b.Address) })
	return backends
}

// counters are those of a listener or a server, since the last reload.
type counters struct {
	status.Traffic
	// enabled means that it takes new connections.
	enabled bool
	address netip.AddrPort
}

// stats returns all counters by proxy and server, or none if HAProxy does not run or answer.
func (d *daemon) stats() map[[2]string]counters {
	p := d.serving.Load()
	if p == nil {
		return nil
	}
	text, _ := ask(p.socket, "show stat", askTimeout)
	stats := map[[2]string]counters{}
	for line := range strings.Lines(text) {
		if f := strings.Split(line, ","); len(f) > 73 { // The columns never move.
			number := func(i int) uint64 {
				n, _ := strconv.ParseUint(f[i], 10, 64) // some are empty
				return n
			}
			traffic := status.Traffic{Active: int(number(4)), Connections: number(7), BytesIn: number(8), BytesOut: number(9)}
			address, _ := netip.ParseAddrPort(f[73]) // Only a server has one.
			stats[[2]string{f[0], f[1]}] = counters{traffic, !strings.HasPrefix(f[17], "MAINT"), address}
		}
	}
	return stats
}
