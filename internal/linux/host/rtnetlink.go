package host

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"sync/atomic"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"github.com/lbctl/lbctl/internal/linux/rawnl"
)

// This file has the kernel's links, addresses and routes as it sends them.

// Listings have a socket of their own, so that a renewal never waits for one.
var listings, rtnetlink = rawnl.Conn{Protocol: unix.NETLINK_ROUTE}, rawnl.Conn{Protocol: unix.NETLINK_ROUTE}

// dump repeats a listing that a concurrent change left incomplete.
func dump[T any](list func() ([]T, error)) (all []T, err error) {
	for range 10 {
		if all, err = list(); !errors.Is(err, netlink.ErrDumpInterrupted) && !errors.Is(err, rawnl.ErrInterrupted) {
			break
		}
	}
	return all, err
}

// ask returns the decoded replies to a request, of which it expects so many.
func ask[T any](request *rawnl.Request, expected int, decode func(body []byte) T) ([]T, error) {
	return dump(func() (all []T, err error) {
		all = make([]T, 0, expected)
		err = listings.Ask(request, func(body []byte) { all = append(all, decode(body)) })
		return all, err
	})
}

type rawLink struct {
	index, master   int
	flags           uint32
	name, kind, mac string
}

// listLinks returns the link with an index, or for 0 all links.
func listLinks(index int) ([]rawLink, error) {
	const skipStatistics = 1 << 3
	header, flags := nl.NewIfInfomsg(unix.AF_UNSPEC), uint16(unix.NLM_F_DUMP)
	if index != 0 {
		header.Index, flags = int32(index), 0
	}
	request := new(rawnl.Request).Message(unix.RTM_GETLINK, flags, header.Serialize()).Attribute(unix.IFLA_EXT_MASK, nl.Uint32Attr(skipStatistics))
	links, err := ask(request, 1, func(body []byte) rawLink {
		header := nl.DeserializeIfInfomsg(body)
		link := rawLink{index: int(header.Index), flags: header.Flags}
		for kind, value := range rawnl.Attributes(body[unix.SizeofIfInfomsg:]) {
			switch kind {
			case unix.IFLA_IFNAME:
				link.name = unix.ByteSliceToString(value)
			case unix.IFLA_ADDRESS:
				link.mac = net.HardwareAddr(value).String()
			case unix.IFLA_MASTER:
				link.master = int(binary.NativeEndian.Uint32(value))
			case unix.IFLA_LINKINFO:
				for kind, value := range rawnl.Attributes(value) {
					if kind == unix.IFLA_INFO_KIND {
						link.kind = unix.ByteSliceToString(value)
					}
				}
			}
		}
		return link
	})
	if err != nil {
		return nil, fmt.Errorf("list links: %w", err)
	}
	return links, nil
}

type rawAddress struct {
	prefix       netip.Prefix
	link         int
	flags, scope uint8
}

// lastAddresses is how many the last listing had. The next has about as many.
var lastAddresses atomic.Int64

func listAddresses() ([]rawAddress, error) {
	request := new(rawnl.Request).Message(unix.RTM_GETADDR, unix.NLM_F_DUMP, make([]byte, unix.SizeofIfAddrmsg))
	addresses, err := ask(request, int(lastAddresses.Load()), func(body []byte) rawAddress {
		var addr netip.Addr
		header := nl.DeserializeIfAddrmsg(body)
		bits := int(header.Prefixlen)
		for kind, value := range rawnl.Attributes(body[unix.SizeofIfAddrmsg:]) {
			if kind != unix.IFA_ADDRESS && kind != unix.IFA_LOCAL {
				continue
			}
			next, _ := netip.AddrFromSlice(value)
			if addr.IsValid() && addr != next { // The length is that of a peer's address.
				bits = next.BitLen()
			}
			if kind == unix.IFA_LOCAL || !addr.IsValid() {
				addr = next
			}
		}
		return rawAddress{netip.PrefixFrom(addr, bits), int(header.Index), header.Flags, header.Scope}
	})
	if err != nil {
		return nil, fmt.Errorf("list addresses: %w", err)
	}
	lastAddresses.Store(int64(len(addresses)))
	return addresses, nil
}

type rawRoute struct {
	kind, bits uint8
	link       int
}

// routeTo asks the kernel how it would reach addr. That sends nothing.
func routeTo(addr netip.Addr, flags uint32) (route rawRoute, err error) {
	header := nl.RtMsg{RtMsg: unix.RtMsg{Family: familyOf(addr), Dst_len: uint8(addr.BitLen()), Flags: flags}}
	request := new(rawnl.Request).Message(unix.RTM_GETROUTE, 0, header.Serialize()).Attribute(unix.RTA_DST, addr.AsSlice())
	err = rtnetlink.Ask(request, func(body []byte) {
		route.kind, route.bits = nl.DeserializeRtMsg(body).Type, nl.DeserializeRtMsg(body).Dst_len
		for kind, value := range rawnl.Attributes(body[unix.SizeofRtMsg:]) {
			if kind == unix.RTA_OIF {
				route.link = int(binary.NativeEndian.Uint32(value))
			}
		}
	})
	return route, err
}

func familyOf(addr netip.Addr) uint8 {
	if addr.Is4() {
		return unix.AF_INET
	}
	return unix.AF_INET6
}
