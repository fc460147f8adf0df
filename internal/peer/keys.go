package peer

import (
	"bytes"
	"encoding/hex"
	"net/netip"
	"time"

	"github.com/lbctl/lbctl/internal/model"
)

// changeTime bounds a change of keys, for a cluster in which some peer never finishes it.
const changeTime, graceTime = 24 * time.Hour, 5 * time.Second

// Keys is the key that signs heartbeats, and during a change the one before it. An empty key signs nothing. Its JSON form is a stored format.
type Keys struct {
	Current  []byte `json:"current"`
	Previous []byte `json:"previous,omitempty"`
	// Until is when the Previous stops being accepted, or zero if it has.
	Until time.Time `json:"until,omitzero"`
	// Known is false if no agent has stored any yet.
	Known bool `json:"known"`
}

// With returns the Keys of an agent that starts with a key, given those of the last one.
func (k Keys) With(key []byte, now time.Time) Keys {
	switch {
	case !k.Known:
		return Keys{Current: key, Known: true}
	case bytes.Equal(key, k.Current):
		return k
	case k.Until.Sub(now) > graceTime && !bytes.Equal(key, k.Previous): // Some peers have yet to leave the Previous.
		k.Current = k.Previous
	}
	return Keys{Current: key, Previous: k.Current, Until: now.Add(changeTime), Known: true}
}

func (k Keys) changing() bool { return time.Now().Before(k.Until) }

// id tells a peer which key is the Current.
func (k Keys) id() string { return hex.EncodeToString(sign([]byte("id"), k.Current)[:4]) }

// toward returns the key that a peer takes, given the id in its heartbeats.
func (k Keys) toward(id string) []byte {
	if k.changing() && id != k.id() {
		return k.Previous
	}
	return k.Current
}

func (k Keys) decode(packet []byte) (body []byte, sequence uint64, err error) {
	if body, sequence, err = decode(packet, k.Current); err != nil && k.changing() {
		return decode(packet, k.Previous)
	}
	return body, sequence, err
}

// ChangeKeys has the Mesh use keys from now on. done is called with the next ones, once all peers have the Current.
func (m *Mesh) ChangeKeys(keys Keys, done func(Keys)) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.keys, m.onKeys = keys, done
}

// Signing returns the keys that are in use now.
func (m *Mesh) Signing() model.Signing {
	m.mu.Lock()
	defer m.mu.Unlock()
	s := model.Signing{Own: m.own, Accepted: [][]byte{m.keys.Current}, Toward: map[netip.Addr][]byte{}}
	if m.keys.changing() {
		s.Accepted = append(s.Accepted, m.keys.Previous)
	}
	for addr, p := range m.bySource {
		s.Toward[addr] = m.keys.toward(p.Last.KeyID)
	}
	return s
}

// finishChange is called with the lock held.
func (m *Mesh) finishChange() {
	if m.keys.Until.IsZero() {
		return
	}
	for _, p := range m.peers {
		if m.keys.changing() && p.Last.KeyID != m.keys.id() {
			return
		}
	}
	// A peer may not have heard that this node has it too, and sign with the other for a moment more.
	if soon := time.Now().Add(graceTime); m.keys.Until.After(soon) {
		m.keys.Until = soon
	} else if !m.keys.changing() {
		m.keys = Keys{Current: m.keys.Current, Known: true}
		go m.onKeys(m.keys)
	}
}
