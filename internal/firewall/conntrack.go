package firewall

import (
	"fmt"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

// From linux/netfilter/nfnetlink_conntrack.h and nf_conntrack_common.h.
const (
	attrMarkMask    = 21
	attrStatusMask  = 26
	statusSeenReply = 1 << 1
)

// ForgetRelayed has conntrack forget the TCP connections that this node has routed
// directly. They go on unharmed, since IPVS knows where they lead.
//
// conntrack sees no reply to them, so it takes even closed ones for open. When a client
// uses such a port again and the old backend has weight 0, IPVS would drop the SYN.
func (m Marks) ForgetRelayed() error {
	request := nl.NewNetlinkRequest(netlink.ConntrackTable<<8|nl.IPCTNL_MSG_CT_DELETE, unix.NLM_F_ACK)
	request.AddData(&nl.Nfgenmsg{NfgenFamily: unix.AF_UNSPEC, Version: nl.NFNETLINK_V0})
	request.AddData(nl.NewRtAttr(nl.CTA_MARK, nl.BEUint32Attr(m.direct())))
	request.AddData(nl.NewRtAttr(attrMarkMask, nl.BEUint32Attr(m.Connection)))
	// Spare those that have had a reply. Older kernels go by the mark alone.
	request.AddData(nl.NewRtAttr(nl.CTA_STATUS, nl.BEUint32Attr(0)))
	request.AddData(nl.NewRtAttr(attrStatusMask, nl.BEUint32Attr(statusSeenReply)))
	if _, err := request.Execute(unix.NETLINK_NETFILTER, 0); err != nil {
		return fmt.Errorf("clear conntrack of directly routed connections: %w (lbctl needs the module nf_conntrack_netlink)", err)
	}
	return nil
}
