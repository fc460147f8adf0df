package host

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/vishvananda/netlink/nl"
	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"
)

// WatchLinks calls onChange once it is listening, and then after each change of a link, an
// address or a default route, until ctx ends. It ignores /32 and /128 addresses, which is the
// form of every VIP. Changes come in bursts, so onChange should only wake whoever calls Links.
func WatchLinks(ctx context.Context, onChange func()) error {
	socket, err := subscribe()
	if err != nil {
		return fmt.Errorf("watch links: %w", err)
	}
	defer socket.Close()
	defer context.AfterFunc(ctx, socket.Close)()
	for {
		onChange()
		_, _, err := socket.Receive()
		if ctx.Err() != nil {
			return nil
		}
		if err != nil && !errors.Is(err, unix.ENOBUFS) { // An overflow has lost changes, and so counts as one.
			return fmt.Errorf("watch links: %w", err)
		}
	}
}

func subscribe() (*nl.NetlinkSocket, error) {
	program, err := bpf.Assemble(linkFilter)
	if err != nil {
		return nil, err
	}
	filter := make([]unix.SockFilter, len(program))
	for i, raw := range program {
		filter[i] = unix.SockFilter{Code: raw.Op, Jt: raw.Jt, Jf: raw.Jf, K: raw.K}
	}
	socket, err := nl.Subscribe(unix.NETLINK_ROUTE,
		unix.RTNLGRP_LINK, unix.RTNLGRP_IPV4_IFADDR, unix.RTNLGRP_IPV6_IFADDR, unix.RTNLGRP_IPV4_ROUTE, unix.RTNLGRP_IPV6_ROUTE)
	if err != nil {
		return nil, err
	}
	if err := unix.SetsockoptSockFprog(socket.GetFd(), unix.SOL_SOCKET, unix.SO_ATTACH_FILTER, &unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}); err != nil {
		socket.Close()
		return nil, err
	}
	return socket, nil
}

// linkFilter runs in the kernel. Each renewal of a VIP's lease is announced as a new address, and
// the pod network has many routes; with the filter, neither wakes the agent. The body of both
// an address and a route starts with the family and the prefix length, one byte each.
var linkFilter = []bpf.Instruction{
	bpf.LoadAbsolute{Off: 4, Size: 2}, // the message's type
	bpf.JumpIf{Val: loaded(unix.RTM_NEWADDR), SkipTrue: 5},
	bpf.JumpIf{Val: loaded(unix.RTM_DELADDR), SkipTrue: 4},
	bpf.JumpIf{Val: loaded(unix.RTM_NEWROUTE), SkipTrue: 1},
	bpf.JumpIf{Val: loaded(unix.RTM_DELROUTE), SkipFalse: 5},
	// A route. VPNs write a default route as two of length 1.
	bpf.LoadAbsolute{Off: unix.NLMSG_HDRLEN + 1, Size: 1},
	bpf.JumpIf{Cond: bpf.JumpGreaterThan, Val: 1, SkipTrue: 4, SkipFalse: 3},
	// An address.
	bpf.LoadAbsolute{Off: unix.NLMSG_HDRLEN, Size: 2},
	bpf.JumpIf{Val: unix.AF_INET<<8 | 32, SkipTrue: 2},
	bpf.JumpIf{Val: unix.AF_INET6<<8 | 128, SkipTrue: 1},
	bpf.RetConstant{Val: ^uint32(0)}, // keep
	bpf.RetConstant{Val: 0},          // drop
}

// loaded returns what BPF, which is big-endian, reads from a field in the machine's byte order.
func loaded(field uint16) uint32 {
	return uint32(binary.BigEndian.Uint16(binary.NativeEndian.AppendUint16(nil, field)))
}
