package health

import (
	"context"
	"time"

	"github.com/lbctl/lbctl/internal/linux/lan"
)

// ProbeNodes pings the watched nodes until ctx ends. A node's kernel answers,
// so it need not run lbctl.
func (m *Monitor) ProbeNodes(ctx context.Context) error {
	p, err := lan.NewPinger()
	if err != nil {
		return err
	}
	defer p.Close()
	for pace := tick; ; {
		// A timer, not a ticker: after a stall each probe still gets a full tick.
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(pace):
		}
		answers := p.Answers()
		m.mu.Lock()
		changed := m.nodes.judge(answers)
		picked := m.nodes.pick()
		pace = m.nodes.pace()
		m.mu.Unlock()
		if changed {
			m.onChange()
		}
		for _, addr := range picked {
			p.Send(addr)
		}
	}
}
