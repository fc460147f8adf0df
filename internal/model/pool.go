package model

import (
	"math/big"
	"net/netip"
	"slices"
)

// Pool is a stock of addresses for Services of type LoadBalancer.
type Pool struct {
	Name   string  `json:"name"`
	Ranges []Range `json:"ranges"`
	// Namespaces, if any, are the only ones that it serves.
	Namespaces []string `json:"namespaces,omitempty"`
	// OnRequest keeps it for Services that name it or one of its addresses.
	OnRequest             bool   `json:"onRequest,omitempty"`
	ShareAcrossNamespaces bool   `json:"shareAcrossNamespaces,omitempty"`
	Interface             string `json:"interface,omitempty"`
}

// Contains reports whether the pool has addr.
func (p Pool) Contains(addr netip.Addr) bool {
	return slices.ContainsFunc(p.Ranges, Range{addr, addr}.Overlaps)
}

// Size returns how many addresses the pool has, which for IPv6 may be past any integer.
func (p Pool) Size() (size float64) {
	for _, r := range p.Ranges {
		span, _ := new(big.Int).Sub(new(big.Int).SetBytes(r.Last.AsSlice()), new(big.Int).SetBytes(r.First.AsSlice())).Float64()
		size += span + 1
	}
	return size
}

// Serves reports whether Services of the namespace may use the pool.
func (p Pool) Serves(namespace string) bool {
	return len(p.Namespaces) == 0 || slices.Contains(p.Namespaces, namespace)
}

// Range is the addresses from First to Last, both included.
type Range struct {
	First netip.Addr `json:"first"`
	Last  netip.Addr `json:"last"`
}

func (r Range) String() string { return r.First.String() + "-" + r.Last.String() }

// Overlaps reports whether two ranges share an address.
func (r Range) Overlaps(other Range) bool {
	return r.First.Compare(other.Last) <= 0 && other.First.Compare(r.Last) <= 0
}
