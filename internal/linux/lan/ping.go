package lan

import (
	"bytes"
	"crypto/rand"
	"fmt"
	"net/netip"
	"strconv"

	"golang.org/x/net/icmp"
	"golang.org/x/net/ipv4"
	"golang.org/x/net/ipv6"
	"golang.org/x/sys/unix"
)

// Pinger has non-blocking raw sockets. Answers wait in the kernel until the
// next tick, so none can be overlooked for want of a reader's turn on the CPU.
type Pinger struct {
	v4, v6             int    // v6 is -1 on a node without IPv6
	token              []byte // the payload that marks our pings
	request4, request6 []byte
}

func newToken() []byte { return []byte("lbctl " + rand.Text()[:10]) }

// NewPinger opens the sockets.
func NewPinger() (*Pinger, error) {
	const kind = unix.SOCK_RAW | unix.SOCK_NONBLOCK | unix.SOCK_CLOEXEC
	p := &Pinger{token: newToken()}
	var err error
	if p.v4, err = unix.Socket(unix.AF_INET, kind, unix.IPPROTO_ICMP); err != nil {
		return nil, fmt.Errorf("open a socket for pings: %w", err)
	}
	p.v6, _ = unix.Socket(unix.AF_INET6, kind, unix.IPPROTO_ICMPV6)

	// All best effort. The filters spare us other ICMP. The buffers make room
	// for pings that wait for a dead node's ARP reply.
	_ = unix.SetsockoptInt(p.v4, unix.SOL_RAW, unix.ICMP_FILTER, ^(1 << ipv4.ICMPTypeEchoReply))
	var filter unix.ICMPv6Filter
	for i := range filter.Data {
		filter.Data[i] = ^uint32(0)
	}
	filter.Data[ipv6.ICMPTypeEchoReply/32] &^= 1 << (ipv6.ICMPTypeEchoReply % 32)
	_ = unix.SetsockoptICMPv6Filter(p.v6, unix.IPPROTO_ICMPV6, unix.ICMPV6_FILTER, &filter)
	for _, fd := range []int{p.v4, p.v6} {
		_ = unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_SNDBUFFORCE, 4<<20)
		_ = unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_RCVBUFFORCE, 4<<20)
	}

	echo := &icmp.Echo{ID: int(p.token[6])<<8 | int(p.token[7]), Data: p.token}
	if p.request4, err = (&icmp.Message{Type: ipv4.ICMPTypeEcho, Body: echo}).Marshal(nil); err != nil {
		return nil, err
	}
	p.request6, err = (&icmp.Message{Type: ipv6.ICMPTypeEchoRequest, Body: echo}).Marshal(nil)
	return p, err
}

// Send ignores errors: a node that we have no route to is as good as dead.
func (p *Pinger) Send(addr netip.Addr) {
	if addr.Is4() {
		_ = unix.Sendto(p.v4, p.request4, 0, &unix.SockaddrInet4{Addr: addr.As4()})
	} else {
		link, _ := strconv.Atoi(addr.Zone()) // 0 if it needs none
		_ = unix.Sendto(p.v6, p.request6, 0, &unix.SockaddrInet6{Addr: addr.As16(), ZoneId: uint32(link)})
	}
}

// Answers counts the answers of each address since the last call.
func (p *Pinger) Answers() map[netip.Addr]int {
	const mostPackets = 1 << 14 // so that a flood cannot keep us here
	answers, buffer := map[netip.Addr]int{}, make([]byte, 128)
	for _, fd := range []int{p.v4, p.v6} {
		for range mostPackets {
			n, from, err := unix.Recvfrom(fd, buffer, 0)
			if err != nil {
				break
			}
			if !bytes.HasSuffix(buffer[:n], p.token) {
				continue
			}
			switch from := from.(type) {
			case *unix.SockaddrInet4:
				answers[netip.AddrFrom4(from.Addr)]++
			case *unix.SockaddrInet6:
				answers[netip.AddrFrom16(from.Addr)]++
			}
		}
	}
	return answers
}

// Close closes the sockets.
func (p *Pinger) Close() {
	_ = unix.Close(p.v4)
	_ = unix.Close(p.v6)
}
