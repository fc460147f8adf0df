package simulator

import (
	"context"
	"log/slog"
	"net/netip"
	"os"
	"sync"

	"github.com/lbctl/lbctl/internal/announce"
	"github.com/lbctl/lbctl/internal/announce/bgp"
	"github.com/lbctl/lbctl/internal/announce/vrrp"
	"github.com/lbctl/lbctl/internal/announce/vrrp/policy"
	"github.com/lbctl/lbctl/internal/controller"
	"github.com/lbctl/lbctl/internal/metrics"
	"github.com/lbctl/lbctl/internal/model/problem"
	"github.com/lbctl/lbctl/internal/source"
	"github.com/lbctl/lbctl/internal/source/kube"
	"github.com/lbctl/lbctl/pkg/keepalived"
)

// cluster is a world whose machines run agents.
type cluster struct {
	*world
	nodes    []*node
	settings policy.Settings
	objects  *objects
	apiDown  int
	promises
	agents sync.WaitGroup
}

// node is a machine with the faults that concern its agent.
type node struct {
	*machine
	*cluster
	*world
	agent *agent // nil while none runs
	// These count the faults of each kind that it has now.
	down, paused, apiLost, staleCache, kernelFails, drained, podsLost, conntrackFull int
}

// agent is one run of lbctl. It implements the drivers, which do nothing once it is dead.
type agent struct {
	*node
	controller *controller.Controller
	announcer  announce.Announcer
	speaker    *speaker
	daemon     *daemon
	terminate  func()

	dead, terminating bool
	// queued are the calls that wait for the end of a pause.
	queued []func()

	cache    cache
	answered bool
	misses   int
	// cleanVersion is the last that it has read with no mistyped key.
	cleanVersion uint64
	sawDeleted   map[netip.Addr]bool
	speakers     []heard
	onLinks      func()
}

// counters are never read, so all agents can share them.
var counters = metrics.New(problem.NewBoard(slog.New(slog.DiscardHandler)))

// boot starts an agent, unless a fault keeps it down. It is wired as in package agent.
func (n *node) boot() {
	if n.agent != nil || n.down+n.off > 0 {
		return
	}
	if n.frozen+n.paused > 0 {
		n.after(100*ms, n.boot)
		return
	}
	n.log("%s starts", n.name)
	ctx, terminate := context.WithCancel(context.Background())
	a := &agent{node: n, terminate: terminate, sawDeleted: map[netip.Addr]bool{}}
	a.speaker = &speaker{agent: a}
	logger := slog.New(slog.DiscardHandler)
	if n.tracing && *verbose {
		logger = slog.New(slog.NewTextHandler(os.Stdout, nil)).With("node", n.name)
	}
	board, drained := problem.NewBoard(logger), n.drained > 0
	n.unlocked(func() {
		a.controller = controller.New(controller.Options{
			Node: n.name, Clustered: true, Sources: []source.Source{kube.ConfigMap(configMapName, nil)}, Identity: func(id string) string { return id },
			LastGood: disk{a}, Forwarder: forwarder{a}, Links: a.Links, Logger: logger, Problems: board, Metrics: counters,
		})
		var err error
		a.announcer.Announcer, err = vrrp.New(vrrp.Options{
			Options: policy.Options{Node: n.name, Settings: n.settings, Probe: true},
			Drivers: vrrp.Drivers{NewDaemon: a.newDaemon, Host: a, Adverts: a, Heartbeats: a, Pinger: &pinger{agent: a}},
			Owned:   forwarder{a}.Owns, APIContact: a.inTouch, Symptoms: a.symptoms, OnChange: a.controller.AnnouncerChanged, Logger: logger, Problems: board, Metrics: counters,
		})
		if err == nil {
			a.announcer.BGP, err = bgp.New(bgp.Options{Node: n.name, Drivers: a.bgpDrivers(), OnChange: a.controller.AnnouncerChanged, Logger: logger, Problems: board, Metrics: counters})
		}
		if err != nil {
			panic(err) // No modelled driver fails at the start.
		}
		a.announcer.SetDrained(drained)
	})
	n.agent = a
	n.after(n.delay(20*ms, 300*ms, n.index), a.ping)

	working, stopWork := context.WithCancel(context.Background())
	n.agents.Go(func() { a.controller.Run(working, a.announcer) })
	n.agents.Go(func() {
		_ = a.announcer.Run(ctx) // Closing a modelled socket cannot fail.
		stopWork()
		n.Lock()
		defer n.Unlock()
		n.after(ms, func() {
			a.kill()
			n.boot()
		})
	})
}

// kill ends the agent's container. Its goroutines run down unseen.
func (a *agent) kill() {
	if a.dead {
		return
	}
	a.log("%s ends", a.name)
	a.dead, a.daemon.ended, a.agent, a.onAdvert, a.onPacket = true, true, nil, nil, nil
	a.daemon.kill()
	a.terminate()
	a.resume()
}

func (a *agent) stopped() bool { return !a.dead && a.paused+a.frozen > 0 }

// deliver runs a call outside the lock, now or at the end of a pause.
func (a *agent) deliver(call func()) {
	if a.stopped() {
		a.queued = append(a.queued, call)
	} else {
		a.unlocked(call)
	}
}

func (a *agent) resume() {
	queued := a.queued
	a.queued = nil
	for _, call := range queued {
		a.deliver(call)
	}
}

// enter takes the lock, once any pause is over. A goroutine that waits for a mutex stops the
// fake clock, so only the drivers that the agent calls with no lock of its own may use this.
func (a *agent) enter() {
	a.Lock()
	for a.stopped() {
		resumed := make(chan struct{})
		a.deliver(func() { close(resumed) })
		a.unlocked(func() { <-resumed })
	}
}

func (a *agent) inTouch() bool {
	a.enter()
	defer a.Unlock()
	return a.hasAPI()
}

func (a *agent) hasAPI() bool { return a.answered && a.cache.Load() != nil }

func (a *agent) newDaemon(o keepalived.Options) (vrrp.Daemon, error) {
	a.Lock()
	defer a.Unlock()
	a.daemon = newDaemon(a.machine, o, a.deliver)
	return a.daemon, nil
}
