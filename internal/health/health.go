// Package health probes nodes, pods and the paths to them, and checks backends. It only reports; the plan
// decides what follows.
package health

import (
	"context"
	"maps"
	"net/netip"
	"slices"
	"sync"

	"github.com/lbctl/lbctl/internal/model"
	"github.com/lbctl/lbctl/internal/wake"
)

// Monitor watches what the VIPs' plans ask for, each target once however many
// VIPs share it. It is safe for concurrent use.
type Monitor struct {
	// Tunnels, if set before ProbePaths, is told of each node at the far end of one.
	Tunnels interface {
		Send(to netip.Addr)
		Receive(from netip.Addr)
	}

	onChange func()
	// These wake a prober that has had nothing to do.
	firstPath, firstOwnPod wake.Signal

	mu     sync.Mutex
	byVIP  map[netip.Addr]model.VIP
	nodes  roster
	checks map[model.BackendCheck]*checker
	paths  paths
	pods   pods
	// ownPods counts those of all VIPs.
	ownPods                          int
	bypassed, conntrackFull, leaving bool
	// resumes means that it is being given the paths that an earlier agent has tested.
	resumes bool
	// What this node tells others who probe their paths to it. own is nil until it knows.
	own     []netip.Addr
	offered map[netip.Addr]model.VIP
	links   map[int]linkLook
}

// NewMonitor returns a Monitor that calls onChange, which must not block, when
// a verdict changes. answered and open come from Proven, and bypassed from Health.
func NewMonitor(answered []netip.Addr, open []model.Path, bypassed bool, onChange func()) *Monitor {
	return &Monitor{
		onChange: onChange, byVIP: map[netip.Addr]model.VIP{}, nodes: newRoster(answered), checks: map[model.BackendCheck]*checker{},
		paths: newPaths(open), offered: map[netip.Addr]model.VIP{}, links: map[int]linkLook{},
		pods: pods{}, bypassed: bypassed, resumes: len(answered) > 0, firstPath: wake.New(), firstOwnPod: wake.New(),
	}
}

// Watch replaces a VIP's targets. Checks run until then, or until ctx ends.
func (m *Monitor) Watch(ctx context.Context, vip model.VIP) {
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
	m.paths.replace(old.Paths, vip.Paths, m.resumes)
	m.pods.replace(old.Pods, vip.Pods)
	if m.ownPods == 0 && len(vip.OwnPods) > 0 {
		m.firstOwnPod.Raise()
	}
	m.ownPods += len(vip.OwnPods) - len(old.OwnPods)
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
	if m.byVIP[vip.Address] = vip; len(vip.Probes)+len(vip.Checks)+len(vip.Pods)+len(vip.OwnPods) == 0 {
		delete(m.byVIP, vip.Address)
	}
}

// Offer says that the kernel has a VIP's plan. With no ports, it is none of ours.
func (m *Monitor) Offer(vip model.VIP) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.offered[vip.Address] = vip; len(vip.Ports) == 0 {
		delete(m.offered, vip.Address)
	}
}

// Offered reports whether a VIP has been offered with ports.
func (m *Monitor) Offered(addr netip.Addr) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return len(m.offered[addr].Ports) > 0
}

// Leave has the node say no to all path probes from now on, so that its peers stop passing packets on to it.
func (m *Monitor) Leave() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.leaving = true
}

// AnswerAs starts the answers to path probes. Call it after the first Offers: until
// then the tiers of the last agent are at work, and a "no" would be wrong.
func (m *Monitor) AnswerAs(own []netip.Addr) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.own = own; m.resumes {
		m.resumes = false
		m.onChange()
	}
}

// Health returns the current verdicts.
func (m *Monitor) Health() model.Health {
	m.mu.Lock()
	defer m.mu.Unlock()
	h := model.Health{Dead: map[netip.Addr]bool{}, Failing: map[model.BackendCheck]error{}, Paths: map[model.Path]model.Verdict{}, Settling: map[model.Path]bool{}, Tunnelled: maps.Clone(m.paths.tunnelled)}
	h.Unreachable, h.Bypassed, h.Started = m.unreachable(), m.bypassed, !m.resumes
	for _, n := range m.nodes.order {
		if n.dead {
			h.Dead[n.address] = true
		}
	}
	for check, c := range m.checks {
		if err := c.failure.Load(); err != nil {
			h.Failing[check] = *err
		}
	}
	for path := range m.paths.remembered {
		h.Paths[path] = model.Open
	}
	for path, p := range m.paths.watched {
		h.Paths[path], h.Settling[path] = p.verdict, p.settling()
	}
	return h
}

// Proven returns what the next agent should start from: the nodes that have ever answered, and the open paths.
func (m *Monitor) Proven() (answered []netip.Addr, open []model.Path) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, n := range m.nodes.order {
		if n.answered {
			answered = append(answered, n.address)
		}
	}
	slices.SortFunc(answered, netip.Addr.Compare)
	for path, p := range m.paths.watched {
		if p.verdict == model.Open {
			open = append(open, path)
		}
	}
	return answered, open
}

// Dead is that of Health, for one node.
func (m *Monitor) Dead(node netip.Addr) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.nodes.dead(node)
}
