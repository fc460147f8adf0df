package ipvs

import (
	"net/netip"
	"slices"
)

// bind returns the connections as the kernel must be told of them, and adds the destinations that the TCP ones lack.
// Forget can reach a connection only by its destination. Those added have weight 0, and stay until they have drained.
func (t *Table) bind(connections []Connection) []Connection {
	connections = slices.Clone(connections)
	byNAT, added := map[Key][]netip.AddrPort{}, map[Connection]bool{}
	for i := range connections {
		c := &connections[i]
		if _, known := byNAT[c.Service]; !known {
			byNAT[c.Service] = t.byNAT(c.Service)
		}
		// A connection takes on the method of its destination, which may have changed since the caller looked.
		if !c.New && slices.Contains(byNAT[c.Service], c.To.Address) {
			c.To.Address = netip.AddrPortFrom(c.To.Address.Addr(), 0)
		}
		if way := (Connection{Service: c.Service, To: c.To}); c.Service.Protocol == TCP && !c.closed && !added[way] {
			added[way] = true
			way.To.Weight = 0
			_ = t.kernel.NewDestination(c.Service.encode(), way.To.encode()) // Most are there already.
		}
	}
	return connections
}

// byNAT returns a service's destinations that are not Direct.
func (t *Table) byNAT(key Key) (addresses []netip.AddrPort) {
	destinations, _ := t.kernel.GetDestinations(key.encode()) // A service that has gone has none.
	for _, d := range destinations {
		if !readingOf(d).Direct {
			addresses = append(addresses, addrPort(d.Address, d.Port))
		}
	}
	return addresses
}
