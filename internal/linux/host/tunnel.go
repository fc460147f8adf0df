package host

import (
	"errors"
	"fmt"
	"net"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// TunnelEnd is a link that unwraps IP in IP of one family, from anyone. It sends nothing.
type TunnelEnd struct {
	Name string
	IPv4 bool
}

// Exists reports whether the link does.
func (t TunnelEnd) Exists() bool {
	_, err := netlink.LinkByName(t.Name)
	return err == nil
}

// Others reports whether another link of its kind is up. A rival is one that unwraps from anyone, as a CNI's tunl0 does. This one would take its packets.
func (t TunnelEnd) Others() (some, rival bool, err error) {
	links, err := netlink.LinkList()
	for _, link := range links {
		var remote net.IP
		if tunnel, is := link.(*netlink.Iptun); is && t.IPv4 {
			remote = tunnel.Remote
		} else if tunnel, is := link.(*netlink.Ip6tnl); is && !t.IPv4 {
			remote = tunnel.Remote
		} else {
			continue
		}
		if link.Attrs().Name != t.Name && link.Attrs().Flags&net.FlagUp != 0 {
			some, rival = true, rival || remote == nil || remote.IsUnspecified()
		}
	}
	return some, rival, err
}

// Ensure makes the link. It is "external", since the kernel's own tunl0 has the only other way to name no peer.
func (t TunnelEnd) Ensure() (err error) {
	if attrs := netlink.NewLinkAttrs(); !t.Exists() {
		attrs.Name = t.Name
		err = netlink.LinkAdd(map[bool]netlink.Link{true: &netlink.Iptun{LinkAttrs: attrs, FlowBased: true}, false: &netlink.Ip6tnl{LinkAttrs: attrs, FlowBased: true}}[t.IPv4])
	}
	if err != nil {
		return fmt.Errorf("add the link %s: %w (lbctl needs the modules ipip and ip6_tunnel, and the only external link of their kind)", t.Name, err)
	}
	link, err := loopEnd(t.Name)
	if err != nil || !t.IPv4 {
		return err
	}
	// As for a Loop.
	if err = netlink.AddrAdd(link, &netlink.Addr{IPNet: netlink.NewIPNet(net.IPv4(127, 0, 0, 109)), Scope: unix.RT_SCOPE_HOST}); errors.Is(err, unix.EEXIST) {
		err = nil
	}
	return errors.Join(err, writeSysctl("net/ipv4/conf/"+t.Name+"/rp_filter", "2"))
}

// Remove removes the link, if it exists.
func (t TunnelEnd) Remove() error {
	if link, missing := netlink.LinkByName(t.Name); missing == nil {
		return netlink.LinkDel(link)
	}
	return nil
}
