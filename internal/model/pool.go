package model

import (
	"cmp"
	"fmt"
	"math/big"
	"net/netip"
	"slices"
)

// Pool is a stock of addresses for Services of type LoadBalancer.
type Pool struct {
	Name   string  `json:"name"`
	Ranges []Range `json:"ranges"`
	// DHCP means that it has no Ranges, and leases each address from a server.
	DHCP bool `json:"dhcp,omitempty"`
	// Edges are what its CIDRs leave out of Ranges. Only a Service that names one gets it.
	Edges []netip.Addr `json:"edges,omitempty"`
	// AvoidBuggyIPs leaves out the IPv4 addresses that end in 0 or 255.
	AvoidBuggyIPs bool `json:"avoidBuggyIPs,omitempty"`
	// Priority puts it before the pools with a higher number, or none.
	Priority int `json:"priority,omitempty"`
	// If there are Namespaces or NamespaceSelectors, it serves only the namespaces that one of them picks.
	Namespaces         []string `json:"namespaces,omitempty"`
	NamespaceSelectors []string `json:"namespaceSelectors,omitempty"`
	// If there are ServiceSelectors, it serves only the Services that one of them picks.
	ServiceSelectors []string `json:"serviceSelectors,omitempty"`
	// Method is that of the Services that name none.
	Method Method `json:"method,omitempty"`
	// OnRequest keeps it for Services that name it or one of its addresses.
	OnRequest             bool   `json:"onRequest,omitempty"`
	ShareAcrossNamespaces bool   `json:"shareAcrossNamespaces,omitempty"`
	Interface             string `json:"interface,omitempty"`
	// Nodes, unless it is empty, has the only nodes that may hold its addresses.
	Nodes NodeSet `json:"nodes,omitzero"`
	// PreferredNodes win an election. With FailBack, they also take the addresses from any other holder.
	PreferredNodes NodeSet `json:"preferredNodes,omitzero"`
	FailBack       bool    `json:"failBack,omitempty"`
	// MaxPerNamespace is how many addresses of one family each namespace may have, and MaxPorts how many ports each Service. 0 is no limit.
	MaxPerNamespace int `json:"maxPerNamespace,omitempty"`
	MaxPorts        int `json:"maxPorts,omitempty"`
	// AllowedMethods and AllowedChecks, if any, are all that a Service may ask for. The check "none" allows no other.
	AllowedMethods []Method `json:"allowedMethods,omitempty"`
	AllowedChecks  []string `json:"allowedChecks,omitempty"`
	// BackendRanges, if any, have the only endpoints that are used.
	BackendRanges []netip.Prefix `json:"backendRanges,omitempty"`
	// Routed, Announce and Advertisements are as for an Entry.
	Routed         bool     `json:"routed,omitempty"`
	Announce       Announce `json:"announce,omitempty"`
	Advertisements []string `json:"advertisements,omitempty"`
	// ServiceAdvertisements are further ones that its Services may choose.
	ServiceAdvertisements []string `json:"serviceAdvertisements,omitempty"`
}

// NodeSet is the nodes that are named, and those that one of the label selectors picks.
type NodeSet struct {
	Names     []string `json:"names,omitempty"`
	Selectors []string `json:"selectors,omitempty"`
}

// Empty reports whether the set has no names and no selectors.
func (s NodeSet) Empty() bool { return len(s.Names)+len(s.Selectors) == 0 }

// Placed reports whether the pool has a say in who holds its addresses. It then needs an election of its own.
func (p Pool) Placed() bool {
	return p.Announce.Elects() && (!p.Nodes.Empty() || !p.PreferredNodes.Empty())
}

// Offered returns the advertisements that its Services may choose.
func (p Pool) Offered() []string { return slices.Concat(p.Advertisements, p.ServiceAdvertisements) }

