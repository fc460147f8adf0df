// Package bgp is the announcer that has every fit node send routers a route for each VIP, with BIRD.
//
// A VIP passes three steps, and leaves in the opposite order: the forwarder serves it, the node takes in its packets, and BIRD has its route.
package bgp

import (
	"context"
	"errors"
	"log/slog"
	"net/netip"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/lbctl/lbctl/internal/announce/bgp/bird"
	"github.com/lbctl/lbctl/internal/metrics"
	"github.com/lbctl/lbctl/internal/model"
	"github.com/lbctl/lbctl/internal/model/problem"
	"github.com/lbctl/lbctl/internal/model/status"
	"github.com/lbctl/lbctl/internal/wake"
)

const (
	// StallAfter is how long BIRD goes on with no sign of life from the agent.
	StallAfter = 3 * time.Second
	feedEvery  = 500 * time.Millisecond
	// Linger is how long a node goes on serving a VIP that it has withdrawn, for the routers to catch up.
	Linger = time.Second
	// sessionsWait is how long a new agent is not ready for want of a session. A rollout must go on while a router is down.
	sessionsWait    = 15 * time.Second
	handOverTimeout = 5 * time.Second
)

// Options configures an Announcer.
type Options struct {
	Node string
	Drivers
	// OnChange runs when Cleared or Carries has changed for some VIP.
	OnChange func()

	Logger   *slog.Logger
	Problems *problem.Board
	Metrics  *metrics.Metrics
}

// Announcer runs a node's BGP. Its methods are safe for concurrent use.
type Announcer struct {
	Options
	wake    wake.Signal
	routers *routers
	loop

	mu sync.Mutex
	in model.Announcement
	// serial counts the Announcements. It is 0 before the first.
	serial uint64
	// carried has the VIPs whose packets the node takes in, or is about to.
	carried map[netip.Addr]bool
	shown   shown
}

// shown is what the loop last published. No one changes what it points to.
type shown struct {
	in       model.Announcement
	uplinks  []string
	verdicts map[netip.Addr]verdict
	// stopping means that the verdicts take that into account.
	stopping bool
	states   map[string]bird.State
	sessions []status.Session
	unready  error
}

var errStarting = errors.New("BIRD does not have all VIPs yet")

// New takes over the VIPs that an earlier agent left. Nothing is announced before Run and Set.
func New(o Options) (*Announcer, error) {
	a := &Announcer{Options: o, wake: wake.New(), carried: map[netip.Addr]bool{}, shown: shown{unready: errStarting}}
	a.routers = &routers{find: o.Host.FindRouter, byLink: map[string]*search{}}
	err := a.readLocalRoutes()
	for addr := range a.local {
		a.carried[addr], a.forwarded = true, true
	}
	return a, err
}

// Run announces until ctx ends. It then withdraws what other nodes can serve, and gives the routers time to hear that.
func (a *Announcer) Run(ctx context.Context) {
	running, stop := context.WithCancel(context.WithoutCancel(ctx))
	var loops sync.WaitGroup
	loops.Go(func() { a.run(running) })
	loops.Go(func() {
		for running.Err() == nil { // It does nothing else, so that no amount of work can pass for a stall.
			a.Daemon.Feed(StallAfter)
			sleep(running, feedEvery)
		}
	})

	<-ctx.Done()
	if announced := a.Announced(); len(announced) > 0 {
		a.Nodes.SetStopping()
		if await(running, func() bool { return a.show().stopping }); len(a.Announced()) < len(announced) {
			sleep(running, Linger)
		}
	}
	stop()
	loops.Wait()
	a.Daemon.Stop()
}

// Set replaces the Announcement, which has only VIPs for BGP.
func (a *Announcer) Set(in model.Announcement) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.in, a.serial = in, a.serial+1; in.Excluded != "" {
		a.in.Sessions = nil
	}
	for _, vip := range in.VIPs {
		if vip.Forwarding == model.Forwards {
			a.carried[vip.Address] = true
		}
	}
	a.wake.Raise()
}

// Cleared names the links on which a VIP's packets may arrive. Many nodes serve it, so there is no other owner to wait for.
func (a *Announcer) Cleared(addr netip.Addr) []string {
	now := a.show()
	if _, known := now.verdicts[addr]; !known {
		return nil
	}
	return now.uplinks
}

// Carries reports whether the node takes in a VIP's packets, or may yet do so.
func (a *Announcer) Carries(addr netip.Addr) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.carried[addr]
}

// Ready says why the routers could not count on this node now, or returns nil.
func (a *Announcer) Ready() error { return a.show().unready }

// AwaitHandOver waits a few seconds for the node to withdraw all its VIPs, and returns those that it still announces.
func (a *Announcer) AwaitHandOver(ctx context.Context) []netip.Addr {
	if len(a.Announced()) > 0 && await(ctx, func() bool { return len(a.Announced()) == 0 }) {
		sleep(ctx, Linger)
	}
	return a.Announced()
}

func (a *Announcer) show() shown {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.shown
}

func sleep(ctx context.Context, d time.Duration) {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
}

// await reports whether done turned true in time.
func await(ctx context.Context, done func() bool) bool {
	return wait.PollUntilContextTimeout(ctx, 20*time.Millisecond, handOverTimeout, true, func(context.Context) (bool, error) { return done(), nil }) == nil
}
