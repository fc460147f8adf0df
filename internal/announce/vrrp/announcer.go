// Package vrrp is the announcer that elects one holder for each VIP, with keepalived.
// Package policy decides; this one gathers its inputs and carries out its actions. Only
// the loop that calls policy.Step is urgent, so whatever can be slow runs beside it:
// loading keepalived's config, probing the LAN, and renewing the address leases.
package vrrp

import (
	"context"
	"errors"
	"log/slog"
	"net/netip"
	"path/filepath"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/lbctl/lbctl/internal/announce/vrrp/policy"
	"github.com/lbctl/lbctl/internal/metrics"
	"github.com/lbctl/lbctl/internal/model"
	"github.com/lbctl/lbctl/internal/model/problem"
	"github.com/lbctl/lbctl/internal/model/status"
	"github.com/lbctl/lbctl/internal/peer"
	"github.com/lbctl/lbctl/internal/wake"
	"github.com/lbctl/lbctl/pkg/keepalived"
	"github.com/lbctl/lbctl/pkg/ratelimit"
)

// Options configures an Announcer.
type Options struct {
	policy.Options
	Drivers
	RunDir       string
	HeartbeatKey []byte
	// Owned tells the VIPs of an earlier agent, which may have left them on the links.
	Owned func(netip.Addr) bool
	// APIContact reports whether the node is in touch with an API server.
	APIContact func() bool
	// Symptoms returns those that the node shows apart from the elections.
	Symptoms func() []model.Symptom
	// OnChange runs when LosesPackets has changed, or Cleared or Carries for some VIP.
	OnChange func()
	// OnMove, if set, is told of each group that this node has taken over. It must not block.
	OnMove func([]netip.Addr, status.Move)
	// OnState, if set, is told of each transition. It must not block.
	OnState func(state model.VRRPState, priority uint8)

	Logger   *slog.Logger
	Problems *problem.Board
	Metrics  *metrics.Metrics
}

// Announcer runs a node's elections. Its methods are safe for concurrent use.
type Announcer struct {
	Options
	daemon Daemon
	mesh   *peer.Mesh
	leases *leases
	loader *ratelimit.Loop[job]
	wake   wake.Signal

	mu sync.Mutex
	// in has the inputs that are pushed to us. The loop adds the rest.
	in   policy.Inputs
	last policy.Actions
	// carried has the last Announcement in which the node had tried to forward for each VIP.
	carried map[netip.Addr]uint64
	crash   error // why keepalived has ended, until it runs again
}

// New clears away what an earlier agent left. Nothing is claimed before Run and Set.
func New(o Options) (a *Announcer, err error) {
	a = &Announcer{
		Options: o, wake: wake.New(), in: policy.Inputs{Options: o.Options}, carried: map[netip.Addr]uint64{},
		loader: ratelimit.New[job](ratelimit.Options{Interval: 5 * time.Millisecond, MinRetry: 200 * time.Millisecond, MaxRetry: 5 * time.Second}),
	}
	a.leases = newLeases(o.Host, a.states, o.Logger, o.Metrics)
	// No keepalived of ours is running, so no VIP is ours to hold.
	if removed, err := a.leases.remove(o.Owned); err != nil {
		return nil, err
	} else if len(removed) > 0 {
		o.Logger.Warn("removed addresses that an earlier agent left behind", "addresses", removed)
	}
	if a.in.Links, err = o.Host.Links(); err != nil {
		return nil, err
	}
	a.daemon, err = o.NewDaemon(keepalived.Options{
		Dir: KeepalivedDir(o.RunDir), Logger: o.Logger, OnChange: a.statesChanged, OnExit: a.keepalivedEnded, OnUnwatched: a.inotifyFailed,
	})
	if err != nil {
		return nil, err
	}
	a.mesh = peer.NewMesh(o.Heartbeats, o.HeartbeatKey, a.wake.Raise)
	return a, nil
}

// KeepalivedDir returns the folder of keepalived's files.
func KeepalivedDir(runDir string) string { return filepath.Join(runDir, "keepalived") }

// Run takes part in the elections until ctx ends, then hands the VIPs over.
func (a *Announcer) Run(ctx context.Context) error {
	running, stop := context.WithCancel(context.WithoutCancel(ctx))
	loops, ctx := errgroup.WithContext(ctx)
	for _, loop := range []func(context.Context){a.decide, a.feedWatchdog, a.leases.run, func(ctx context.Context) { a.loader.Run(ctx, a.work) }} {
		loops.Go(func() error {
			loop(running)
			return nil
		})
	}
	loops.Go(func() error { return a.Host.WatchLinks(running, func() { a.loader.Add(readLinks) }) })

	<-ctx.Done()
	a.handOver()
	stop()
	err := loops.Wait()
	a.daemon.Stop()
	// A last word, so that no one waits for our silence.
	a.mesh.Send(model.Heartbeat{Node: a.Node, Demotion: model.Stopping, Lookups: a.Lookups}, nil)
	a.Pinger.Close()
	return errors.Join(err, a.Heartbeats.Close(), a.Adverts.Close())
}

// Set replaces the Announcement.
func (a *Announcer) Set(announcement model.Announcement) {
	a.mesh.SetPeers(announcement.NodeAddresses, announcement.Peers)
	a.update(func(in *policy.Inputs) {
		in.Announcement, in.Serial = announcement, in.Serial+1
		for _, vip := range in.VIPs {
			if vip.Forwarding != model.Untried {
				a.carried[vip.Address] = in.Serial
			}
		}
	})
}

// Cleared names the link of a VIP once the LAN has no other owner of it.
func (a *Announcer) Cleared(addr netip.Addr) (link string) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.in.Loaded == nil {
		return ""
	}
	return a.in.Loaded.Cleared[addr]
}

// Carries reports whether addr is, or may yet come to be, on one of the links.
func (a *Announcer) Carries(addr netip.Addr) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.carried[addr] != 0
}

// Ready says why the node could not take over its VIPs now, or returns nil. A
// node that stands aside on purpose is ready: a rollout must go on past it.
func (a *Announcer) Ready() error {
	a.mu.Lock()
	defer a.mu.Unlock()
	switch {
	case a.in.Stopping:
		return errors.New("shutting down")
	case a.crash != nil:
		return a.crash
	case a.in.Loaded == nil:
		return policy.ErrPending
	case a.in.Loaded.Unready != nil:
		return a.in.Loaded.Unready
	case !a.last.Settled:
		return errors.New("waiting to hear from the peers")
	}
	return nil
}

// update changes the inputs, and has the policy look at them.
func (a *Announcer) update(change func(*policy.Inputs)) {
	a.mu.Lock()
	change(&a.in)
	a.mu.Unlock()
	a.wake.Raise()
}
