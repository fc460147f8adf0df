package main

import (
	"errors"
	"net"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"
)

// FillConntrack adds assured UDP flows to a host's connection table until it takes no more.
func (m *Machine) FillConntrack(host string, _ *bool) error {
	const mostEntries, seenReplyAndAssured, seconds = 1 << 22, 0b1110, 600
	return on(host, func() error {
		socket, err := nl.GetNetlinkSocketAt(netns.None(), netns.None(), unix.NETLINK_NETFILTER)
		if err != nil {
			return err
		}
		defer socket.Close()
		sockets := map[int]*nl.SocketHandle{unix.NETLINK_NETFILTER: {Socket: socket}}
		for i := range mostEntries {
			request := nl.NewNetlinkRequest(netlink.ConntrackTable<<8|nl.IPCTNL_MSG_CT_NEW, unix.NLM_F_CREATE|unix.NLM_F_ACK)
			request.Sockets = sockets
			request.AddData(&nl.Nfgenmsg{NfgenFamily: unix.AF_INET})
			from, to := net.IP{10, byte(i >> 16), byte(i >> 8), byte(i)}, net.IP{203, 0, 113, 1}
			request.AddData(tuple(nl.CTA_TUPLE_ORIG, from, to))
			request.AddData(tuple(nl.CTA_TUPLE_REPLY, to, from))
			request.AddData(nl.NewRtAttr(nl.CTA_TIMEOUT, nl.BEUint32Attr(seconds)))
			request.AddData(nl.NewRtAttr(nl.CTA_STATUS, nl.BEUint32Attr(seenReplyAndAssured)))
			if _, err := request.Execute(unix.NETLINK_NETFILTER, 0); errors.Is(err, unix.ENOMEM) {
				return nil
			} else if err != nil {
				return err
			}
		}
		return errors.New("the connection table is too large to fill")
	})
}

func tuple(kind int, from, to net.IP) *nl.RtAttr {
	t := nl.NewRtAttr(kind|unix.NLA_F_NESTED, nil)
	addresses, ports := t.AddRtAttr(nl.CTA_TUPLE_IP|unix.NLA_F_NESTED, nil), t.AddRtAttr(nl.CTA_TUPLE_PROTO|unix.NLA_F_NESTED, nil)
	addresses.AddRtAttr(nl.CTA_IP_V4_SRC, from)
	addresses.AddRtAttr(nl.CTA_IP_V4_DST, to)
	ports.AddRtAttr(nl.CTA_PROTO_NUM, []byte{unix.IPPROTO_UDP})
	ports.AddRtAttr(nl.CTA_PROTO_SRC_PORT, nl.BEUint16Attr(9))
	ports.AddRtAttr(nl.CTA_PROTO_DST_PORT, nl.BEUint16Attr(9))
	return t
}
