// Package controller is the reconcile loop. Sources put keys on its queue; it
// plans the VIPs that those keys concern, gives the plans to a Forwarder, and
// tells an Announcer which VIPs the node is ready for.
package controller

import (
	"context"
	"errors"
	"log/slog"
	"net/netip"
	"slices"
	"sync/atomic"
	"time"

	"github.com/lbctl/lbctl/internal/health"
	"github.com/lbctl/lbctl/internal/ipam"
	"github.com/lbctl/lbctl/internal/metrics"
	"github.com/lbctl/lbctl/internal/model"
	"github.com/lbctl/lbctl/internal/model/problem"
	"github.com/lbctl/lbctl/internal/source"
	"github.com/lbctl/lbctl/internal/state"
	"github.com/lbctl/lbctl/pkg/informers"
	"github.com/lbctl/lbctl/pkg/ratelimit"
)

const (
	// A drift check takes time in proportion to the Services, so with many it comes less often.
	driftInterval, driftIntervalPerService, longestDriftInterval = 2 * time.Second, 2 * time.Millisecond, 4 * time.Second
	// kube-proxy empties the IPVS table when it starts in nftables mode, which is
	// too common to wait for the next drift check.
	flushInterval = 250 * time.Millisecond
	// A save takes time in proportion to the Services, so with many, changes of endpoints wait longer for one.
	saveDelay, saveDelayPerService, longestSaveDelay = 500 * time.Millisecond, 10 * time.Millisecond, 15 * time.Second
	stuckAfter                                       = 2 * time.Minute
)

// Options are a Controller's sources and drivers.
type Options struct {
	Node string
	// Clustered means that the node has a cluster, and must wait for a view of it.
	Clustered bool
	// Sources are in order of precedence.
	Sources []source.Source
	// Adopt, if set, clears away what a predecessor left of a VIP. It is asked only about
	// those in the first whole config: no predecessor can have served a later one.
	Adopt func(netip.Addr) error
	// Identity turns the cluster's ID, empty if none, into the installation's.
	Identity func(clusterID string) string
	LastGood state.Store[LastGood]

	// ForwardsOnly, if set, picks the Nodes that are to hold and announce nothing.
	ForwardsOnly func(model.Node) bool
	NoTunnels    bool
	// AgentPort and Listeners, which may be nil, are as in a model.Snapshot.
	AgentPort uint16
	Listeners func() map[netip.AddrPort]bool

	Forwarder Forwarder
	Links     func() ([]model.Link, error)
	// OnFlush is told when the Forwarder has been Flushed. It reports whether to use IPVS as little as possible from now on.
	OnFlush func() (contested bool)

	// Allocator is nil where pools are not served. Allocation has its fixed
	// settings, and Probe asks the LAN about addresses for it.
	Allocator  Allocator
	Allocation ipam.Policy
	Probe      func(vips []model.Candidate, nodeAddresses []netip.Addr) map[netip.Addr]string

	Logger   *slog.Logger
	Problems *problem.Board
	Metrics  *metrics.Metrics
}

type kind int

const (
	kindConfig    kind = iota // a config source, or which view of the cluster we use
	kindNodes                 // any Node
	kindHealth                // any verdict
	kindService               // one Service
	kindPlan                  // one VIP, to plan again
	kindVIP                   // one VIP, to apply again
	kindAnnouncer             // the announcer cleared or let go of a VIP
	kindDrift
	kindSuspects // the rest of a drift check
	kindFlush    // the quick check for an emptied table
	kindSave
)

type key struct {
	kind    kind
	service model.Name
	vip     netip.Addr
}

// Controller reconciles one node. Its exported methods are safe for concurrent use.
type Controller struct {
	Options
	loop      *ratelimit.Loop[key]
	health    *health.Monitor
	sources   *source.List
	announcer Announcer
	saves     chan LastGood

	live      atomic.Pointer[view]
	offline   atomic.Bool
	published atomic.Pointer[published]
	// begun means that a pass has had sources to apply, and started that it is done.
	begun, started atomic.Bool
	impaired       atomic.Bool
	lastPass       atomic.Pointer[time.Time]
	// notified is when the oldest change that no pass has taken up was heard of.
	notified atomic.Pointer[time.Time]

	// The rest belongs to the loop.
	inputs
	saved       LastGood
	adopted     map[netip.Addr]bool // the VIPs that Adopt is asked about
	awaitsLinks bool                // a change of local addresses may change what is admitted
	ownListed   []netip.Addr        // this node's addresses among the config's peers
	users       map[model.Name][]netip.Addr
	vips        map[netip.Addr]*vip
	suspects    []netip.Addr // the VIPs that the last drift check has yet to compare with the kernel
	announced   *model.Announcement
}

