package agent

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"maps"
	"net"
	"net/netip"
	"os"
	"slices"
	"sync"

	"github.com/lbctl/lbctl/internal/controller"
	"github.com/lbctl/lbctl/internal/forward/haproxy"
	forwardipvs "github.com/lbctl/lbctl/internal/forward/ipvs"
	"github.com/lbctl/lbctl/internal/linux/firewall"
	"github.com/lbctl/lbctl/internal/metrics"
	"github.com/lbctl/lbctl/internal/model"
	"github.com/lbctl/lbctl/internal/model/problem"
	"github.com/lbctl/lbctl/internal/source"
	"github.com/lbctl/lbctl/internal/source/legacy"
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
// HAProxy as its only driver: it holds no address, and needs no privilege.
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
	if a.cluster, err = newCluster(a); err != nil {
		return err
	}
	a.cluster.watch.AnnotationPrefix, a.cluster.watch.NodesOptional = legacy.AnnotationPrefix, true
	if err := a.assembleProxy(haproxy.Options{AccessLog: o.AccessLog}); err != nil {
		return err
	}
	defer a.proxy.Stop()

	dry := &dryProxy{out: o.Dry, done: stop}
	forwarder, err := forwardipvs.New(forwardipvs.Options{
		Proxy: map[bool]forwardipvs.Proxy{false: a.proxy, true: dry}[o.Dry != nil], Sets: paperSets{}, Record: a.record(), OnRecord: func(error) {},
		Prepare: func(firewall.Family) error { return nil }, Relay: func(netip.Addr, bool) error { return nil },
	})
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
	if o.Dry == nil {
		public, err := net.Listen("tcp", o.HTTPAddress)
		if err != nil {
			return fmt.Errorf("%w: free the port or set --http-address", err)
		}
		for _, loop := range []func() error{func() error { return serve(ctx, public, a.publicRoutes()) }, func() error { return a.controller.Health().ProbeNodes(ctx) }} {
			loops.Go(func() {
				if err := loop(); err != nil {
					logger.Warn("going on without a part of lbctl", "error", err)
				}
			})
		}
	}
	loops.Go(func() { a.cluster.follow(ctx, a.controller) })
	a.controller.Run(ctx, noElection{})
	return dry.err
}

// noElection is the elector of a node that serves on addresses of its own.
type noElection struct{}

func (noElection) Set(model.Announcement)    {}
func (noElection) Cleared(netip.Addr) string { return "all" }
func (noElection) Carries(netip.Addr) bool   { return false }

// paperSets are ipsets that no rule reads, and so need no kernel.
type paperSets map[firewall.Member]bool

func (s paperSets) Load() ([]firewall.Member, error) { return slices.Collect(maps.Keys(s)), nil }

func (s paperSets) Add(m firewall.Member) error {
	s[m] = true
	return nil
}

func (s paperSets) Remove(m firewall.Member) error {
	delete(s, m)
	return nil
}

// dryProxy prints the first config that it is given.
type dryProxy struct {
	out  io.Writer
	done func()
	err  error
}

func (d *dryProxy) Apply(all map[netip.Addr][]model.Listener) map[netip.Addr]*model.ProxyOutcome {
	if listeners := slices.Concat(slices.Collect(maps.Values(all))...); len(listeners) > 0 && d.out != nil {
		var text []byte
		if text, d.err = haproxy.Render(haproxy.Global{Socket: "/run/haproxy.sock"}, listeners); d.err == nil {
			_, d.err = d.out.Write(text)
		}
		d.out = nil
		d.done()
	}
	return nil
}

func (*dryProxy) Stats() haproxy.Stats { return nil }
