// Package ipvs makes services in the kernel's IPVS table match wanted ones,
// with the fewest calls. It touches only the services that it is asked about.
package ipvs

import (
	"fmt"
	"net/netip"
	"slices"
	"time"
)

// Protocol is a transport protocol, spelled as Kubernetes spells it.
type Protocol string

// The protocols that IPVS balances.
const (
	TCP  Protocol = "TCP"
	UDP  Protocol = "UDP"
	SCTP Protocol = "SCTP"
)

var protocolNumbers = map[Protocol]uint8{TCP: 6, UDP: 17, SCTP: 132}

// Number returns the protocol's number in the IP header, or 0 if it has none.
func (p Protocol) Number() uint8 { return protocolNumbers[p] }

// ProtocolOf is the inverse of Number. It returns "" for any other number.
func ProtocolOf(number uint8) Protocol {
	for p, n := range protocolNumbers {
		if n == number {
			return p
		}
	}
	return ""
}

// Key names a virtual service.
type Key struct {
	Protocol Protocol       `json:"protocol"`
	Address  netip.AddrPort `json:"address"`
	// Mark, if set, makes it a service of the packets that bear this firewall
	// mark. The kernel then knows only the family of Address.
	Mark uint32 `json:"mark,omitempty"`
}

func (k Key) String() string {
	if k.Mark != 0 {
		return fmt.Sprintf("%s/%s (mark %d)", k.Address, k.Protocol, k.Mark)
	}
	return fmt.Sprintf("%s/%s", k.Address, k.Protocol)
}

// Listed returns the key as Keys and Checksums have it.
func (k Key) Listed() Key {
	if k.Mark != 0 {
		return Key{Mark: k.Mark}
	}
	return k
}

// Service is the wanted state of a virtual service.
type Service struct {
	Key       Key
	Scheduler string
	// HashPort has the schedulers sh and mh hash the client's port with its address.
	HashPort bool
	// Persistence is how long a client stays with its destination, in whole
	// seconds. Zero means that every connection is scheduled afresh.
	Persistence  time.Duration
	Destinations []Destination
	// DrainTimeout, if set, replaces that of the Table. It is not in the kernel, and Equal ignores it.
	DrainTimeout *time.Duration
}

// Equal reports whether two Services are the same, with their Destinations in the same order.
func (s Service) Equal(other Service) bool {
	return s.Key == other.Key && s.Scheduler == other.Scheduler && s.HashPort == other.HashPort && s.Persistence == other.Persistence &&
		slices.Equal(s.Destinations, other.Destinations)
}

// Destination is a real server.
type Destination struct {
	Address netip.AddrPort
	// Weight is its share of new connections. A destination of weight 0 is in
	// the kernel only while it has connections, and a UDP one not at all: a
	// busy UDP flow never ends, so it would never drain.
	Weight int
	// Direct means direct routing: the packet goes to the next hop towards
	// Address unchanged. Otherwise its destination is rewritten.
	Direct bool
	// Reserved keeps a destination of weight 0 in the kernel, with its place in the
	// mh scheduler's table, so that all machines with this list hash alike. It
	// does not apply to UDP.
	Reserved bool
	// Kept keeps a destination of weight 0 in the kernel, whatever the protocol. It gets no place in a hash.
	Kept bool
	// Tunnel, with Direct, wraps each packet in one to Address, by IP in IP.
	Tunnel bool
}

// stays reports whether the kernel is to have it even with no connections.
func (d Destination) stays(p Protocol) bool { return d.Weight != 0 || d.Kept || d.Reserved && p != UDP }