// view is a cluster as the loop sees it.
type view struct {
	Cluster // nil on a node that has none
	id      string
	// stale means that it comes from the last good state, and justifies no removal.
	stale bool
}

// New returns a Controller that remembers the last good state.
func New(o Options) *Controller {
	c := &Controller{
		Options: o, saves: make(chan LastGood, 1), vips: map[netip.Addr]*vip{},
		loop: ratelimit.New[key](ratelimit.Options{Interval: 5 * time.Millisecond, MinRetry: 50 * time.Millisecond, MaxRetry: 5 * time.Second}),
	}
	var err error
	c.saved, err = o.LastGood.Load()
	o.Problems.Report("snapshot", problem.StateUnusable, o.LastGood, err)
	c.sources = source.NewList(o.Sources, c.saved.Saved, o.Problems)
	c.shared.Self, c.shared.NoTunnels, c.shared.AgentPort = o.Node, o.NoTunnels, o.AgentPort
	c.published.Store(&published{})
	c.health = health.NewMonitor(c.saved.Answered, slices.Concat(c.saved.OpenPaths, c.saved.OpenTunnels), c.saved.Bypassed, func() { c.loop.Add(key{kind: kindHealth}) })
	c.shared.Health = c.health.Health()
	c.lastPass.Store(new(time.Now()))
	if !o.Clustered {
		c.live.Store(&view{})
	}
	return c
}

// Health returns the monitor whose verdicts the plans follow.
func (c *Controller) Health() *health.Monitor { return c.health }

// Run reconciles until ctx ends.
func (c *Controller) Run(ctx context.Context, announcer Announcer) {
	c.announcer = announcer
	saved := make(chan struct{})
	go func() { // A slow disk must not hold up the loop.
		defer close(saved)
		for snapshot := range c.saves {
			c.Problems.Report("snapshot", problem.StateUnusable, c.LastGood, c.LastGood.Save(snapshot))
		}
	}()
	c.loop.Add(key{kind: kindDrift})
	c.loop.Add(key{kind: kindFlush})
	c.loop.Run(ctx, c.reconcile)
	c.save()
	close(c.saves)
	<-saved
}

// Notify queues a change in the cluster.
func (c *Controller) Notify(changed informers.Key) {
	c.notified.CompareAndSwap(nil, new(time.Now()))
	switch changed.Kind {
	case informers.KindService, informers.KindEndpoints:
		c.loop.Add(key{kind: kindService, service: changed.Name})
		if c.Allocator != nil && changed.Kind == informers.KindService {
			c.Allocator.Changed()
		}
	case informers.KindNode:
		c.loop.Add(key{kind: kindNodes})
	}
	if c.sources.Follows(changed) {
		c.SourceChanged()
	}
}

// SetCluster gives the loop its live view, once all of it has been read.
func (c *Controller) SetCluster(id string, cluster Cluster) {
	c.live.Store(&view{Cluster: cluster, id: id})
	c.loop.Add(key{kind: kindConfig})
}

// UseLastGood has the loop serve the last good state until SetCluster.
func (c *Controller) UseLastGood() {
	if !c.offline.Swap(true) {
		c.loop.Add(key{kind: kindConfig})
	}
}

// SourceChanged has the loop read the sources again.
func (c *Controller) SourceChanged() { c.loop.Add(key{kind: kindConfig}) }

// AnnouncerChanged tells the loop that the announcer has cleared or let go of some VIP.
func (c *Controller) AnnouncerChanged() { c.loop.Add(key{kind: kindAnnouncer}) }

// CheckDrift has the loop compare the kernel with the plans now.
func (c *Controller) CheckDrift() { c.loop.Add(key{kind: kindDrift}) }

// ForwarderChanged has the loop apply a VIP again, to learn of its new Outcome.
func (c *Controller) ForwarderChanged(vip netip.Addr) { c.loop.Add(key{kind: kindVIP, vip: vip}) }

// Impaired reports whether HAProxy fails to serve some port.
func (c *Controller) Impaired() bool { return c.impaired.Load() }

// Ready returns nil once the sources have been read and applied.
func (c *Controller) Ready() error {
	switch {
	case !c.begun.Load():
		return errors.New("waiting for the API server, with no saved state to serve from")
	case !c.started.Load():
		return errors.New("applying the config for the first time")
	}
	return nil
}

// Alive returns an error if the loop is stuck.
func (c *Controller) Alive() error {
	if time.Since(*c.lastPass.Load()) > stuckAfter {
		return errors.New("the reconcile loop is stuck")
	}
	return nil
}
