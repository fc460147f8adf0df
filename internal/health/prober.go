package health

import (
	"context"
	"crypto/rand"
	"errors"
	"net"
	"net/netip"
	"slices"
	"time"

	"github.com/lbctl/lbctl/internal/firewall"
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

	for {
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(tick):
		}
		m.mu.Lock()
		picked, changed := m.paths.pick(m.nodes.dead)
		m.mu.Unlock()
		if changed {
			m.onChange()
		}
		for _, p := range picked {
			if c := channels[p.Via.Is4()]; c != nil && p.From.IsValid() {
				c.sendVia(message{ask, p.Path, token}, p.From, p.Via)
			}
			if c := channels[p.Node.Is4()]; c != nil && p.misses > 1 {
				c.send(message{hello, p.Path, token}, p.Node)
			}
		}
	}
}

func (m *Monitor) listen(c *channel, token [8]byte) {
	for {
		heard, from, ttl, err := c.receive()
		switch {
		case errors.Is(err, net.ErrClosed):
			return
		case err != nil:
		case heard.question():
			if heard.kind = m.answer(heard, ttl); heard.kind != 0 {
				c.send(heard, from)
			}
		case heard.token == token:
			m.mu.Lock()
			changed := m.paths.hear(heard)
			m.mu.Unlock()
			if changed {
				m.onChange()
			}
		}
	}
}

// answer returns 0 for silence. A lower TTL means that a router brought the probe,
// as it would bring all of the VIP's packets here, and only while we hold it.
func (m *Monitor) answer(question message, ttl int) kind {
	m.mu.Lock()
	defer m.mu.Unlock()
	port := question.path.Port
	switch {
	case m.own == nil:
		return 0
	case question.kind == hello:
		return running
	case ttl == firewall.RelayTTL && slices.Contains(m.own, question.path.Node) && slices.Contains(m.offered[port.Address.Addr()], port):
		return yes
	}
	return no
}

func addrOf(a net.Addr) (addr netip.Addr) {
	if ip, ok := a.(*net.IPAddr); ok {
		addr, _ = netip.AddrFromSlice(ip.IP)
	}
	return addr.Unmap()
}
