// Package vrrp has this node take part in the elections for its VIPs. It
// runs three loops, so that a slow one never holds up an urgent one: the config
// loop drives keepalived, the stance loop talks to the neighbours and decides
// where to stand aside, and the keeper renews the held addresses.
package vrrp

import (
	"context"
	"errors"
	"log/slog"
	"net/netip"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"github.com/lbctl/lbctl/internal/linux/lan"
	"github.com/lbctl/lbctl/internal/metrics"
	"github.com/lbctl/lbctl/internal/model"
	"github.com/lbctl/lbctl/internal/model/problem"
	"github.com/lbctl/lbctl/internal/peer"
	"github.com/lbctl/lbctl/internal/plan"
	"github.com/lbctl/lbctl/internal/wake"
	"github.com/lbctl/lbctl/pkg/keepalived"
	"github.com/lbctl/lbctl/pkg/ratelimit"
)

// Options configures an Elector.
type Options struct {
	Node string
	// Settings has all but the Identity, which comes with the Input.
	Settings plan.Settings
	// Interface is the link of VIPs that name none, or empty to choose.
	Interface     string
	RunDir        string
	HeartbeatPort uint16
	HeartbeatKey  []byte
	// Probe has the LAN asked about each VIP before its first claim.
	Probe bool
	// Succeeds means that neighbours may still run kube-keepalived-vip on the first VRID.
	Succeeds bool
	// OnState, if set, is told of each transition. It must not block.
	OnState   func(state model.VRRPState, priority uint8)
	ListLinks func() ([]model.Link, error)
	// APIContact reports whether the node is in touch with an API server.
	APIContact func() bool
	// OnChange runs when Cleared or Carries has changed for some VIP.
	OnChange func()

	Logger   *slog.Logger
	Problems *problem.Board
	Metrics  *metrics.Metrics
}

// Elector runs a node's elections. Its methods are safe for concurrent use.
type Elector struct {
	Options
	daemon  *keepalived.Daemon
	mesh    *peer.Mesh
	adverts *lan.Adverts
	claims  *claims
	keeper  *keeper
	loop    *ratelimit.Loop[struct{}]
	wake    wake.Signal // the stance loop

	drained, stopping atomic.Bool
	// These two are the config loop's own.
	last       plan.Election
	suspicions suspicions

	mu      sync.Mutex
	input   *model.Announcement
	carried map[netip.Addr]bool
	applied applied
	self    model.Heartbeat // as last sent
	waiting bool            // a newcomer, about to join
	moves   []plan.Move
	states  map[keepalived.ID]model.VRRPState // as last logged
}

var errPending = errors.New("keepalived does not have all VIPs yet")

// applied is what the config loop last did.
type applied struct {
	// from is the Input, if all of it could be applied.
	from     *model.Announcement
	settings plan.Settings
	links    []model.Link
	// peers are those that keepalived's config was made for.
	peers     []plan.Peer
	instances []keepalived.Instance
	cleared   map[netip.Addr]string // each one's link
	// mayLag is for how long a neighbour may have more VIPs before this node stands
	// aside. It is zero if the node has all those that it knows of.
	mayLag time.Duration
	// unready is nil once keepalived has all the VIPs that it can have.
	unready error
}

// New opens the Elector's sockets. Nothing is claimed before Run and Set.
func New(o Options) (e *Elector, err error) {
	e = &Elector{
		Options: o, wake: wake.New(), carried: map[netip.Addr]bool{}, waiting: true, applied: applied{unready: errPending},
		loop: ratelimit.New[struct{}](ratelimit.Options{Interval: 100 * time.Millisecond, MinRetry: 200 * time.Millisecond, MaxRetry: 5 * time.Second}),
	}
	e.daemon, err = keepalived.New(keepalived.Options{
		Dir: KeepalivedDir(o.RunDir), Logger: o.Logger, OnChange: e.statesChanged, OnExit: e.keepalivedEnded,
	})
	if err != nil {
		return nil, err
	}
	e.keeper = newKeeper(e.vrrpStates, o.Logger, o.Metrics)
	if e.adverts, err = lan.ListenAdverts(); err != nil {
		return nil, err
	}
	e.claims = newClaims(lan.Probe, e.adverts.Speakers, e.replan)
	if o.Succeeds {
		e.claims.quietProbes = oldTakeoverProbes
	}
	e.mesh, err = peer.Listen(netip.AddrPortFrom(netip.IPv6Unspecified(), o.HeartbeatPort), o.HeartbeatKey, e.wake.Raise)
	return e, err
}

