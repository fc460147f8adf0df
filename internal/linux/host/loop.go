package host

import (
	"cmp"
	"errors"
	"fmt"
	"net"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// Loop is a veth pair with both ends on this node, and the routing table that leads into it.
// A packet that the node sends with the table's mark arrives anew, and is forwarded.
type Loop struct {
	Out, In string
	// Table lends its number and its rule. It has none of its usual routes.
	Table LocalTable
}

// With ARP off, a link addresses each frame to itself. So the two ends share a MAC address.
var loopMAC = net.HardwareAddr{0x02, 'l', 'b', 'c', 't', 'l'}

// Ensure sets the Loop up for a family. It names what was missing.
func (l Loop) Ensure(ipv4 bool) (added []string, err error) {
	note := func(what string, failure error) {
		if failure == nil {
			added = append(added, what)
		} else if !errors.Is(failure, unix.EEXIST) {
			err = errors.Join(err, fmt.Errorf("add %s: %w", what, failure))
		}
	}
	if _, missing := netlink.LinkByName(l.Out); missing != nil {
		const anyPacket = 65535
		note("link "+l.Out, netlink.LinkAdd(&netlink.Veth{
			LinkAttrs: netlink.LinkAttrs{Name: l.Out, MTU: anyPacket, HardwareAddr: loopMAC, TxQLen: -1}, PeerName: l.In, PeerHardwareAddr: loopMAC, PeerTxQLen: -1,
		}))
	}
	out, outErr := loopEnd(l.Out)
	in, inErr := loopEnd(l.In)
	if outErr != nil || inErr != nil {
		return added, fmt.Errorf("%w (lbctl needs the module veth)", cmp.Or(err, outErr, inErr))
	}
	ends := []netlink.Link{out}
	if ipv4 {
		// A loose rp_filter lets in clients' packets, but only on a link that has an address. This one is local anyway.
		note("an address on "+l.In, netlink.AddrAdd(in, &netlink.Addr{IPNet: netlink.NewIPNet(net.IPv4(127, 0, 0, 108)), Scope: unix.RT_SCOPE_HOST}))
		if name := "net/ipv4/conf/" + l.In + "/rp_filter"; Sysctl(name) != "2" {
			note("a loose rp_filter on "+l.In, writeSysctl(name, "2"))
		}
	} else {
		ends = append(ends, in) // The match rpfilter of ip6tables asks for a way back by the same link.
	}
	for i, end := range ends {
		route := l.Table.route(Everything(ipv4))
		route.Type, route.Scope, route.Protocol, route.LinkIndex, route.Priority = unix.RTN_UNICAST, unix.RT_SCOPE_LINK, unix.RTPROT_KERNEL, end.Attrs().Index, 1+i
		note("the route by "+end.Attrs().Name, netlink.RouteAdd(route))
	}
	note("the rule for "+l.Out, l.Table.addRule(ipv4))
	return added, err
}

// loopEnd brings one end up, such that it sends nothing of its own.
func loopEnd(name string) (netlink.Link, error) {
	link, err := netlink.LinkByName(name)
	if err != nil {
		return nil, fmt.Errorf("link %s: %w", name, err)
	}
	if link.Attrs().Flags&net.FlagUp != 0 {
		return link, nil
	}
	_ = writeSysctl("net/ipv6/conf/"+name+"/addr_gen_mode", "1") // The node may have no IPv6.
	return link, errors.Join(netlink.LinkSetARPOff(link), netlink.LinkSetUp(link))
}

// Exists reports whether the links do.
func (l Loop) Exists() bool {
	_, err := netlink.LinkByName(l.Out)
	return err == nil
}

// Remove removes the rules and the links, and with those the routes.
func (l Loop) Remove() error {
	err := errors.Join(l.Table.RemoveRules(true), l.Table.RemoveRules(false))
	if link, missing := netlink.LinkByName(l.Out); missing == nil {
		err = errors.Join(err, netlink.LinkDel(link))
	}
	return err
}
