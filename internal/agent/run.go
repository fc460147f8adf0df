package agent

import (
	"context"
	"errors"
	"log/slog"
	"net/http"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/lbctl/lbctl/internal/adopt"
	"github.com/lbctl/lbctl/internal/announce"
	"github.com/lbctl/lbctl/internal/control"
	"github.com/lbctl/lbctl/internal/controller"
	"github.com/lbctl/lbctl/internal/dhcp"
	"github.com/lbctl/lbctl/internal/doctor"
	"github.com/lbctl/lbctl/internal/events"
	"github.com/lbctl/lbctl/internal/forward/lookup"
	"github.com/lbctl/lbctl/internal/health"
	"github.com/lbctl/lbctl/internal/history"
	"github.com/lbctl/lbctl/internal/httpapi"
	"github.com/lbctl/lbctl/internal/ipam"
	"github.com/lbctl/lbctl/internal/linux/firewall"
	"github.com/lbctl/lbctl/internal/metrics"
	"github.com/lbctl/lbctl/internal/model/problem"
	"github.com/lbctl/lbctl/internal/source/file"
	"github.com/lbctl/lbctl/internal/source/kube"
	"github.com/lbctl/lbctl/internal/source/legacy"
	"github.com/lbctl/lbctl/pkg/informers"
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
	doctor     *doctor.Monitor
	adopter    *adopt.Adopter
	notifier   *legacy.Notifier // nil unless it stands in for kube-keepalived-vip
	cluster    *kube.Cluster    // nil with no API server
	controller *controller.Controller
	announcer  *announce.Announcer
	allocator  *ipam.Allocator // nil where pools are not served
	renewer    dhcp.Renewer
	finder     *lookup.Finder // nil with no IPVS
	history    *history.Recorder
	events     *events.Writer // nil where none are written
	trying     sync.Mutex
	// leaves means that the node is to be cleaned once the agent has stopped.
	leaves bool
}

// Run runs the agent until ctx ends, then hands its VIPs over. Unless it is the last
// on its node, it leaves IPVS and the firewall in place for the next one. o must be resolved.
func Run(ctx context.Context, o Options, version string, logger *slog.Logger) error {
	a := &agent{Options: o, version: version, adopter: adopt.New(logger), logger: logger, problems: problem.NewBoard(logger)}
	if err := a.run(ctx); err != nil {
		return err
	}
	if a.leaves {
		drained, _ := o.drained().Load()
		vips, err := Cleanup(o.Installation, func(err error) { logger.Warn("cleaning up without a record", "error", err) })
		if drained { // The DaemonSet may be made anew.
			err = errors.Join(err, o.drained().Save(true))
		}
		logger.Info("the DaemonSet has gone or does not select this node, so lbctl has left it", "vips", len(vips))
		return err
	}
	return nil
}

func (a *agent) run(ctx context.Context) error {
	o := a.Options
	if err := doctor.Preflight(o.Interface); err != nil {
		return err
	}
	lock, err := o.Lock()
	if err != nil {
		return err
	}
	defer func() { _ = lock.Close() }()

	a.metrics = metrics.New(a.problems)
	if a.clustered() {
		if err := a.connect(informers.Options{OwnNode: a.NodeName}, a.KeepalivedVIP != nil); err != nil {
			return err
		}
	}
	if a.NodeName == "" { // The old manifests pass none.
		if a.NodeName, _ = a.cluster.FindNode(ctx); ctx.Err() != nil {
			return nil
		}
	}
	if err := a.assemble(); err != nil {
		return err
	}
	a.doctor = &doctor.Monitor{
		Setup:    a.setup,
		VIPLinks: a.announcer.Links, Links: listLinks, HearsPeers: a.announcer.InTouch, Examine: doctor.Node, Problems: a.problems,
	}
	port, err := httpapi.Listen(a.HTTPAddress, a.announcer.Carries)
	if err != nil {
		return err
	}
	socket, err := control.Listen(a.Socket())
	if err != nil {
		return err
	}
	routes := httpapi.Routes{Alive: a.controller.Alive, Ready: a.ready, Metrics: a.metrics.Handler(), Report: a.examine, Private: a.PrivateStatus, OldHealth: a.KeepalivedVIP != nil}
	commands := control.Server{
		Node: a.NodeName, Announcer: a.announcer, Drained: a.drained(), Report: a.examine, Checkup: a.checkup,
		Plan: func(text []byte) (any, error) { return a.preview(text) }, Logger: a.logger, Problems: a.problems,
	}
	handler := commands.Handler()
	if a.clustered() {
		routes.More = map[string]http.Handler{control.RemotePattern: control.Remote(a.NodeName, handler, a.readConfigMap)}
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
		start(a.followCluster)
	}
	if a.events != nil {
		start(a.events.Run)
	}
	start(a.history.Run)
	start((&health.Watcher{Node: a.NodeName, Plans: a.controller.Plans, Observe: a.controller.Forwarder.Observe, Connect: health.Connect, Problems: a.problems}).Run)
	start(a.doctor.Run)
	start(a.controller.Health().WatchConntrack)
	if a.notifier != nil {
		start(a.notifier.Run)
	}
	if a.allocator != nil {
		start(a.allocator.Run)
		start(a.renewer.Run)
		start(a.publishHolders)
		start(a.makeMailboxes)
	}
	start(func(ctx context.Context) { a.controller.Run(ctx, a.announcer) })
	for _, loop := range a.forwarding {
		start(loop)
	}
	group.Go(func() error { return a.controller.Health().ProbeNodes(working) })
	group.Go(func() error { return a.controller.Health().ProbePaths(working) })
	group.Go(func() error { return httpapi.Serve(working, port, routes.Handler()) })
	group.Go(func() error { return httpapi.Serve(working, socket, handler) })
	group.Go(func() error {
		defer stopWork()
		err := a.announcer.Run(ctx)
		if a.leaves = err == nil && a.cluster != nil && a.cluster.Leaves(working, a.controller.Self()); a.leaves {
			const twoProbes = 2 * time.Second
			a.controller.Health().Leave()
			time.Sleep(twoProbes)
		}
		return err
	})
	return group.Wait()
}
