// Package controller is the reconcile loop. Sources put keys on its queue; it
// plans the VIPs that those keys concern, applies the plans, and tells the
// elector which VIPs the node is ready to hold.
package controller

import (
	"context"
	"errors"
	"log/slog"
	"net/netip"
	"sync/atomic"
	"time"

	"github.com/lbctl/lbctl/internal/config"
	"github.com/lbctl/lbctl/internal/dataplane"
	"github.com/lbctl/lbctl/internal/election"
	"github.com/lbctl/lbctl/internal/health"
	"github.com/lbctl/lbctl/internal/host"
	"github.com/lbctl/lbctl/internal/metrics"
	"github.com/lbctl/lbctl/internal/plan"
	"github.com/lbctl/lbctl/internal/pool"
	"github.com/lbctl/lbctl/internal/problem"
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

// Cluster is a complete view of a cluster; see informers.Cache.
type Cluster interface {
	plan.Cluster
	Nodes() []informers.Node
	ConfigMap(informers.Name) (data map[string]string, found bool)
	Records() []informers.Record
	ServiceNames() []informers.Name
}

// Elector runs the node's elections; see election.Elector.
type Elector interface {
	Set(election.Input)
	Cleared(netip.Addr) (link string)
	Carries(netip.Addr) bool
}

// Options are a Controller's sources and drivers.
type Options struct {
	Node string
	// Clustered means that the node has a cluster, and must wait for a view of it.
	Clustered bool
	// ConfigMap and File name the config sources. Either may be zero.
	ConfigMap informers.Name
	File      string
	// Translate, if set, gives the ConfigMap's short entries another meaning.
	Translate func(config.VIP) config.VIP
	// Derive, if set, is a source that makes its config from all the Services.
	Derive func(Cluster) config.Result
	// Inherit, if set, clears away what a predecessor left of a VIP. It is asked only about
	// those in the first whole config: no predecessor can have served a later one.
	Inherit func(netip.Addr) error
	// Ledger names the record of allocated addresses, if there is an Allocator.
	Ledger informers.Name
	// Identity turns the cluster's ID, empty if none, into the installation's.
	Identity func(clusterID string) string
	Snapshot state.File[Snapshot]

	Plane *dataplane.Plane
	Links func() ([]host.Link, error)
	// OnFlush is told when lbctl's IPVS services have been deleted.
	OnFlush func()

	// Allocator is nil where pools are not served. Allocation has its fixed
	// settings, and Probe asks the LAN about addresses for it.
	Allocator  Allocator
	Allocation pool.Policy
	Probe      func(vips []plan.Candidate, nodeAddresses []netip.Addr) map[netip.Addr]string

	Logger   *slog.Logger
	Problems *problem.Board
	Metrics  *metrics.Metrics
}

type kind int

const (
	kindConfig  kind = iota // a config source, or which view of the cluster we use
	kindNodes               // any Node
	kindHealth              // any verdict
	kindService             // one Service
	kindVIP                 // one VIP, to retry
	kindElector             // the elector cleared or let go of a VIP
	kindDrift
	kindFlush // the quick check for an emptied table
	kindSave
)

type key struct {
	kind    kind
	service informers.Name
	vip     netip.Addr
}

// Controller reconciles one node. Its exported methods are safe for concurrent use.
type Controller struct {
	Options
	loop    *ratelimit.Loop[key]
	health  *health.Monitor
	elector Elector
	saves   chan Snapshot

	live    atomic.Pointer[view]
	offline atomic.Bool
	file    atomic.Pointer[fileContent]
	// begun means that a pass has had sources to apply, and started that it is done.
	begun, started atomic.Bool
	// contested means that Derive has met a clash, whose outcome may depend on the endpoints.
	contested atomic.Bool
	impaired  atomic.Bool
	lastPass  atomic.Pointer[time.Time]
	// notified is when the oldest change that no pass has taken up was heard of.
	notified atomic.Pointer[time.Time]
	// busy has a token while a pass, or a look from outside, uses the fields below.
	busy chan struct{}

	// The rest belongs to the loop.
	saved       Snapshot
	view        *view // nil until there is one
	nodes       plan.Nodes
	sources     sources
	entries     map[netip.Addr]config.VIP // the admitted VIPs
	heirlooms   map[netip.Addr]bool       // those VIPs
	awaitsLinks bool                      // a change of local addresses may change what is admitted
	users       map[informers.Name][]netip.Addr
	vips        map[netip.Addr]*vip
	announced   *election.Input
	ailing      bool        // some node or backend is reported
	links       []host.Link // as of the last admission
	// The config's neighbours: this node's own addresses, and the rest.
	ownListed, otherNeighbours []netip.Addr
}

// view is a cluster as the loop sees it.
type view struct {
	Cluster // nil on a node that has none
	id      string
	// stale means that it comes from the snapshot, and justifies no removal.
	stale bool
}

// New returns a Controller that remembers what the snapshot holds.
func New(o Options) *Controller {
	c := &Controller{
		Options: o, saves: make(chan Snapshot, 1), busy: make(chan struct{}, 1), vips: map[netip.Addr]*vip{},
		loop: ratelimit.New[key](ratelimit.Options{Interval: 5 * time.Millisecond, MinRetry: 50 * time.Millisecond, MaxRetry: 5 * time.Second}),
	}
	var err error
	c.saved, err = o.Snapshot.Load()
	o.Problems.Report("snapshot", problem.StateUnusable, o.Snapshot, err)
	c.sources = newSources(o, c.saved.Sources)
	c.health = health.NewMonitor(c.saved.Answered, c.saved.OpenPaths, func() { c.loop.Add(key{kind: kindHealth}) })
	c.lastPass.Store(new(time.Now()))
	if !o.Clustered {
		c.live.Store(&view{})
	}
	return c
}

// Health returns the monitor whose verdicts the plans follow.
func (c *Controller) Health() *health.Monitor { return c.health }

// Run reconciles until ctx ends.
func (c *Controller) Run(ctx context.Context, elector Elector) {
	c.elector = elector
	saved := make(chan struct{})
	go func() { // A slow disk must not hold up the loop.
		defer close(saved)
		for snapshot := range c.saves {
			c.Problems.Report("snapshot", problem.StateUnusable, c.Snapshot, c.Snapshot.Save(snapshot))
		}
	}()
	c.loop.Add(key{kind: kindDrift})
	c.loop.Add(key{kind: kindFlush})
	c.loop.Run(ctx, c.reconcile)
	c.busy <- struct{}{} // for good: the drivers are about to stop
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
		if c.Derive != nil && (changed.Kind == informers.KindService || c.contested.Load()) {
			c.loop.Add(key{kind: kindConfig})
		}
	case informers.KindNode:
		c.loop.Add(key{kind: kindNodes})
	case informers.KindConfigMap:
		c.loop.Add(key{kind: kindConfig})
	}
}

// SetCluster gives the loop its live view, once all of it has been read.
func (c *Controller) SetCluster(id string, cluster Cluster) {
	c.live.Store(&view{Cluster: cluster, id: id})
	c.loop.Add(key{kind: kindConfig})
}

// UseSnapshot has the loop serve the last good state until SetCluster.
func (c *Controller) UseSnapshot() {
	if !c.offline.Swap(true) {
		c.loop.Add(key{kind: kindConfig})
	}
}

// SetFile gives the loop the config file's content, or why it is unreadable.
func (c *Controller) SetFile(data []byte, err error) {
	c.file.Store(&fileContent{data, err})
	c.loop.Add(key{kind: kindConfig})
}

// ElectorChanged tells the loop that the elector has cleared or let go of some VIP.
func (c *Controller) ElectorChanged() { c.loop.Add(key{kind: kindElector}) }

// CheckDrift has the loop compare the kernel with the plans now.
func (c *Controller) CheckDrift() { c.loop.Add(key{kind: kindDrift}) }

// ProxyEnded has the loop apply all VIPs again, also those that are waiting for a retry.
func (c *Controller) ProxyEnded() {
	c.loop.Add(key{kind: kindHealth})
	c.CheckDrift()
}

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
