package model

import (
	"net/netip"
	"slices"
)

// Overlap reports whether two links' subnets show them to be on one LAN.
func Overlap(a, b []netip.Prefix) bool {
	return slices.ContainsFunc(a, func(p netip.Prefix) bool { return slices.ContainsFunc(b, p.Overlaps) })
}

// Link is one of this node's network interfaces.
type Link struct {
	Name string
	// Index is new when the link is made again, and stays when it is renamed.
	Index int
	MAC   string
	// Master is the Index of the bridge or bond that it is a part of, or 0.
	Master int
	// Up means that it is up and has carrier.
	Up bool
	// DefaultRoute means that a default route leaves through it.
	DefaultRoute bool
	// Addresses are its lasting global addresses, each with its subnet's length.
	Addresses []netip.Prefix
}

// Subnets returns the addresses that share a subnet with other machines on the link. That leaves
// out VIPs, whoever holds them: they are all /32 or /128.
func (l Link) Subnets() (subnets []netip.Prefix) {
	for _, p := range l.Addresses {
		if !p.IsSingleIP() {
			subnets = append(subnets, p)
		}
	}
	return subnets
}

// Has reports whether addr is one of the link's own addresses.
func (l Link) Has(addr netip.Addr) bool {
	return slices.ContainsFunc(l.Addresses, func(p netip.Prefix) bool { return p.Addr() == addr })
}

// Equal reports whether two Links are the same.
func (l Link) Equal(other Link) bool {
	return l.Name == other.Name && l.Index == other.Index && l.MAC == other.MAC && l.Master == other.Master &&
		l.Up == other.Up && l.DefaultRoute == other.DefaultRoute && slices.Equal(l.Addresses, other.Addresses)
}

// OnLink reports whether addr is in a subnet of one of the links.
func OnLink(addr netip.Addr, links []Link) bool {
	return slices.ContainsFunc(links, func(l Link) bool {
		return slices.ContainsFunc(l.Subnets(), func(p netip.Prefix) bool { return p.Contains(addr) })
	})
}
