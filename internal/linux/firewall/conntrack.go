package firewall

import (
	"encoding/binary"
	"fmt"
	"strconv"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"github.com/lbctl/lbctl/internal/linux/host"
)

// From linux/netfilter/nfnetlink_conntrack.h and nf_conntrack_common.h.
const (
	attrMarkMask    = 21
	attrStatusMask  = 26
	statusSeenReply = 1 << 1
	getStatsOfCPUs  = 4
	attrStatsDrop   = 10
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

// ConntrackLoad reports whether the connection table is full or nearly so, and if
// it is, how many packets it has dropped for that. Without conntrack, it is never full.
func ConntrackLoad() (full bool, dropped uint32) {
	count, _ := strconv.Atoi(host.Sysctl("net/netfilter/nf_conntrack_count"))
	if limit, _ := strconv.Atoi(host.Sysctl("net/netfilter/nf_conntrack_max")); limit == 0 || count*100 < limit*98 {
		return false, 0
	}
	_ = askNetfilter(netlink.ConntrackTable<<8|getStatsOfCPUs, unix.NLM_F_DUMP, unix.AF_UNSPEC, func(kind uint16, value []byte) {
		if kind == attrStatsDrop {
			dropped += binary.BigEndian.Uint32(value)
		}
	})
	return true, dropped
}
