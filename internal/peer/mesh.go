package peer

import (
	"bytes"
	"encoding/json"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/lbctl/lbctl/internal/model"
)

// idlePace is the pace of heartbeats while no one may be yielding.
const idlePace = 500 * time.Millisecond

type remote struct {
	model.PeerState
	leaving          bool // no longer listed, but still in an election
	sequence         uint64
	sentAt           time.Time
	received, posted []byte // the latest bodies
	// wantedAt is when there was last a reason to watch it, and due is from when its silence counts.
	wantedAt, due time.Time
	// toldRarely is what its latest heartbeat from us said.
	toldRarely bool
	// master means that it is one in some group, by Last.
	master bool
	// steps is how far it comes after this node, in the ring of names.
	steps int
}

// Transport carries packets between agents.
type Transport interface {
	// Send may lose the packet, which shows as silence over there. from is zero to leave the choice to the kernel.
	Send(packet []byte, from, to netip.Addr)
	// Serve has handle called for each packet that arrives, one at a time, until Close. It returns at once.
	Serve(handle func(packet []byte, from netip.Addr))
	Close() error
}

// Mesh exchanges heartbeats. It is safe for concurrent use.
type Mesh struct {
	transport Transport

	mu       sync.Mutex
	keys     Keys
	onKeys   func(Keys)
	sequence uint64
	own      []netip.Addr
	aliases  []string // own, as text
	peers    []*remote
	bySource map[netip.Addr]*remote
	last     model.Heartbeat
	bodies   map[[2]bool][]byte // of last, by KnowsYou and Rarely

	onMessage func(name string, body []byte)
}

// NewMesh starts to listen. With a key, heartbeats are signed and must be. onChange
// runs when a peer has said something new, and must not block.
func NewMesh(transport Transport, key []byte, onChange func()) *Mesh {
	// Starting from the clock keeps the sequence rising over a restart.
	m := &Mesh{transport: transport, keys: Keys{Current: key}, sequence: uint64(time.Now().UnixNano()), bodies: map[[2]bool][]byte{}}
	transport.Serve(func(packet []byte, from netip.Addr) {
		if m.accept(packet, from) {
			onChange()
		}
	})
	return m
}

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
			byName[n.Name] = &remote{wantedAt: time.Now()}
			m.peers = append(m.peers, byName[n.Name])
		}
		byName[n.Name].Peer, byName[n.Name].leaving = n, false
	}
	slices.SortFunc(m.peers, func(a, b *remote) int { return strings.Compare(a.Name, b.Name) })
	m.own, m.aliases, m.bySource = own, nil, map[netip.Addr]*remote{}
	for _, addr := range own {
		m.aliases = append(m.aliases, addr.String())
	}
	for _, p := range m.peers {
		for _, addr := range p.Addresses {
			if m.bySource[addr] == nil || !p.leaving {
				m.bySource[addr] = p
			}
		}
	}
}

// Peers returns the peers, sorted by name.
func (m *Mesh) Peers() []model.PeerState {
	m.mu.Lock()
	defer m.mu.Unlock()
	peers, now := make([]model.PeerState, 0, len(m.peers)), time.Now()
	m.peers = slices.DeleteFunc(m.peers, func(p *remote) bool {
		p.Heard, p.Fresh, p.Silence = p.heard(now), now.Sub(p.HeardAt) < model.FreshFor, now.Sub(p.due)
		gone := p.leaving && (!p.Heard || !p.Last.Active())
		if !gone {
			peers = append(peers, p.PeerState)
		}
		return gone
	})
	return peers
}

// Send sends h to each peer for whom it is news or is due. Call it every
// model.HeartbeatTick. known names, in order, the peers for whom KnowsYou is true.
func (m *Mesh) Send(h model.Heartbeat, known []string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.finishChange()
	if h.KeyID = m.keys.id(); !h.Equal(m.last) {
		m.last = h
		clear(m.bodies)
	}
	now := time.Now()
	unsettled := m.chooseWatched(&h, now) || h.Unsettled()
	for _, p := range m.peers {
		often := !p.Distant || !p.toldRarely || p.heard(now) && !p.Last.Rarely
		pace := m.distantPace()
		// One lost heartbeat must not pass for a cut between two nodes, nor for being free of a symptom.
		if p.Heard && !p.Distant && (unsettled || p.Last.Unsettled() || p.Last.MayYieldTo(h) || m.missedBy(p) || len(h.Symptoms)+len(p.Last.Symptoms) > 0) {
			pace = model.HeartbeatTick
		} else if often {
			pace = idlePace
		}
		due := now.Sub(p.sentAt) >= pace-model.HeartbeatTick/2 || !often && p.hasHadTurn(pace, now)
		if !due && !often {
			continue
		}
		_, h.KnowsYou = slices.BinarySearch(known, p.Name)
		h.Rarely = p.Distant
		variant := [2]bool{h.KnowsYou, h.Rarely}
		if m.bodies[variant] == nil {
			m.bodies[variant], _ = json.Marshal(h) // plain data cannot fail
		}
		if body := m.bodies[variant]; due || !bytes.Equal(body, p.posted) {
			m.sequence++
			from, to := m.route(p.Addresses)
			m.transport.Send(encode(body, m.sequence, m.keys.toward(p.Last.KeyID)), from, to)
			p.sentAt, p.posted, p.toldRarely = now, body, h.Rarely
		}
	}
}

// missedBy reports whether a peer says that it does not hear this node, which it knows by name or by address.
func (m *Mesh) missedBy(p *remote) bool {
	return slices.ContainsFunc(p.Last.Misses, func(name string) bool { return name == m.last.Node || slices.Contains(m.aliases, name) })
}

// route sends from the address that the peer knows us by, which need not be the one that the kernel would pick.
func (m *Mesh) route(theirs []netip.Addr) (from, to netip.Addr) {
	for _, addr := range theirs {
		if i := slices.IndexFunc(m.own, func(a netip.Addr) bool { return a.Is4() == addr.Is4() }); i >= 0 {
			return m.own[i], addr
		}
	}
	return from, theirs[0]
}

// accept records a packet, and reports whether it was news.
func (m *Mesh) accept(packet []byte, from netip.Addr) (news bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	p := m.bySource[from]
	if p == nil {
		return false
	}
	now := time.Now()
	present := p.heard(now)
	body, sequence, err := m.keys.decode(packet)
	if p.Fault = err; err != nil {
		return false
	}
	if isMessage(packet) {
		if m.onMessage != nil {
			m.onMessage(p.Name, bytes.Clone(body))
		}
		return false
	}
	// After a silence any number will do, in case its clock was set back.
	if now.Sub(p.HeardAt) < model.HeardFor && sequence <= p.sequence {
		return false
	}
	if news = !p.Met || !bytes.Equal(body, p.received); news {
		var h model.Heartbeat
		if h, p.Fault = parse(body); p.Fault != nil {
			return false
		}
		p.Last, p.received, p.master = h, bytes.Clone(body), h.Count(model.Master) > 0
	}
	// It may have just started, or become master: answer at once.
	if news = !present || news && (!p.Distant || !p.Last.Rarely); news {
		p.sentAt = time.Time{}
	}
	if p.Met, p.sequence, p.HeardAt, p.due = true, sequence, now, now; p.Distant {
		p.due = now.Add(missedTurns * m.distantPace())
	}
	return news
}