// KeepalivedDir returns the folder of keepalived's files.
func KeepalivedDir(runDir string) string { return filepath.Join(runDir, "keepalived") }

// Run takes part in the elections until ctx ends, then hands the VIPs over.
func (e *Elector) Run(ctx context.Context) error {
	running, stop := context.WithCancel(context.WithoutCancel(ctx))
	var loops sync.WaitGroup
	loops.Go(func() { e.loop.Run(running, e.configure) })
	loops.Go(func() { e.runStance(running) })
	loops.Go(func() { e.keeper.run(running) })

	<-ctx.Done()
	e.handOver()
	stop()
	loops.Wait()
	e.daemon.Stop()
	// A last word, so that no one waits for our silence.
	e.mesh.Send(model.Heartbeat{Node: e.Node, Demotion: model.Stopping}, func(model.PeerState) bool { return false })
	return errors.Join(e.mesh.Close(), e.adverts.Close())
}

// Set replaces the Input.
func (e *Elector) Set(in model.Announcement) {
	e.mu.Lock()
	e.input = &in
	for addr := range in.Forwards {
		e.carried[addr] = true
	}
	e.mu.Unlock()
	e.mesh.SetPeers(in.NodeAddresses, in.Peers)
	e.replan()
	e.wake.Raise()
}

// Cleared names the link of a VIP once the LAN has no other owner of it. Until then,
// rules for it would cut this node and its pods off from whoever has the address.
func (e *Elector) Cleared(addr netip.Addr) (link string) {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.applied.cleared[addr]
}

// Carries reports whether addr is, or may yet come to be, on one of the links.
func (e *Elector) Carries(addr netip.Addr) bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.carried[addr]
}

// Ready says why the node could not take over its VIPs now, or returns nil. A
// node that stands aside on purpose is ready: a rollout must go on past it.
func (e *Elector) Ready() error {
	e.mu.Lock()
	defer e.mu.Unlock()
	switch {
	case e.stopping.Load():
		return errors.New("shutting down")
	case e.applied.unready != nil:
		return e.applied.unready
	case e.waiting:
		return errors.New("waiting to hear from the neighbours")
	}
	return nil
}

func (e *Elector) replan() { e.loop.Add(struct{}{}) }

func (e *Elector) statesChanged() {
	e.mu.Lock()
	states := e.vrrpStates()
	for id, state := range states {
		if e.states[id] != state {
			e.Logger.Info("VRRP state", "interface", id.Interface, "vrid", id.VRID, "state", state)
			e.Metrics.Transitions.WithLabelValues(string(state)).Inc()
			if e.OnState != nil {
				e.OnState(state, plan.Priority(e.Node, id.VRID))
			}
		}
	}
	e.states = states
	e.mu.Unlock()
	e.keeper.wake.Raise()
	e.wake.Raise()
}

func (e *Elector) keepalivedEnded(cause error) {
	e.keeper.sweep()
	if cause == nil {
		return
	}
	e.Logger.Error("restarting keepalived", "cause", cause)
	e.Metrics.KeepalivedCrashes.Inc()
	e.mu.Lock()
	e.applied.unready = cause
	e.mu.Unlock()
	e.replan()
}

func (e *Elector) vrrpStates() map[keepalived.ID]model.VRRPState {
	states := map[keepalived.ID]model.VRRPState{}
	for id, state := range e.daemon.States() {
		states[id] = model.VRRPState(state)
	}
	return states
}
