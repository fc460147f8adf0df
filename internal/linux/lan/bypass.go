package lan

import (
	"net/netip"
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
		_ = SendVia(Packet(icmp.Message{Type: request, Body: &icmp.Echo{Data: token}}, Nowhere(pod.Is4()), pod), pod) // A failure shows as silence.
	}
	time.Sleep(roundTime)
	known = links.saw(token)
	time.Sleep(roundTime / 2) // An answer may be between the two.
	return known && !stack.saw(token), known
}
