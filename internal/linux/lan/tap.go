package lan

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"net/netip"
	"slices"

	"golang.org/x/net/bpf"
	"golang.org/x/net/ipv4"
	"golang.org/x/net/ipv6"
	"golang.org/x/sys/unix"
)

// taps are packet sockets, which get their copy of a packet before netfilter sees it. One for ETH_P_ALL gets it
// as it arrives or leaves. One for a single protocol gets it only if tc and BPF pass it on to the network stack.
type taps []int

var ipProtocols = []uint16{unix.ETH_P_IP, unix.ETH_P_IPV6}

// openTaps opens one for each protocol, on a link or with index 0 on all.
func openTaps(link int, filter []bpf.Instruction, protocols ...uint16) (t taps, err error) {
	program, err := bpf.Assemble(filter)
	if err != nil {
		return nil, err
	}
	code := make([]unix.SockFilter, len(program))
	for i, raw := range program {
		code[i] = unix.SockFilter{Code: raw.Op, Jt: raw.Jt, Jf: raw.Jf, K: raw.K}
	}
	for _, protocol := range protocols {
		fd, err := unix.Socket(unix.AF_PACKET, unix.SOCK_DGRAM|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0) // With 0, nothing comes before the filter is set.
		if err == nil {
			t = append(t, fd)
			err = unix.SetsockoptSockFprog(fd, unix.SOL_SOCKET, unix.SO_ATTACH_FILTER, &unix.SockFprog{Len: uint16(len(code)), Filter: &code[0]})
		}
		if err == nil {
			err = unix.Bind(fd, &unix.SockaddrLinklayer{Protocol: binary.NativeEndian.Uint16(binary.BigEndian.AppendUint16(nil, protocol)), Ifindex: link})
		}
		if err != nil {
			t.close()
			return nil, fmt.Errorf("open a packet socket: %w", err)
		}
	}
	return t, nil
}

const snapshotLength = 128

var (
	anyPacket   = []bpf.Instruction{bpf.RetConstant{Val: snapshotLength}}
	echoReplies = []bpf.Instruction{
		bpf.LoadAbsolute{Off: 0, Size: 1},
		bpf.JumpIf{Val: 0x45, SkipFalse: 4}, // IPv4, with no options
		bpf.LoadAbsolute{Off: 9, Size: 1},
		bpf.JumpIf{Val: unix.IPPROTO_ICMP, SkipFalse: 7},
		bpf.LoadAbsolute{Off: ipv4.HeaderLen, Size: 1},
		bpf.JumpIf{Val: uint32(ipv4.ICMPTypeEchoReply), SkipTrue: 4, SkipFalse: 5},
		bpf.LoadAbsolute{Off: 6, Size: 1},
		bpf.JumpIf{Val: unix.IPPROTO_ICMPV6, SkipFalse: 3},
		bpf.LoadAbsolute{Off: ipv6.HeaderLen, Size: 1},
		bpf.JumpIf{Val: uint32(ipv6.ICMPTypeEchoReply), SkipFalse: 1},
		bpf.RetConstant{Val: snapshotLength},
		bpf.RetConstant{},
	}
)

// saw reports whether a packet with the token has come. With none, any packet will do. If there are senders, it must be from one of them.
func (t taps) saw(token []byte, senders ...netip.Addr) bool {
	const mostPackets = 1 << 10 // so that a flood cannot keep us here
	buffer := make([]byte, snapshotLength)
	for _, fd := range t {
		for range mostPackets {
			n, err := unix.Read(fd, buffer)
			if err != nil {
				break
			}
			from := func(addr netip.Addr) bool { return bytes.Contains(buffer[:n], addr.AsSlice()) }
			if bytes.Contains(buffer[:n], token) && (len(senders) == 0 || slices.ContainsFunc(senders, from)) {
				return true
			}
		}
	}
	return false
}

func (t taps) close() {
	for _, fd := range t {
		_ = unix.Close(fd)
	}
}
