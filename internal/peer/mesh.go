package peer

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/lbctl/lbctl/internal/model"
)

const (
	// Tick is how often Send should be called, and the pace of heartbeats to a
	// neighbour that may be standing aside for us.
	Tick = 100 * time.Millisecond
	// idlePace is the pace of all other heartbeats.
	idlePace = 500 * time.Millisecond
	// freshFor is how long a node stands aside on the word of one heartbeat.
	freshFor = 450 * time.Millisecond
	// HeardFor is how long a neighbour counts as present.
	HeardFor = 1600 * time.Millisecond
)

type remote struct {
	model.PeerState
	leaving          bool // no longer a neighbour, but still in an election
	sequence         uint64
	sentAt           time.Time
	received, posted []byte // the latest bodies
}

// Mesh exchanges heartbeats. It is safe for concurrent use.
type Mesh struct {
	conn     *net.UDPConn
	port     uint16
	key      []byte
	onChange func()

	mu       sync.Mutex
	sequence uint64
	own      []netip.Addr
	peers    []*remote
	bySource map[netip.Addr]*remote
}

// Listen opens the heartbeat socket; neighbours use the same port. With a key,
// heartbeats are signed and must be. onChange runs when a neighbour has said
// something new, and must not block.
func Listen(address netip.AddrPort, key []byte, onChange func()) (*Mesh, error) {
	conn, err := net.ListenUDP("udp", net.UDPAddrFromAddrPort(address))
	if err != nil {
		return nil, fmt.Errorf("cannot listen for heartbeats (%w): free the port or set --heartbeat-port", err)
	}
	// Packets that wait for a dead neighbour's ARP reply count against the
	// socket, and must not crowd out those to the living. Best effort.
	if raw, err := conn.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { _ = unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_SNDBUFFORCE, 4<<20) })
	}
	// Starting from the clock keeps the sequence rising over a restart.
	m := &Mesh{conn: conn, port: conn.LocalAddr().(*net.UDPAddr).AddrPort().Port(), key: key, onChange: onChange, sequence: uint64(time.Now().UnixNano())}
	go m.receive()
	return m, nil
}

// Close ends the Mesh.
func (m *Mesh) Close() error { return m.conn.Close() }

// SetPeers sets this node's addresses, and whom it talks to. A node that
// is dropped stays a peer until it has left the elections or fallen silent:
// without our unicast adverts it would make itself master.
func (m *Mesh) SetPeers(own []netip.Addr, list []model.Peer) {
	m.mu.Lock()
	defer m.mu.Unlock()
	byName := map[string]*remote{}
	for _, p := range m.peers {
		p.leaving, byName[p.Name] = true, p
	}
	for _, n := range list {
		if byName[n.Name] == nil {
			byName[n.Name] = &remote{}
			m.peers = append(m.peers, byName[n.Name])
		}
		byName[n.Name].Peer, byName[n.Name].leaving = n, false
	}
	slices.SortFunc(m.peers, func(a, b *remote) int { return strings.Compare(a.Name, b.Name) })
	m.own, m.bySource = own, map[netip.Addr]*remote{}
	for _, p := range m.peers {
		for _, addr := range p.Addresses {
			if m.bySource[addr] == nil || !p.leaving {
				m.bySource[addr] = p
			}
		}
	}
}

// Peers returns the neighbours, sorted by name.
func (m *Mesh) Peers() []model.PeerState {
	m.mu.Lock()
	defer m.mu.Unlock()
	var peers []model.PeerState
	m.peers = slices.DeleteFunc(m.peers, func(p *remote) bool {
		age := time.Since(p.HeardAt)
		p.Heard, p.Fresh = age < HeardFor, age < freshFor
		gone := p.leaving && (!p.Heard || !p.Last.Active())
		if !gone {
			peers = append(peers, p.PeerState)
		}
		return gone
	})
	return peers
}

// Send sends h to each neighbour for whom it is news or is due. knows gives
// the value of KnowsYou.
func (m *Mesh) Send(h model.Heartbeat, knows func(model.PeerState) bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	bodies := map[bool][]byte{}
	unsettled := h.Unsettled() || slices.ContainsFunc(m.peers, func(p *remote) bool { return p.Heard && p.Last.Unsettled() })
	for _, p := range m.peers {
		if h.KnowsYou = knows(p.PeerState); bodies[h.KnowsYou] == nil {
			bodies[h.KnowsYou], _ = json.Marshal(h) // plain data cannot fail
		}
		body, pace := bodies[h.KnowsYou], idlePace
		if p.Heard && (unsettled || p.Last.Demotion > h.Demotion) {
			pace = Tick
		}
		if time.Since(p.sentAt) >= pace-Tick/2 || !bytes.Equal(body, p.posted) {
			m.sequence++
			m.write(encode(body, m.sequence, m.key), p.Addresses)
			p.sentAt, p.posted = time.Now(), body
		}
	}
}

// write sends from the address that the neighbour knows us by, which need not
// be the one that the kernel would pick. A failure shows as silence over there.
func (m *Mesh) write(packet []byte, to []netip.Addr) {
	destination, control := to[0], []byte(nil)
	for _, addr := range to {
		if i := slices.IndexFunc(m.own, func(a netip.Addr) bool { return a.Is4() == addr.Is4() }); i >= 0 {
			if destination = addr; addr.Is4() {
				control = unix.PktInfo4(&unix.Inet4Pktinfo{Spec_dst: m.own[i].As4()})
			} else {
				control = unix.PktInfo6(&unix.Inet6Pktinfo{Addr: m.own[i].As16()})
			}
			break
		}
	}
	_ = m.conn.SetWriteDeadline(time.Now().Add(Tick))
	_, _, _ = m.conn.WriteMsgUDPAddrPort(packet, control, netip.AddrPortFrom(destination, m.port))
}

func (m *Mesh) receive() {
	buffer := make([]byte, 1<<16)
	for {
		n, from, err := m.conn.ReadFromUDPAddrPort(buffer)
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if err == nil && m.accept(buffer[:n], from.Addr().Unmap()) {
			m.onChange()
		}
	}
}

// accept records a packet, and reports whether it was news.
func (m *Mesh) accept(packet []byte, from netip.Addr) (news bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	p := m.bySource[from]
	if p == nil {
		return false
	}
	present := time.Since(p.HeardAt) < HeardFor
	body, sequence, err := decode(packet, m.key)
	if p.Fault = err; err != nil {
		return false
	}
	// After a silence any number will do, in case its clock was set back.
	if present && sequence <= p.sequence {
		return false
	}
	if news = !p.Met || !bytes.Equal(body, p.received); news {
		var h model.Heartbeat
		if h, p.Fault = parse(body); p.Fault != nil {
			return false
		}
		p.Last, p.received = h, bytes.Clone(body)
	}
	if !present || news {
		p.sentAt = time.Time{} // it may have just started: answer at once
	}
	p.Met, p.sequence, p.HeardAt = true, sequence, time.Now()
	return news || !present
}
