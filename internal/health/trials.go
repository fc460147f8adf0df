package health

import (
	"context"
	"maps"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/lbctl/lbctl/internal/linux/lan"
	"github.com/lbctl/lbctl/internal/model"
	"github.com/lbctl/lbctl/internal/model/problem"
	"github.com/lbctl/lbctl/internal/model/status"
)

const (
	trialTimeout, mostTrials = 1500 * time.Millisecond, 64
	// watchPace is that at which the kernel sums up its counters. Each round reads those of so many VIPs.
	watchPace, vipsPerRound = 2 * time.Second, 20
	// leastAnswer is less than a handshake and one acknowledgement bring back, and more than a reset.
	leastAnswer = 80
)

// Connect tries a TCP port in such a way that the program there sees nothing.
func Connect(to netip.AddrPort) status.Trial {
	switch answers, refuses := lan.Handshake(to, trialTimeout); {
	case refuses:
		return status.Refuses
	case answers:
		return status.Answers
	}
	return status.Silent
}

func connectAll(connect func(netip.AddrPort) status.Trial, targets []netip.AddrPort) map[netip.AddrPort]status.Trial {
	seen := map[netip.AddrPort]bool{}
	targets = slices.DeleteFunc(targets, func(to netip.AddrPort) bool {
		defer func() { seen[to] = true }()
		return seen[to]
	})
	var all sync.WaitGroup
	trials, byTarget := make([]status.Trial, min(len(targets), mostTrials)), map[netip.AddrPort]status.Trial{}
	for i := range trials {
		all.Go(func() { trials[i] = connect(targets[i]) })
	}
	all.Wait()
	for i, trial := range trials {
		byTarget[targets[i]] = trial
	}
	return byTarget
}

// Try connects to the VIPs' TCP ports and to their backends in use, and notes the outcomes in them.
func Try(connect func(netip.AddrPort) status.Trial, vips []status.VIP) {
	each := func(do func(netip.AddrPort, *status.Trial)) {
		for _, v := range vips {
			for i := range v.Ports {
				p := &v.Ports[i]
				if p.Protocol != string(model.TCP) {
					continue
				}
				if !p.Restricted && (v.Held() || v.Announced()) {
					do(netip.AddrPortFrom(v.Address, p.Port), &p.Tried)
				}
				for j, b := range p.Backends {
					if b.InUse {
						do(b.Address, &p.Backends[j].Tried)
					}
				}
			}
		}
	}
	var targets []netip.AddrPort
	each(func(to netip.AddrPort, _ *status.Trial) { targets = append(targets, to) })
	trials := connectAll(connect, targets)
	each(func(to netip.AddrPort, outcome *status.Trial) { *outcome = trials[to] })
}

// Watcher finds the backends that fail clients, with no check configured. The kernel's counters point at one that
// has had connections and sent nothing back. Clients that never finish a handshake look the same, so it then tries one itself.
type Watcher struct {
	Node     string
	Plans    func() []model.VIP
	Observe  func([]model.VIP) [][]status.Port
	Connect  func(netip.AddrPort) status.Trial
	Problems *problem.Board

	turn int
	last map[netip.Addr]map[use]status.Backend // by VIP
	// failing stay so until they answer, or are no longer in use.
	failing map[use]status.Port
}

// use is a backend of one port.
type use struct{ port, backend netip.AddrPort }

// Run watches until ctx ends.
func (w *Watcher) Run(ctx context.Context) {
	for sleep(ctx, watchPace) {
		w.round()
	}
}

// due returns the VIPs whose turn it is, and those that have a failing backend.
func (w *Watcher) due() (due []model.VIP) {
	plans, last := w.Plans(), w.last
	w.last = make(map[netip.Addr]map[use]status.Backend, len(plans))
	ailing := map[netip.Addr]bool{}
	for u := range w.failing {
		ailing[u.port.Addr()] = true
	}
	for i, vip := range plans {
		if w.last[vip.Address] = last[vip.Address]; (i+w.turn)%len(plans) < vipsPerRound || ailing[vip.Address] {
			due = append(due, vip)
		}
	}
	w.turn += vipsPerRound
	return due
}

func (w *Watcher) round() {
	due, suspects := w.due(), map[use]status.Port{}
	for i, ports := range w.Observe(due) {
		addr, now := due[i].Address, map[use]status.Backend{}
		for _, p := range ports {
			for _, b := range p.Backends {
				u := use{netip.AddrPortFrom(addr, p.Port), b.Address}
				if p.Protocol != string(model.TCP) || !b.InUse {
					continue
				}
				before, known := w.last[addr][u]
				_, failed := w.failing[u]
				if now[u] = b; failed || known && b.Connections > before.Connections && b.BytesOut-before.BytesOut <= leastAnswer*(b.Connections-before.Connections) {
					suspects[u] = p
				}
			}
		}
		w.last[addr] = now
	}
	var (
		targets  []netip.AddrPort
		problems []problem.Problem
	)
	for u := range suspects {
		targets = append(targets, u.backend)
	}
	slices.SortFunc(targets, netip.AddrPort.Compare) // So the same ones are left out each time.
	trials := connectAll(w.Connect, targets)
	maps.DeleteFunc(suspects, func(u use, p status.Port) bool {
		b := w.last[u.port.Addr()][u]
		b.Tried = trials[u.backend]
		found, fails := status.BackendProblem(u.port.Addr(), p, b, w.Node)
		if fails {
			problems = append(problems, found)
		}
		return !fails
	})
	slices.SortFunc(problems, problem.Compare)
	w.failing = suspects
	w.Problems.Set("backends", problems...)
}
