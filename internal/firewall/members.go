package firewall

import (
	"encoding/binary"
	"errors"
	"net/netip"
	"sync"

	"github.com/vishvananda/netlink/nl"
	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"

	"github.com/lbctl/lbctl/pkg/ipvs"
)

// This file speaks netlink about members, since the library cannot carry their marks.

const (
	nested    = unix.NLA_F_NESTED
	bigEndian = unix.NLA_F_NET_BYTEORDER
)

// sharedSocket saves opening one for each member. Without it, requests do just that.
var sharedSocket = sync.OnceValue(func() map[int]*nl.SocketHandle {
	socket, err := nl.GetNetlinkSocketAt(netns.None(), netns.None(), unix.NETLINK_NETFILTER)
	if err != nil {
		return nil
	}
	return map[int]*nl.SocketHandle{unix.NETLINK_NETFILTER: {Socket: socket}}
})

func askSet(command int, name string, member *nl.RtAttr) ([][]byte, error) {
	request := nl.NewNetlinkRequest(unix.NFNL_SUBSYS_IPSET<<8|command, nl.GetIpsetFlags(command))
	request.AddData(&nl.Nfgenmsg{NfgenFamily: unix.AF_INET})
	request.AddData(nl.NewRtAttr(nl.IPSET_ATTR_PROTOCOL, nl.Uint8Attr(nl.IPSET_PROTOCOL)))
	request.AddData(nl.NewRtAttr(nl.IPSET_ATTR_SETNAME, nl.ZeroTerminated(name)))
	if member != nil {
		request.AddData(member)
	}
	request.Sockets = sharedSocket()
	replies, err := request.Execute(unix.NETLINK_NETFILTER, 0)
	if errno := unix.Errno(0); errors.As(err, &errno) && errno == nl.IPSET_ERR_TYPE_SPECIFIC {
		err = errors.New("it is full, at 65,536 members; use fewer ports or source ranges")
	} else if errno >= nl.IPSET_ERR_PRIVATE {
		err = nl.IPSetError(errno)
	}
	return replies, err
}

func (m Member) encode() *nl.RtAttr {
	data := nl.NewRtAttr(nl.IPSET_ATTR_DATA|nested, nil)
	address := func(kind int, addr netip.Addr) {
		family := map[Family]int{IPv4: nl.IPSET_ATTR_IPADDR_IPV4, IPv6: nl.IPSET_ATTR_IPADDR_IPV6}[FamilyOf(addr)]
		data.AddRtAttr(kind|nested, nil).AddRtAttr(family|bigEndian, addr.AsSlice())
	}
	address(nl.IPSET_ATTR_IP, m.Addr())
	if m.Key.Protocol != "" {
		data.AddRtAttr(nl.IPSET_ATTR_PROTO, []byte{m.Key.Protocol.Number()})
		data.AddRtAttr(nl.IPSET_ATTR_PORT|bigEndian, binary.BigEndian.AppendUint16(nil, m.Key.Address.Port()))
	}
	if m.Source.IsValid() {
		address(nl.IPSET_ATTR_IP2, m.Source.Addr())
		data.AddRtAttr(nl.IPSET_ATTR_CIDR2, []byte{byte(m.Source.Bits())})
	}
	if m.Link != "" {
		data.AddRtAttr(nl.IPSET_ATTR_IFACE, nl.ZeroTerminated(m.Link))
	}
	if m.Key.Mark != 0 { // a mark, then its mask
		data.AddRtAttr(nl.IPSET_ATTR_SKBMARK|bigEndian, binary.BigEndian.AppendUint64(nil, uint64(m.Key.Mark)<<32|0xffffffff))
	}
	return data
}

func listSet(name string, set Set) (members []Member, err error) {
	replies, err := askSet(nl.IPSET_CMD_LIST, name, nil)
	for _, reply := range replies {
		eachAttribute(reply[nl.SizeofNfgenmsg:], func(kind int, list []byte) {
			if kind == nl.IPSET_ATTR_ADT {
				eachAttribute(list, func(_ int, data []byte) { members = append(members, decodeMember(set, data)) })
			}
		})
	}
	return members, err
}

func decodeMember(set Set, data []byte) Member {
	var (
		m            = Member{Set: set}
		addr, source netip.Addr
		port         uint16
		bits         int
	)
	eachAttribute(data, func(kind int, value []byte) {
		switch kind {
		case nl.IPSET_ATTR_IP:
			addr, _ = netip.AddrFromSlice(value[unix.NLA_HDRLEN:])
		case nl.IPSET_ATTR_IP2:
			source, _ = netip.AddrFromSlice(value[unix.NLA_HDRLEN:])
		case nl.IPSET_ATTR_CIDR2:
			bits = int(value[0])
		case nl.IPSET_ATTR_PROTO:
			m.Key.Protocol = ipvs.ProtocolOf(value[0])
		case nl.IPSET_ATTR_PORT:
			port = binary.BigEndian.Uint16(value)
		case nl.IPSET_ATTR_IFACE:
			m.Link = unix.ByteSliceToString(value)
		case nl.IPSET_ATTR_SKBMARK:
			m.Key.Mark = binary.BigEndian.Uint32(value)
		}
	})
	if m.Key.Address = netip.AddrPortFrom(addr, port); source.IsValid() {
		m.Source = netip.PrefixFrom(source, bits)
	}
	return m
}

// eachAttribute walks netlink attributes that came from the kernel.
func eachAttribute(data []byte, do func(kind int, value []byte)) {
	attributes, _ := nl.ParseRouteAttr(data)
	for _, a := range attributes {
		do(int(a.Attr.Type&^(nested|bigEndian)), a.Value)
	}
}
