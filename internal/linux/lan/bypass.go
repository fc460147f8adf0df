package lan

import (
	"net/netip"
	"slices"
	"time"

	"golang.org/x/net/icmp"
	"golang.org/x/net/ipv4"
	"golang.org/x/net/ipv6"
	"golang.org/x/sys/unix"
)

// Nowhere returns an address of a family that no machine has: the dummy of RFC 7600, or one of the discard prefix.
func Nowhere(ipv4 bool) netip.Addr {
	return netip.MustParseAddr(map[bool]string{true: "192.0.0.8", false: "100::6c"}[ipv4])
}

// SendAs sends an ICMP message with any source and destination, by the route to via.
func SendAs(m icmp.Message, from, to, via netip.Addr) error {
	const ttl = 64
	var (
		packet  []byte
		domain                = unix.AF_INET
		nextHop unix.Sockaddr = &unix.SockaddrInet6{Addr: via.As16()}
	)
	if via.Is4() { // The kernel fills in the length and the checksum.
		body, _ := m.Marshal(nil) // an echo cannot fail
		packet, nextHop = slices.Concat([]byte{0: 0x45, 8: ttl, 9: unix.IPPROTO_ICMP, 11: 0}, from.AsSlice(), to.AsSlice(), body), &unix.SockaddrInet4{Addr: via.As4()}
	} else {
		body, _ := m.Marshal(icmp.IPv6PseudoHeader(from.AsSlice(), to.AsSlice()))
		packet, domain = slices.Concat([]byte{0: 0x60, 5: byte(len(body)), 6: unix.IPPROTO_ICMPV6, 7: ttl}, from.AsSlice(), to.AsSlice(), body), unix.AF_INET6
	}
	fd, err := unix.Socket(domain, unix.SOCK_RAW|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, unix.IPPROTO_RAW)
	if err != nil {
		return err
	}
	defer func() { _ = unix.Close(fd) }()
	return unix.Sendto(fd, packet, 0, nextHop)
}

// BypassesNetfilter reports whether the packets that these pods of the node send to other machines
// leave without passing its network stack, as with Cilium's BPF host routing. It pings them from
// Nowhere, and looks where the answers show. If none does, it cannot tell. It takes about 100 ms.
func BypassesNetfilter(pods []netip.Addr) (bypasses, known bool) {
	stack, err := openTaps(0, echoReplies, ipProtocols...)
	if err != nil {
		return false, false
	}
	defer stack.close()
	links, err := openTaps(0, echoReplies, unix.ETH_P_ALL)
	if err != nil {
		return false, false
	}
	defer links.close()
	token := newToken()
	for _, pod := range pods {
		request := map[bool]icmp.Type{true: ipv4.ICMPTypeEcho, false: ipv6.ICMPTypeEchoRequest}[pod.Is4()]
		_ = SendAs(icmp.Message{Type: request, Body: &icmp.Echo{Data: token}}, Nowhere(pod.Is4()), pod, pod) // A failure shows as silence.
	}
	time.Sleep(roundTime)
	known = links.saw(token)
	time.Sleep(roundTime / 2) // An answer may be between the two.
	return known && !stack.saw(token), known
}
