package firewall

import (
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"github.com/lbctl/lbctl/internal/linux/rawnl"
)

var nfnetlink = rawnl.Conn{Protocol: unix.NETLINK_NETFILTER}

// askNetfilter sends a message to ipset, nftables or conntrack, and calls each with every attribute of the replies.
func askNetfilter(kind, flags uint16, family uint8, each func(kind uint16, value []byte), attributes ...*nl.RtAttr) error {
	header := nl.Nfgenmsg{NfgenFamily: family}
	request := new(rawnl.Request).Message(kind, flags, header.Serialize())
	for _, a := range attributes {
		request.Append(a.Serialize())
	}
	return nfnetlink.Ask(request, func(body []byte) {
		for kind, value := range rawnl.Attributes(body[nl.SizeofNfgenmsg:]) {
			each(kind, value)
		}
	})
}
