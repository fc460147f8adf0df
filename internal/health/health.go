// Package health probes nodes and the paths to them, and checks backends. It only reports; the plan
// decides what follows.
package health

import (
	"context"
	"net/netip"
	"slices"
	"sync"

	"github.com/lbctl/lbctl/internal/plan"
	"github.com/lbctl/lbctl/internal/wake"
)

// Monitor watches what the VIPs' plans ask for, each target once however many
// VIPs share it. It implements plan.Health, and is safe for concurrent use.
type Monitor struct {
	onChange  func()
	firstPath wake.Signal // wakes the prober

	mu     sync.Mutex
	byVIP  map[netip.Addr]plan.VIP
	nodes  roster
	checks map[plan.Check]*checker
	paths  paths
	// What this node tells others who probe their paths to it. own is nil until it knows.
	own     []netip.Addr
	offered map[netip.Addr]plan.VIP
	links   map[int]linkLook
}

// NewMonitor returns a Monitor that calls onChange, which must not block, when
// a verdict changes. answered and open come from an earlier Report.
func NewMonitor(answered []netip.Addr, open []plan.Path, onChange func()) *Monitor {
	return &Monitor{
		onChange: onChange, byVIP: map[netip.Addr]plan.VIP{}, nodes: newRoster(answered), checks: map[plan.Check]*checker{},
		paths: newPaths(open), offered: map[netip.Addr]plan.VIP{}, links: map[int]linkLook{}, firstPath: wake.New(),
	}
}

// Watch replaces a VIP's targets. Checks run until then, or until ctx ends.
func (m *Monitor) Watch(ctx context.Context, vip plan.VIP) {
	m.mu.Lock()
	defer m.mu.Unlock()
	old := m.byVIP[vip.Address]
	// Add first, so that a target that stays keeps its verdict.
	for _, addr := range vip.Probes {
		m.nodes.add(addr)
	}
	for _, addr := range old.Probes {
		m.nodes.remove(addr)
	}
	if len(m.paths.watched) == 0 && len(vip.Paths) > 0 {
		m.firstPath.Raise()
	}
	m.paths.replace(old.Paths, vip.Paths)
	for _, check := range vip.Checks {
		if m.checks[check] == nil {
			m.checks[check] = startChecker(ctx, check, m.onChange)
		}
		m.checks[check].users++
	}
	for _, check := range old.Checks {
		c := m.checks[check]
		if c.users--; c.users == 0 {
			c.stop()
			delete(m.checks, check)
		}
	}
	if m.byVIP[vip.Address] = vip; len(vip.Probes)+len(vip.Checks) == 0 {
		delete(m.byVIP, vip.Address)
	}
}

// NodeDead reports whether a node that used to answer has fallen silent.
func (m *Monitor) NodeDead(addr netip.Addr) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.nodes.dead(addr)
}

// Carries returns what is known of a path.
func (m *Monitor) Carries(path plan.Path) plan.Verdict {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.paths.verdict(path)
}

// Offer says that the kernel has a VIP's plan. With no ports, it is none of ours.
func (m *Monitor) Offer(vip plan.VIP) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.offered[vip.Address] = vip; len(vip.Ports) == 0 {
		delete(m.offered, vip.Address)
	}
}

// AnswerAs starts the answers to path probes. Call it after the first Offers: until
// then the tiers of the last agent are at work, and a "no" would be wrong.
func (m *Monitor) AnswerAs(own []netip.Addr) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.own = own
}

// Failing reports whether a backend fails its check.
func (m *Monitor) Failing(check plan.Check) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	c := m.checks[check]
	return c != nil && c.failure.Load() != nil
}

// Report is all that the Monitor knows.
type Report struct {
	// Answered are the nodes that have ever answered; Dead are among them.
	Answered, Dead []netip.Addr
	Failing        map[netip.AddrPort]error
	Open           []plan.Path
}

// Report returns the current verdicts.
func (m *Monitor) Report() Report {
	m.mu.Lock()
	defer m.mu.Unlock()
	r := Report{Failing: map[netip.AddrPort]error{}}
	for _, n := range m.nodes.order {
		if n.answered {
			r.Answered = append(r.Answered, n.address)
		}
		if n.dead {
			r.Dead = append(r.Dead, n.address)
		}
	}
	slices.SortFunc(r.Answered, netip.Addr.Compare)
	for path, p := range m.paths.watched {
		if p.verdict == plan.Open {
			r.Open = append(r.Open, path)
		}
	}
	for check, c := range m.checks {
		if err := c.failure.Load(); err != nil {
			r.Failing[check.Backend] = *err
		}
	}
	return r
}
