// Package host reads and changes this node: links, addresses, kernel modules
// and sysctls.
package host

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// Link is a network interface.
type Link struct {
	Name string
	// Up means that it is up and has carrier.
	Up bool
	// DefaultRoute means that a default route leaves through it.
	DefaultRoute bool
	// Addresses are its lasting global addresses, each with its subnet's length.
	Addresses []netip.Prefix
}

// Subnets returns the addresses that have neighbours on the link. That leaves
// out VIPs, whoever holds them: they are all /32 or /128.
func (l Link) Subnets() []netip.Prefix {
	return slices.DeleteFunc(slices.Clone(l.Addresses), netip.Prefix.IsSingleIP)
}

// Has reports whether addr is one of the link's own addresses.
func (l Link) Has(addr netip.Addr) bool {
	return slices.ContainsFunc(l.Addresses, func(p netip.Prefix) bool { return p.Addr() == addr })
}

// Links lists the interfaces other than loopback, in the kernel's order.
func Links() ([]Link, error) {
	all, err := dump(netlink.LinkList)
	if err != nil {
		return nil, fmt.Errorf("list links: %w", err)
	}
	addresses, err := listAddresses()
	if err != nil {
		return nil, err
	}
	byLink := map[int][]netip.Prefix{}
	for _, a := range addresses {
		prefix := prefixOf(a)
		if temporary := prefix.Addr().Is6() && a.Flags&unix.IFA_F_TEMPORARY != 0; prefix.Addr().IsGlobalUnicast() && !temporary {
			byLink[a.LinkIndex] = append(byLink[a.LinkIndex], prefix)
		}
	}
	defaultLink := defaultRouteLink()
	var links []Link
	for _, l := range all {
		const running = unix.IFF_UP | unix.IFF_RUNNING
		if a := l.Attrs(); a.Flags&net.FlagLoopback == 0 {
			links = append(links, Link{a.Name, a.RawFlags&running == running, a.Index == defaultLink, byLink[a.Index]})
		}
	}
	return links, nil
}

// defaultRouteLink asks the kernel how it would reach a far address. That
// sends nothing, and costs less than listing a large routing table.
func defaultRouteLink() (index int) {
	if index = LinkTo(netip.MustParseAddr("240.0.0.1")); index == 0 { // both are reserved
		index = LinkTo(netip.MustParseAddr("3fff::1"))
	}
	return index
}

// LinkTo returns the index of the link by which addr is reached, or 0.
func LinkTo(addr netip.Addr) (index int) {
	if routes, err := netlink.RouteGet(addr.AsSlice()); err == nil && len(routes) > 0 {
		return routes[0].LinkIndex
	}
	return 0
}

// dump repeats a netlink listing that a concurrent change left incomplete.
func dump[T any](list func() ([]T, error)) (all []T, err error) {
	for range 10 {
		if all, err = list(); !errors.Is(err, netlink.ErrDumpInterrupted) {
			break
		}
	}
	return all, err
}

func listAddresses() ([]netlink.Addr, error) {
	addresses, err := dump(func() ([]netlink.Addr, error) { return netlink.AddrList(nil, netlink.FAMILY_ALL) })
	if err != nil {
		return nil, fmt.Errorf("list addresses: %w", err)
	}
	return addresses, nil
}

func prefixOf(a netlink.Addr) netip.Prefix {
	addr, _ := netip.AddrFromSlice(a.IP)
	bits, _ := a.Mask.Size()
	return netip.PrefixFrom(addr.Unmap(), bits)
}