// Narrow returns as much of a Service's request as the pool allows. The error names what it does not.
func (p Pool) Narrow(r Request, ports int) (_ Request, err error) {
	if p.MaxPorts > 0 && ports > p.MaxPorts {
		err = fmt.Errorf("pool %s serves only the first %d ports of a Service; remove the others", p.Name, p.MaxPorts)
	}
	if r.Check.Type != "" && len(p.AllowedChecks) > 0 && !slices.Contains(p.AllowedChecks, r.Check.Type) {
		r.Check, err = Check{}, fmt.Errorf("pool %s allows only the checks %v; change or remove the annotation", p.Name, p.AllowedChecks)
	}
	if r.Method != "" && r.Method != cmp.Or(p.Method, NAT) && len(p.AllowedMethods) > 0 && !slices.Contains(p.AllowedMethods, r.Method) {
		r.Method, err = "", fmt.Errorf("pool %s allows only the methods %v; change or remove the annotation", p.Name, p.AllowedMethods)
	}
	return r, err
}

// Contains reports whether addr is in the pool's Ranges, and is not avoided.
func (p Pool) Contains(addr netip.Addr) bool {
	return !p.Avoids(addr) && slices.ContainsFunc(p.Ranges, Range{addr, addr}.Overlaps)
}

// Avoids reports whether AvoidBuggyIPs rules addr out.
func (p Pool) Avoids(addr netip.Addr) bool {
	return p.AvoidBuggyIPs && addr.Is4() && (addr.As4()[3] == 0 || addr.As4()[3] == 255)
}

// Lease is who a DHCP server takes the user of an address for. It is zero for an address that is not leased.
type Lease struct {
	Pool     string `json:"pool"`
	MAC      string `json:"mac"`
	HostName string `json:"hostName"`
	// ClientID is empty unless kube-vip has sent one.
	ClientID string `json:"clientID,omitempty"`
}

// PoolOf returns the pool that has addr, or that has leased it. One's range comes before another's edge.
func PoolOf(addr netip.Addr, lease Lease, pools []Pool) (Pool, bool) {
	leased := lease != Lease{}
	i := slices.IndexFunc(pools, func(p Pool) bool { return leased && p.DHCP && p.Name == lease.Pool || !leased && p.Contains(addr) })
	if i < 0 && !leased {
		i = slices.IndexFunc(pools, func(p Pool) bool { return slices.Contains(p.Edges, addr) && !p.Avoids(addr) })
	}
	if i < 0 {
		return Pool{}, false
	}
	return pools[i], true
}

// Size returns how many addresses the pool has, which for IPv6 may be past any integer.
func (p Pool) Size() (size float64) {
	for _, r := range p.Ranges {
		first, last := new(big.Int).SetBytes(r.First.AsSlice()), new(big.Int).SetBytes(r.Last.AsSlice())
		span, _ := new(big.Int).Sub(last, first).Float64()
		if size += span + 1; p.AvoidBuggyIPs && r.First.Is4() {
			upTo := func(n int64) int64 { return n/256 + (n+1)/256 } // how many end in 0 or 255
			size -= float64(upTo(last.Int64()) - upTo(first.Int64()-1))
		}
	}
	return size
}

// Range is the addresses from First to Last, both included.
type Range struct {
	First netip.Addr `json:"first"`
	Last  netip.Addr `json:"last"`
}

// RangeOf returns all addresses of a prefix's network.
func RangeOf(prefix netip.Prefix) Range {
	bytes := prefix.Addr().AsSlice()
	for bit := prefix.Bits(); bit < len(bytes)*8; bit++ {
		bytes[bit/8] |= 0x80 >> (bit % 8)
	}
	last, _ := netip.AddrFromSlice(bytes)
	return Range{prefix.Masked().Addr(), last}
}

func (r Range) String() string { return r.First.String() + "-" + r.Last.String() }

// Overlaps reports whether two ranges share an address.
func (r Range) Overlaps(other Range) bool {
	return r.First.Compare(other.Last) <= 0 && other.First.Compare(r.Last) <= 0
}
