package firewall

import (
	"encoding/binary"
	"fmt"
	"math"
	"net/netip"
	"strconv"
	"time"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"github.com/lbctl/lbctl/internal/linux/host"
	"github.com/lbctl/lbctl/internal/linux/rawnl"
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
	err := askNetfilter(netlink.ConntrackTable<<8|nl.IPCTNL_MSG_CT_DELETE, 0, unix.AF_UNSPEC, nil, m.unanswered(m.direct())...)
	if err != nil {
		return fmt.Errorf("clear conntrack of directly routed connections: %w (lbctl needs the module nf_conntrack_netlink)", err)
	}
	return nil
}

// unanswered is a filter for the entries with a mark that have had no reply. Older kernels go by the mark alone.
func (m Marks) unanswered(mark uint32) []*nl.RtAttr {
	number := func(kind int, value uint32) *nl.RtAttr { return nl.NewRtAttr(kind, nl.BEUint32Attr(value)) }
	return []*nl.RtAttr{number(nl.CTA_MARK, mark), number(attrMarkMask, m.Connection), number(nl.CTA_STATUS, 0), number(attrStatusMask, statusSeenReply)}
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

// Flow is a TCP connection or a UDP flow, as its client sends it.
type Flow struct {
	Protocol       uint8
	Client, Server netip.AddrPort
}

// Ageless is the Age of a connection that conntrack has given no timestamp, which is older than those that have one.
const Ageless = math.MaxUint32 * time.Millisecond

// Tracked is what conntrack knows of a Flow.
type Tracked struct {
	// Backend is who answers it. That is the Server, unless this node rewrites its packets.
	Backend netip.Addr
	// Open is false for a TCP connection that has had no answer, is not established yet, or has been closed.
	Open bool
	// Age is the time since its first packet, or Ageless.
	Age time.Duration
}

func (f Flow) reversed() Flow { return Flow{f.Protocol, f.Server, f.Client} }

// sourceAttribute is that of a tuple's source address. The destination's is the next.
func (f Flow) sourceAttribute() uint16 {
	if f.Client.Addr().Is6() {
		return nl.CTA_IP_V6_SRC
	}
	return nl.CTA_IP_V4_SRC
}

// get calls each with the attributes of the entry that has the Flow, in either direction.
func (f Flow) get(each func(kind uint16, value []byte)) error {
	tuple := nl.NewRtAttr(nl.CTA_TUPLE_ORIG|nested, nil)
	addresses, ports := tuple.AddRtAttr(nl.CTA_TUPLE_IP|nested, nil), tuple.AddRtAttr(nl.CTA_TUPLE_PROTO|nested, nil)
	ports.AddRtAttr(nl.CTA_PROTO_NUM, []byte{f.Protocol})
	for i, end := range []netip.AddrPort{f.Client, f.Server} {
		addresses.AddRtAttr(int(f.sourceAttribute())+i, end.Addr().AsSlice())
		ports.AddRtAttr(nl.CTA_PROTO_SRC_PORT+i, nl.BEUint16Attr(end.Port()))
	}
	family := map[bool]uint8{true: unix.AF_INET, false: unix.AF_INET6}[f.Client.Addr().Is4()]
	return askNetfilter(netlink.ConntrackTable<<8|nl.IPCTNL_MSG_CT_GET, 0, family, each, tuple)
}

// serverBehind returns what the client has asked for, given a Flow that this node has rewritten for a pod.
func serverBehind(f Flow) (server netip.AddrPort, found bool) {
	err := f.reversed().get(func(kind uint16, tuple []byte) {
		if kind != nl.CTA_TUPLE_ORIG {
			return
		}
		addr, _ := netip.AddrFromSlice(inner(inner(tuple, nl.CTA_TUPLE_IP), f.sourceAttribute()+1))
		if port := inner(inner(tuple, nl.CTA_TUPLE_PROTO), nl.CTA_PROTO_DST_PORT); len(port) == 2 {
			server = netip.AddrPortFrom(addr, binary.BigEndian.Uint16(port))
		}
	})
	return server, err == nil && server.IsValid()
}

// Track looks a Flow up. It returns false if conntrack does not have it.
func Track(f Flow) (t Tracked, found bool) {
	t.Open, t.Age = true, Ageless
	answered := false
	err := f.get(func(kind uint16, value []byte) {
		switch kind {
		case nl.CTA_TUPLE_REPLY:
			t.Backend, _ = netip.AddrFromSlice(inner(inner(value, nl.CTA_TUPLE_IP), f.sourceAttribute()))
		case nl.CTA_STATUS:
			answered = binary.BigEndian.Uint32(value)&statusSeenReply != 0
		case nl.CTA_TIMESTAMP:
			if start := inner(value, nl.CTA_TIMESTAMP_START); len(start) == 8 {
				t.Age = min(max(0, time.Since(time.Unix(0, int64(binary.BigEndian.Uint64(start))))), Ageless)
			}
		case nl.CTA_PROTOINFO:
			state := inner(inner(value, nl.CTA_PROTOINFO_TCP), nl.CTA_PROTOINFO_TCP_STATE)
			t.Open = len(state) == 1 && state[0] >= nl.TCP_CONNTRACK_ESTABLISHED && state[0] <= nl.TCP_CONNTRACK_CLOSE_WAIT
		}
	})
	t.Open = t.Open && (answered || f.Protocol != unix.IPPROTO_TCP)
	return t, err == nil
}

// inner returns the value of one of the attributes in another.
func inner(outer []byte, want uint16) []byte {
	for kind, value := range rawnl.Attributes(outer) {
		if kind == want {
			return value
		}
	}
	return nil
}
