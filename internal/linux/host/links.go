// Package host reads and changes this node: links, addresses, kernel modules
// and sysctls.
package host

import (
	"net/netip"

	"golang.org/x/sys/unix"
)

// Link is a network interface.
type Link struct {
	Name  string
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

// kubeProxyLink has the addresses of all Services, on every node, if kube-proxy is in IPVS mode.
const kubeProxyLink = "kube-ipvs0"

// Links lists the interfaces other than loopback and kube-proxy's, in the kernel's order.
func Links() ([]Link, error) {
	all, err := listLinks(0)
	if err != nil {
		return nil, err
	}
	addresses, err := listAddresses()
	if err != nil {
		return nil, err
	}
	byLink := map[int][]netip.Prefix{}
	for _, a := range addresses {
		if temporary := a.prefix.Addr().Is6() && a.flags&unix.IFA_F_TEMPORARY != 0; a.prefix.Addr().IsGlobalUnicast() && !temporary {
			byLink[a.link] = append(byLink[a.link], a.prefix)
		}
	}
	defaultLink := defaultRouteLink()
	var links []Link
	for _, l := range all {
		const running = unix.IFF_UP | unix.IFF_RUNNING
		if l.flags&unix.IFF_LOOPBACK == 0 && l.name != kubeProxyLink {
			links = append(links, Link{l.name, l.index, l.mac, l.master, l.flags&running == running, l.index == defaultLink, byLink[l.index]})
		}
	}
	return links, nil
}

// defaultRouteLink goes by the route to a far address, which costs less than
// listing a large routing table.
func defaultRouteLink() (index int) {
	if index = LinkTo(netip.MustParseAddr("240.0.0.1")); index == 0 { // both are reserved
		index = LinkTo(netip.MustParseAddr("3fff::1"))
	}
	return index
}

// HasOwnRoute reports whether addr is reached by a route other than the default one.
func HasOwnRoute(addr netip.Addr) bool {
	route, err := routeTo(addr, unix.RTM_F_FIB_MATCH)
	return err == nil && route.bits > 0
}

// LinkTo returns the index of the link by which addr is reached, or 0.
func LinkTo(addr netip.Addr) (index int) {
	route, _ := routeTo(addr, 0)
	return route.link
}
