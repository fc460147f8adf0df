package agent

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/netip"
	"os"
	"sync"
	"time"

	"github.com/lbctl/lbctl/internal/controller"
	"github.com/lbctl/lbctl/internal/forward/haproxy"
	"github.com/lbctl/lbctl/internal/forward/none"
	"github.com/lbctl/lbctl/internal/httpapi"
	"github.com/lbctl/lbctl/internal/metrics"
	"github.com/lbctl/lbctl/internal/model"
	"github.com/lbctl/lbctl/internal/model/problem"
	"github.com/lbctl/lbctl/internal/source"
	"github.com/lbctl/lbctl/internal/source/legacy"
	"github.com/lbctl/lbctl/internal/state"
	"github.com/lbctl/lbctl/pkg/informers"
)

// ServiceLBOptions are the flags of "lbctl service-loadbalancer".
type ServiceLBOptions struct {
	// Options has the folders, the cluster, the namespace and the HTTP address.
	Options
	legacy.ServiceLB
	AccessLog io.Writer
	// Dry, if set, gets HAProxy's config in place of HAProxy.
	Dry io.Writer
}

// RunServiceLB serves the cluster's Services until ctx ends. It is the agent with
// HAProxy as its forwarder: it holds no address, and needs no privilege.
func RunServiceLB(ctx context.Context, o ServiceLBOptions, logger *slog.Logger) (err error) {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	// All it stores is made anew from the cluster, so any user's folder will do.
	if o.RunDir, err = os.MkdirTemp("", "lbctl"); err != nil {
		return fmt.Errorf("%w: set TMPDIR to a writable folder", err)
	}
	defer func() { _ = os.RemoveAll(o.RunDir) }()
	o.StateDir, o.ClusterID, o.NodeSelector = o.RunDir, "none", "kubernetes.io/os" // neither is used, but without them they would be looked up
	a := &agent{Options: o.Options, logger: logger, problems: problem.NewBoard(logger)}
	a.metrics = metrics.New(a.problems)
	if err := a.connect(informers.Options{AnnotationPrefix: legacy.AnnotationPrefix, NodesOptional: true}, true); err != nil {
		return err
	}
	var (
		forwarder controller.Forwarder
		public    net.Listener
	)
	if o.Dry != nil {
		forwarder, err = none.New(&state.Memory[[]netip.Addr]{})
	} else if public, err = httpapi.Listen(o.HTTPAddress, nil); err != nil {
		return err
	} else {
		forwarder, err = a.newProxy(haproxy.Options{AccessLog: o.AccessLog})
	}
	if err != nil {
		return err
	}
	a.controller = controller.New(controller.Options{
		Node: a.NodeName, Clustered: true, Identity: a.identity, LastGood: a.lastGood(), Forwarder: forwarder, Links: listLinks,
		Sources: []source.Source{o.Source()},
		Logger:  logger, Problems: a.problems, Metrics: a.metrics,
	})

	var loops sync.WaitGroup
	defer loops.Wait()
	defer stop()
	loops.Go(func() { a.followCluster(ctx) })
	loops.Go(func() { a.controller.Run(ctx, noAnnouncer{}) })
	if o.Dry != nil {
		return a.printProxyConfig(ctx, o.Dry)
	}
	for _, loop := range a.forwarding {
		loops.Go(func() { loop(ctx) })
	}
	routes := httpapi.Routes{Alive: a.controller.Alive, Ready: a.ready, Metrics: a.metrics.Handler()}
	for _, loop := range []func() error{func() error { return httpapi.Serve(ctx, public, routes.Handler()) }, func() error { return a.controller.Health().ProbeNodes(ctx) }} {
		loops.Go(func() {
			if err := loop(); err != nil {
				logger.Warn("going on without a part of lbctl", "error", err)
			}
		})
	}
	<-ctx.Done()
	return nil
}

// printProxyConfig waits for the first plans, and writes HAProxy's config for them.
func (a *agent) printProxyConfig(ctx context.Context, out io.Writer) error {
	for a.controller.Ready() != nil {
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(20 * time.Millisecond):
		}
	}
	text, err := haproxy.Describe(a.controller.Plans(), haproxy.Global{Socket: "/run/haproxy.sock"})
	if err == nil {
		_, err = out.Write(text)
	}
	return err
}

// noAnnouncer is that of a node that serves on addresses of its own.
type noAnnouncer struct{}

func (noAnnouncer) Set(model.Announcement)      {}
func (noAnnouncer) Cleared(netip.Addr) []string { return []string{"all"} }
func (noAnnouncer) Carries(netip.Addr) bool     { return false }
func (noAnnouncer) LosesPackets() bool          { return false }
