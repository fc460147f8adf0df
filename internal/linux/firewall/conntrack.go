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
	number := func(kind int, value uint32) *nl.RtAttr { return nl.NewRtAttr(kind, nl.BEUint32Attr(value)) }
	err := askNetfilter(netlink.ConntrackTable<<8|nl.IPCTNL_MSG_CT_DELETE, 0, unix.AF_UNSPEC, nil,
		number(nl.CTA_MARK, m.direct()), number(attrMarkMask, m.Connection),
		// Spare those that have had a reply. Older kernels go by the mark alone.
		number(nl.CTA_STATUS, 0), number(attrStatusMask, statusSeenReply))
	if err != nil {
		return fmt.Errorf("clear conntrack of directly routed connections: %w (lbctl needs the module nf_conntrack_netlink)", err)
	}
	return nil
}
