package health

import (
	"context"
	"crypto/rand"
	"errors"
	"net"
	"net/netip"
	"slices"
	"time"

	"github.com/lbctl/lbctl/internal/linux/firewall"
	"github.com/lbctl/lbctl/internal/model"
)

// ProbePaths tests the watched paths, and answers other nodes' tests, until ctx ends.
func (m *Monitor) ProbePaths(ctx context.Context) error {
	var token [8]byte
	_, _ = rand.Read(token[:]) // it never fails
	v4, err := openChannel(true)
	if err != nil {
		return err
	}
	channels := map[bool]*channel{true: v4}
	if v6, noIPv6 := openChannel(false); noIPv6 == nil {
		channels[false] = v6
	}
	for _, c := range channels {
		defer c.close()
		go m.listen(c, token)
	}

	for next := time.After(tick); ; {
		select {
		case <-ctx.Done():
			return nil
		case <-m.firstPath:
			next = time.After(tick)
			continue
		case <-next:
		}
		m.mu.Lock()
		picked, changed := m.paths.pick(m.nodes.dead, func(vip netip.Addr) bool { return m.offered[vip].Relays() })
		idle := len(m.paths.watched) == 0
		m.mu.Unlock()
		if changed {
			m.onChange()
		}
		for _, p := range picked {
			if p.Tunnel && m.Tunnels != nil {
				m.Tunnels.Send(p.Node)
			}
			if c := channels[p.Via.Is4()]; c != nil && p.From.IsValid() {
				c.sendVia(message{ask, p.Path, p.Pods, token, p.AsVIP}, p.From, p.Via)
			}
			if c := channels[p.Node.Is4()]; c != nil && (p.misses > 1 || p.Tunnel && p.verdict != model.Open) {
				c.send(message{hello, p.Path, p.Pods, forHello(token), false}, p.Node)
			}
		}
		if !idle { // Most nodes have no paths, and need not wake.
			next = time.After(tick)
		}
	}
}

func (m *Monitor) listen(c *channel, token [8]byte) {
	for {
		heard, came, err := c.receive()
		switch {
		case errors.Is(err, net.ErrClosed):
			return
		case err != nil:
		case heard.question():
			wantsTunnel := heard.kind == hello && heard.path.Tunnel
			if heard.kind = m.answer(heard, came); heard.kind == yes && (heard.path.Tunnel || heard.asVIP) {
				c.sendAsVIP(heard, came.from)
				heard.kind = arrived
			}
			if heard.kind != 0 {
				c.send(heard, came.from)
			}
			if wantsTunnel && heard.kind == running && m.Tunnels != nil {
				m.Tunnels.Receive(came.from)
			}
		case heard.token == token || heard.token == forHello(token):
			if heard.kind == running && heard.token == token {
				heard.kind = differs
			}
			m.mu.Lock()
			changed := m.paths.hear(heard)
			m.mu.Unlock()
			if changed {
				m.onChange()
			}
		}
	}
}

// forHello returns the token of hellos, which tells their answers from those to asks.
func forHello(token [8]byte) [8]byte {
	token[0]++
	return token
}

// answer returns 0 for silence, as for the VIP of another installation on this node.
func (m *Monitor) answer(question message, came arrival) kind {
	m.mu.Lock()
	defer m.mu.Unlock()
	vip, ours := m.offered[question.path.Port.Address.Addr()]
	i := slices.IndexFunc(vip.Ports, func(p model.Port) bool { return p.Key == question.path.Port && p.Tiers != nil })
	switch {
	case m.own == nil || !ours:
		return 0
	case question.kind == hello:
		return running
	// A lower TTL means that a router brought it, as it would only while we hold the VIP.
	case m.leaving || i < 0 || came.ttl != firewall.RelayTTL || !slices.Contains(m.own, question.path.Node) || m.dropsClients(came.link, vip.Uplinks):
		return no
	case question.pods != vip.Ports[i].Tiers.Pods:
		return running
	}
	return yes
}
