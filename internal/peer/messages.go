package peer

import (
	"bytes"
	"net/netip"
	"slices"
)

// Messages share the heartbeat's port, its list of peers and its key. They may be lost, repeated or late.

func isMessage(packet []byte) bool { return bytes.HasPrefix(packet, []byte(messageMagic)) }

// Tell sends a message to a peer, whose heartbeat must say that it takes them.
func (m *Mesh) Tell(name string, body []byte) {
	var (
		from, to netip.Addr
		key      []byte
	)
	m.mu.Lock()
	if i := slices.IndexFunc(m.peers, func(p *remote) bool { return p.Name == name }); i >= 0 {
		from, to = m.route(m.peers[i].Addresses)
		key = m.keys.toward(m.peers[i].Last.KeyID)
	}
	m.mu.Unlock()
	if to.IsValid() {
		m.transport.Send(encodeAs(messageMagic, body, 0, key), from, to)
	}
}

// OnMessage has handle called with each message and its sender's name. It must not block, and may keep the body.
func (m *Mesh) OnMessage(handle func(name string, body []byte)) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.onMessage = handle
}
