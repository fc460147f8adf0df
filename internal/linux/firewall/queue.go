package firewall

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/florianl/go-nfqueue/v2"
	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"
)

// QueueLength is how many packets may wait for the agent. The kernel drops further ones.
const QueueLength = 8192

// Packet waits in the kernel until it gets one verdict.
type Packet struct {
	ID uint32
	// At is when the agent got it.
	At   time.Time
	Data []byte
	// Flow is its own, or with Error the one that this ICMP message is about.
	Flow
	Error bool
	// First means that it may open a connection or a flow, and has yet to pass IPVS. Relayed means that another node has passed it on.
	First, Relayed bool
	// Last means that it is a TCP reset, after which its sender may use the port again at once.
	Last bool
	// Stray means that IPVS gives the Flow to a pod of this node, which seems not to have it. The packet goes to that pod, or is its reset.
	Stray bool
	// Circles means that it is First, and has been passed on too often. Some node's entry for the Flow is left from an earlier one.
	Circles bool
	// sequence is its number, if it is a TCP segment.
	sequence []byte
}

// Repeats reports whether a TCP segment starts where an earlier one of its Flow does, and is no shorter.
func (p Packet) Repeats(earlier Packet) bool {
	return p.sequence != nil && p.Flow == earlier.Flow && bytes.Equal(p.sequence, earlier.sequence) && len(p.Data) >= len(earlier.Data) && p.Stray == earlier.Stray
}

// Queue has the packets that the table of lookups sends to the agent.
type Queue struct {
	queue *nfqueue.Nfqueue
	reset uint32
}

// OpenQueue has handle called with each, one at a time, until ctx ends.
func OpenQueue(ctx context.Context, marks Marks, handle func(Packet)) (*Queue, error) {
	queue, err := nfqueue.Open(&nfqueue.Config{NfQueue: marks.Queue(), MaxQueueLen: QueueLength, MaxPacketLen: 0xffff, Copymode: nfqueue.NfQnlCopyPacket})
	if err != nil {
		return nil, err
	}
	q := &Queue{queue, marks.Reset()}
	_, _ = queue.SetOption(netlink.NoENOBUFS, true), queue.Con.SetReadBuffer(8<<20) // Both are best effort: a client sends again.
	err = queue.RegisterWithErrorFunc(ctx, func(a nfqueue.Attribute) int {
		p, ok := parsePacket(*a.PacketID, slices.Clone(*a.Payload))
		switch *a.Hook {
		case unix.NF_INET_FORWARD:
			p.Stray, p.Flow = true, p.reversed()
		case unix.NF_INET_LOCAL_OUT:
			p, ok = outgoing(p)
		}
		if ok {
			handle(p)
		} else {
			q.Accept(p)
		}
		return 0
	}, func(error) int { return 0 })
	if err != nil {
		return nil, fmt.Errorf("listen on the netfilter queue %d: %w (lbctl needs the module nfnetlink_queue, and the number follows from --dsr-mark)", marks.Queue(), errors.Join(err, queue.Close()))
	}
	context.AfterFunc(ctx, func() { _ = queue.Close() })
	return q, nil
}

// Accept lets the packet go on. Like the other verdicts, it fails only once the Queue is closed.
func (q *Queue) Accept(p Packet) { _ = q.queue.SetVerdict(p.ID, nfqueue.NfAccept) }

// Drop drops it.
func (q *Queue) Drop(p Packet) { _ = q.queue.SetVerdict(p.ID, nfqueue.NfDrop) }

// Reset answers it with a TCP reset.
func (q *Queue) Reset(p Packet) {
	_ = q.queue.SetVerdictWithOption(p.ID, nfqueue.NfRepeat, nfqueue.WithMark(q.reset))
}

// outgoing tells a packet that IPVS has rewritten for a pod from one that it passes on, wrapped or not.
func outgoing(p Packet) (_ Packet, ok bool) {
	switch _, body := parseFlow(p.Data); {
	case p.Protocol == unix.IPPROTO_IPIP || p.Protocol == unix.IPPROTO_IPV6:
		p, _ = parsePacket(p.ID, body)
	case !p.First:
		p.Stray = true
		p.Server, ok = serverBehind(p.Flow)
		return p, ok
	}
	p.Circles = p.First
	return p, p.Circles
}

func parsePacket(id uint32, data []byte) (p Packet, ok bool) {
	p = Packet{ID: id, At: time.Now(), Data: data}
	flow, body := parseFlow(data)
	if p.Error = flow.Protocol == unix.IPPROTO_ICMP || flow.Protocol == unix.IPPROTO_ICMPV6; p.Error && len(body) > 8 {
		flow, _ = parseFlow(body[8:]) // It quotes a reply.
		flow = flow.reversed()
	}
	switch p.Flow = flow; {
	case p.Error:
	case flow.Protocol == unix.IPPROTO_TCP && len(body) > tcpFlags:
		p.sequence, p.First, p.Last = body[4:8], body[tcpFlags]&syn != 0, body[tcpFlags]&rst != 0
	case flow.Protocol == unix.IPPROTO_UDP:
		p.First = true
	}
	if p.First {
		ttl := data[headers[FamilyOf(flow.Client.Addr())].ttl]
		p.Relayed = ttl >= lowestRelayTTL && ttl <= RelayTTL
	}
	return p, flow.Protocol == unix.IPPROTO_TCP || flow.Protocol == unix.IPPROTO_UDP
}

// parseFlow returns a zero Flow for a packet that is too short.
func parseFlow(data []byte) (_ Flow, body []byte) {
	if len(data) == 0 {
		return Flow{}, nil
	}
	h, length := headers[IPv6], 40
	if data[0]>>4 == 4 {
		h, length = headers[IPv4], max(20, int(data[0]&0xf)*4)
	}
	if len(data) < length+4 {
		return Flow{}, nil
	}
	end := func(i uint32) netip.AddrPort {
		addr, _ := netip.AddrFromSlice(data[h.source+i*h.size:][:h.size])
		return netip.AddrPortFrom(addr, binary.BigEndian.Uint16(data[length+2*int(i):]))
	}
	return Flow{data[h.protocol], end(0), end(1)}, data[length:]
}
