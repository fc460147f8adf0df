package firewall

import (
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"github.com/lbctl/lbctl/internal/linux/rawnl"
)

var nfnetlink = rawnl.Conn{Protocol: unix.NETLINK_NETFILTER}

// netfilterRequest is a message to ipset, nftables or conntrack.
func netfilterRequest(kind, flags uint16, family uint8, attributes ...*nl.RtAttr) *rawnl.Request {
	header := nl.Nfgenmsg{NfgenFamily: family}
	request := new(rawnl.Request).Message(kind, flags, header.Serialize())
	for _, a := range attributes {
		request.Append(a.Serialize())
	}
	return request
}

// askNetfilter sends one, and calls each with every attribute of the replies.
func askNetfilter(kind, flags uint16, family uint8, each func(kind uint16, value []byte), attributes ...*nl.RtAttr) error {
	return nfnetlink.Ask(netfilterRequest(kind, flags, family, attributes...), func(body []byte) {
		for kind, value := range rawnl.Attributes(body[nl.SizeofNfgenmsg:]) {
			each(kind, value)
		}
	})
}
