package host

import (
	"encoding/binary"
	"maps"
	"net/netip"
	"time"

	"golang.org/x/sys/unix"

	"github.com/lbctl/lbctl/internal/linux/rawnl"
)

// listenerMemory outlasts the restart of a daemon.
const listenerMemory = 10 * time.Minute

var sockDiag = rawnl.Conn{Protocol: unix.NETLINK_SOCK_DIAG}

// Listeners remembers when each TCP port of 0.0.0.0 and of :: last had a listener.
type Listeners map[netip.AddrPort]time.Time

// Recent looks again, and returns those that have lately had one. On a kernel without tcp_diag there are none.
func (l Listeners) Recent() map[netip.AddrPort]bool {
	const listen, requestSize, replySize, v6Only = 10, 56, 72, 11 // from linux/inet_diag.h
	for _, everywhere := range []netip.Addr{netip.IPv4Unspecified(), netip.IPv6Unspecified()} {
		request := make([]byte, requestSize)
		request[0], request[1] = map[bool]byte{true: unix.AF_INET, false: unix.AF_INET6}[everywhere.Is4()], unix.IPPROTO_TCP
		binary.NativeEndian.PutUint32(request[4:], 1<<listen)
		_ = sockDiag.Ask(new(rawnl.Request).Message(unix.SOCK_DIAG_BY_FAMILY, unix.NLM_F_DUMP, request), func(reply []byte) {
			if port := binary.BigEndian.Uint16(reply[4:]); [16]byte(reply[8:]) == [16]byte{} {
				l[netip.AddrPortFrom(everywhere, port)] = time.Now()
				for kind, value := range rawnl.Attributes(reply[replySize:]) {
					if kind == v6Only && value[0] == 0 {
						l[netip.AddrPortFrom(netip.IPv4Unspecified(), port)] = time.Now()
					}
				}
			}
		})
	}
	maps.DeleteFunc(l, func(_ netip.AddrPort, at time.Time) bool { return time.Since(at) > listenerMemory })
	recent := make(map[netip.AddrPort]bool, len(l))
	for port := range l {
		recent[port] = true
	}
	return recent
}
