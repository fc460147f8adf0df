package agent

import (
	"context"
	"errors"
	"log/slog"
	"net/netip"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"github.com/lbctl/lbctl/internal/announce/vrrp"
	"github.com/lbctl/lbctl/internal/config"
	"github.com/lbctl/lbctl/internal/controller"
	"github.com/lbctl/lbctl/internal/ipam"
	"github.com/lbctl/lbctl/internal/linux/firewall"
	"github.com/lbctl/lbctl/internal/metrics"
	"github.com/lbctl/lbctl/internal/model/problem"
	"github.com/lbctl/lbctl/internal/source/file"
	"github.com/lbctl/lbctl/internal/source/legacy"
)

// agent is a running lbctl.
type agent struct {
	Options
	version    string
	logger     *slog.Logger
	problems   *problem.Board
	metrics    *metrics.Metrics
	forwarding []func(context.Context) // the forwarder's own loops
	iptables   firewall.Backend        // empty if the agent writes no rules
	file       *file.Source            // nil if there is none
	firewalld  atomic.Bool             // it ran at the last checkup
	inherited  map[netip.Addr]bool     // the reconcile loop's own
	notifier   *legacy.Notifier        // nil unless it stands in for kube-keepalived-vip
	cluster    *cluster                // nil with no API server
	controller *controller.Controller
	elector    *vrrp.Announcer
	allocator  *ipam.Allocator // nil where pools are not served
}

// Run runs the agent until ctx ends, then hands its VIPs over. Unless its DaemonSet has
// gone, it leaves IPVS and the firewall in place for the next one. o must be resolved.
func Run(ctx context.Context, o Options, version string, logger *slog.Logger) error {
	a := &agent{Options: o, version: version, inherited: map[netip.Addr]bool{}, logger: logger, problems: problem.NewBoard(logger)}
	if err := a.run(ctx); err != nil {
		return err
	}
	if daemonSet, err := config.ParseName(o.DaemonSet); err == nil && a.cluster != nil && a.cluster.uninstalled(daemonSet) {
		drained, _ := o.drained().Load()
		vips, err := Cleanup(o.Installation, func(err error) { logger.Warn("cleaning up without a record", "error", err) })
		if drained { // A Pod that is deleted by force loses its rights too, and then a next one comes.
			err = errors.Join(err, o.drained().Save(true))
		}
		logger.Info("the DaemonSet has gone, so lbctl has left this node", "vips", len(vips))
		return err
	}
	return nil
}

func (a *agent) run(ctx context.Context) error {
	o := a.Options
	if err := preflight(o); err != nil {
		return err
	}
	lock, err := o.lock()
	if err != nil {
		return err
	}
	defer func() { _ = lock.Close() }()

	a.metrics = metrics.New(a.problems)
	if a.clustered() {
		if a.cluster, err = newCluster(a); err != nil {
			return err
		}
	}
	if a.NodeName == "" && !a.findNode(ctx) {
		return nil
	}
	if err := a.assemble(); err != nil {
		return err
	}
	public, control, err := a.listen()
	if err != nil {
		return err
	}

	a.metrics.Follow(a.report)
	a.logger.Info("lbctl started", "version", a.version, "node", a.NodeName, "iptables", a.iptables)

	// Forwarding goes on following its sources until the handover is done.
	working, stopWork := context.WithCancel(context.WithoutCancel(ctx))
	group, ctx := errgroup.WithContext(ctx)
	start := func(loop func(context.Context)) {
		group.Go(func() error {
			loop(working)
			return nil
		})
	}
	if a.file != nil {
		start(func(ctx context.Context) { a.file.Follow(ctx, a.controller.SourceChanged) })
	}
	if a.cluster != nil {
		if a.ConfigMap != "" {
			a.cluster.watch.ConfigMaps = append(a.cluster.watch.ConfigMaps, a.configMap())
		}
		if a.servesPools() {
			a.cluster.watch.ConfigMaps = append(a.cluster.watch.ConfigMaps, a.ledger())
		}
		start(func(ctx context.Context) { a.cluster.follow(ctx, a.controller) })
	}
	if a.cluster != nil && a.KeepalivedVIP == nil {
		start(a.announceProblems)
	}
	start(a.checkups)
	if a.notifier != nil {
		start(a.notifier.Run)
	}
	if a.allocator != nil {
		start(a.allocator.Run)
	}
	start(func(ctx context.Context) { a.controller.Run(ctx, a.elector) })
	for _, loop := range a.forwarding {
		start(loop)
	}
	group.Go(func() error { return a.controller.Health().ProbeNodes(working) })
	group.Go(func() error { return a.controller.Health().ProbePaths(working) })
	group.Go(func() error { return serve(working, public, a.publicRoutes()) })
	group.Go(func() error { return serve(working, control, a.controlRoutes()) })
	group.Go(func() error {
		defer stopWork()
		return a.elector.Run(ctx)
	})
	return group.Wait()
}
