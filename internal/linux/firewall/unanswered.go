package firewall

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

// maxUnanswered bounds the time that ForgetUnanswered takes in a flood of SYNs.
const maxUnanswered = 10_000

// ForgetUnanswered has conntrack forget the masqueraded TCP connections that have had no answer from one of the backends.
//
// Once such a backend has weight 0, IPVS drops the next SYN from the same client port for as long as
// conntrack has the old one. That is the client's second try, or a new connection.
func (m Marks) ForgetUnanswered(backends map[netip.AddrPort]bool) error {
	type entry struct {
		family     uint8
		client, id []byte
	}
	var found []entry
	request := netfilterRequest(netlink.ConntrackTable<<8|nl.IPCTNL_MSG_CT_GET, unix.NLM_F_DUMP, unix.AF_UNSPEC, m.unanswered(m.served())...)
	err := nfnetlink.Ask(request, func(body []byte) {
		attributes := body[nl.SizeofNfgenmsg:]
		if backend, waits := awaitedBackend(attributes); waits && backends[backend] && len(found) < maxUnanswered {
			found = append(found, entry{body[0], slices.Clone(inner(attributes, nl.CTA_TUPLE_ORIG)), slices.Clone(inner(attributes, nl.CTA_ID))})
		}
	})
	for _, e := range found { // The ID spares a later connection from that port.
		failure := askNetfilter(netlink.ConntrackTable<<8|nl.IPCTNL_MSG_CT_DELETE, 0, e.family, nil,
			nl.NewRtAttr(nl.CTA_TUPLE_ORIG|nested, e.client), nl.NewRtAttr(nl.CTA_ID, e.id))
		if failure != nil && !errors.Is(failure, unix.ENOENT) {
			err = failure
		}
	}
	if err != nil {
		return fmt.Errorf("clear conntrack of unanswered connections: %w (lbctl needs the module nf_conntrack_netlink)", err)
	}
	return nil
}

// awaitedBackend returns from whom an entry expects replies, if it is of TCP and has had none.
func awaitedBackend(entry []byte) (backend netip.AddrPort, waits bool) {
	reply := inner(entry, nl.CTA_TUPLE_REPLY)
	addresses, ports := inner(reply, nl.CTA_TUPLE_IP), inner(reply, nl.CTA_TUPLE_PROTO)
	if !slices.Equal(inner(ports, nl.CTA_PROTO_NUM), []byte{unix.IPPROTO_TCP}) || binary.BigEndian.Uint32(inner(entry, nl.CTA_STATUS))&statusSeenReply != 0 {
		return backend, false
	}
	addr, waits := netip.AddrFromSlice(slices.Concat(inner(addresses, nl.CTA_IP_V4_SRC), inner(addresses, nl.CTA_IP_V6_SRC)))
	return netip.AddrPortFrom(addr, binary.BigEndian.Uint16(inner(ports, nl.CTA_PROTO_SRC_PORT))), waits
}
