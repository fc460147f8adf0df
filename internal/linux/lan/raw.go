package lan

import (
	"encoding/binary"
	"net/netip"
	"slices"

	"golang.org/x/net/icmp"
	"golang.org/x/sys/unix"
)

// Packet returns an ICMP message with its IP header, from any source.
func Packet(m icmp.Message, from, to netip.Addr) []byte {
	const ttl = 64
	if from.Is6() {
		body, _ := m.Marshal(icmp.IPv6PseudoHeader(from.AsSlice(), to.AsSlice())) // an echo cannot fail
		return slices.Concat([]byte{0: 0x60, 5: byte(len(body)), 6: unix.IPPROTO_ICMPV6, 7: ttl}, from.AsSlice(), to.AsSlice(), body)
	}
	body, _ := m.Marshal(nil)
	header, sum := slices.Concat([]byte{0: 0x45, 3: byte(20 + len(body)), 8: ttl, 9: unix.IPPROTO_ICMP, 11: 0}, from.AsSlice(), to.AsSlice()), 0
	for word := range slices.Chunk(header, 2) {
		sum += int(binary.BigEndian.Uint16(word))
	}
	binary.BigEndian.PutUint16(header[10:], ^uint16(sum%0xffff))
	return append(header, body...)
}

// SendVia sends a whole IP packet by the route to via, whatever its own destination.
func SendVia(packet []byte, via netip.Addr) error { return sendRaw(unix.IPPROTO_RAW, packet, via) }

// SendWrapped sends one to another machine by IP in IP.
func SendWrapped(packet []byte, to netip.Addr) error {
	return sendRaw(map[bool]int{true: unix.IPPROTO_IPIP, false: unix.IPPROTO_IPV6}[to.Is4()], packet, to)
}

func sendRaw(protocol int, packet []byte, to netip.Addr) error {
	var (
		domain                = unix.AF_INET6
		address unix.Sockaddr = &unix.SockaddrInet6{Addr: to.As16()}
	)
	if to.Is4() {
		domain, address = unix.AF_INET, &unix.SockaddrInet4{Addr: to.As4()}
	}
	fd, err := unix.Socket(domain, unix.SOCK_RAW|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, protocol)
	if err != nil {
		return err
	}
	defer func() { _ = unix.Close(fd) }()
	return unix.Sendto(fd, packet, 0, address)
}
