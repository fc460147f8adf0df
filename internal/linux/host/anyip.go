package host

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// AnyIP is routes in the kernel's own local table, which make addresses this node's though they are on no link. So
// no kubelet or CNI can take one for the node's address. In any other table, a socket could not answer from it.
type AnyIP struct {
	// Metric tells them from all others.
	Metric int
}

func (a AnyIP) route(addr netip.Addr) *netlink.Route {
	route := LocalTable{Table: unix.RT_TABLE_LOCAL}.route(netip.PrefixFrom(addr, addr.BitLen()))
	route.Priority, route.Protocol = a.Metric, unix.RTPROT_KERNEL
	return route
}

// List returns the addresses.
func (a AnyIP) List() (addresses []netip.Addr, err error) {
	routes, err := dump(func() ([]netlink.Route, error) {
		return netlink.RouteListFiltered(netlink.FAMILY_ALL, &netlink.Route{Table: unix.RT_TABLE_LOCAL}, netlink.RT_FILTER_TABLE)
	})
	for _, r := range routes {
		if r.Priority == a.Metric && r.Dst != nil {
			addr, _ := netip.AddrFromSlice(r.Dst.IP)
			addresses = append(addresses, addr.Unmap())
		}
	}
	return addresses, err
}

// Add adds an address, unless it is there. Call EnsureStrictARP before the first of IPv4.
func (a AnyIP) Add(addr netip.Addr) error {
	if err := netlink.RouteAdd(a.route(addr)); err != nil && !errors.Is(err, unix.EEXIST) {
		return fmt.Errorf("add a local route for %s: %w", addr, err)
	}
	return nil
}

// Remove removes an address, if it is there.
func (a AnyIP) Remove(addr netip.Addr) error {
	return LocalTable{Table: unix.RT_TABLE_LOCAL}.failure("remove a route from", netlink.RouteDel(a.route(addr)))
}

// RemoveAll removes them all.
func (a AnyIP) RemoveAll() error {
	addresses, err := a.List()
	for _, addr := range addresses {
		err = errors.Join(err, a.Remove(addr))
	}
	return err
}

// EnsureStrictARP keeps the node from answering ARP for an address that is on no link, and from asking in its name.
func (AnyIP) EnsureStrictARP() (err error) {
	const ignore, announce = "net/ipv4/conf/all/arp_ignore", "net/ipv4/conf/all/arp_announce"
	if Sysctl(ignore) == "0" {
		err = writeSysctl(ignore, "1")
	}
	if Sysctl(announce) != "2" {
		err = cmp.Or(err, writeSysctl(announce, "2"))
	}
	return err
}
