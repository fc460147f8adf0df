package firewall

import (
	"encoding/binary"
	"errors"
	"net/netip"

	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"github.com/lbctl/lbctl/internal/linux/rawnl"
	"github.com/lbctl/lbctl/pkg/ipvs"
)

// This file speaks netlink about members, since the library cannot carry their marks.

const (
	nested    = unix.NLA_F_NESTED
	bigEndian = unix.NLA_F_NET_BYTEORDER
)

// askSet sends a command about one set.
func askSet(command int, name string, each func(kind uint16, value []byte), more ...*nl.RtAttr) error {
	attributes := []*nl.RtAttr{nl.NewRtAttr(nl.IPSET_ATTR_PROTOCOL, []byte{nl.IPSET_PROTOCOL}), nl.NewRtAttr(nl.IPSET_ATTR_SETNAME, nl.ZeroTerminated(name))}
	err := askNetfilter(uint16(unix.NFNL_SUBSYS_IPSET<<8|command), uint16(nl.GetIpsetFlags(command)), unix.AF_INET, each, append(attributes, more...)...)
	if errno := unix.Errno(0); errors.As(err, &errno) && errno == nl.IPSET_ERR_TYPE_SPECIFIC {
		err = errors.New("it is full, at 65,536 members; use fewer ports or source ranges")
	} else if errno >= nl.IPSET_ERR_PRIVATE {
		err = nl.IPSetError(errno)
	}
	return err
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

func listSet(name string, set Set, found func(Member)) error {
	return askSet(nl.IPSET_CMD_LIST, name, func(kind uint16, list []byte) {
		if kind == nl.IPSET_ATTR_ADT {
			for _, data := range rawnl.Attributes(list) {
				found(decodeMember(set, data))
			}
		}
	})
}

func decodeMember(set Set, data []byte) Member {
	var (
		m            = Member{Set: set}
		addr, source netip.Addr
		port         uint16
		bits         int
	)
	for kind, value := range rawnl.Attributes(data) {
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
	}
	if m.Key.Address = netip.AddrPortFrom(addr, port); source.IsValid() {
		m.Source = netip.PrefixFrom(source, bits)
	}
	return m
}
