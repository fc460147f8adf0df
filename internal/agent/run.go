package agent

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"strings"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"github.com/lbctl/lbctl/internal/config"
	"github.com/lbctl/lbctl/internal/controller"
	"github.com/lbctl/lbctl/internal/dataplane"
	"github.com/lbctl/lbctl/internal/election"
	"github.com/lbctl/lbctl/internal/firewall"
	"github.com/lbctl/lbctl/internal/haproxy"
	"github.com/lbctl/lbctl/internal/host"
	"github.com/lbctl/lbctl/internal/metrics"
	"github.com/lbctl/lbctl/internal/plan"
	"github.com/lbctl/lbctl/internal/pool"
	"github.com/lbctl/lbctl/internal/predecessor"
	"github.com/lbctl/lbctl/internal/problem"
	"github.com/lbctl/lbctl/internal/status"
	"github.com/lbctl/lbctl/pkg/ipvs"
)

// agent is a running lbctl.
type agent struct {
	Options
	version    string
	logger     *slog.Logger
	problems   *problem.Board
	metrics    *metrics.Metrics
	node       *node
	proxy      *haproxy.Daemon
	firewalld  atomic.Bool           // it ran at the last checkup
	inherited  map[netip.Addr]bool   // the reconcile loop's own
	notifier   *predecessor.Notifier // nil unless it stands in for kube-keepalived-vip
	cluster    *cluster              // nil with no API server
	controller *controller.Controller
	elector    *election.Elector
	allocator  *pool.Allocator // nil where pools are not served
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
	defer a.proxy.Stop()
	public, control, err := a.listen()
	if err != nil {
		return err
	}

	a.metrics.Follow(func() status.Report {
		r, _ := a.report(context.Background()) // a gap in some series is better than a failed scrape
		return r
	})
	a.logger.Info("lbctl started", "version", a.version, "node", a.NodeName, "iptables", a.node.backend)

	// Forwarding goes on following its sources until the handover is done.
	working, stopWork := context.WithCancel(context.WithoutCancel(ctx))
	group, ctx := errgroup.WithContext(ctx)
	start := func(loop func(context.Context)) {
		group.Go(func() error {
			loop(working)
			return nil
		})
	}
	if o.ConfigFile != "" {
		start(func(ctx context.Context) { followFile(ctx, o.ConfigFile, a.controller.SetFile) })
	}
	if a.cluster != nil {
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
	start(func(ctx context.Context) { a.node.guard(ctx, a.controller.CheckDrift) })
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

// preflight finds what the node lacks before anything is changed.
func preflight(o Options) error {
	if err := host.CheckPrivilege(); err != nil {
		return err
	}
	if _, err := exec.LookPath("keepalived"); err != nil {
		return errors.New("keepalived is not on PATH: install keepalived, or use lbctl's image")
	}
	if o.Interface == "" {
		return nil
	}
	interfaces, err := net.Interfaces()
	var names []string
	for _, i := range interfaces {
		if i.Name == o.Interface {
			return nil
		}
		names = append(names, i.Name)
	}
	if err == nil {
		err = fmt.Errorf("there is no interface %s: set --interface to one of %s, or leave it out", o.Interface, strings.Join(names[:min(len(names), 12)], ", "))
	}
	return err
}

// openIPVS loads the module if need be.
func openIPVS() (ipvs.Kernel, error) {
	kernel, err := ipvs.Open()
	if !errors.Is(err, ipvs.ErrUnavailable) {
		return kernel, err
	}
	cause := host.LoadModule("ip_vs")
	if kernel, err = ipvs.Open(); errors.Is(err, ipvs.ErrUnavailable) {
		return nil, fmt.Errorf("%w (%w): install the ip_vs modules on the host, and mount its /lib/modules into the container", err, cause)
	}
	return kernel, err
}

func (a *agent) assemble() error {
	kernel, err := openIPVS()
	if err != nil {
		return err
	}
	if err := a.assembleProxy(haproxy.Options{Confine: true}); err != nil {
		return err
	}
	plane, err := dataplane.New(dataplane.Options{
		Table: ipvs.NewTable(kernel, a.DrainTimeout), Checksums: ipvs.Checksums, Sets: a.sets(), Proxy: a.proxy, Adopts: a.inherited, Record: a.record(),
		Prepare: func(family firewall.Family) error { return a.node.prepare(family) },
		Relay:   func(vip netip.Addr, on bool) error { return a.node.relay(vip, on) }, FirstMark: a.Marks.Tiers,
		OnRecord: func(err error) { a.problems.Report("record", problem.StateUnusable, a.record(), err) },
	})
	if err != nil {
		return fmt.Errorf("%w: lbctl needs the modules ip_set, ip_set_hash_ip, ip_set_hash_ipport, ip_set_hash_ipportnet and ip_set_hash_netiface", err)
	}
	// No keepalived of ours is running, so no VIP is ours to hold.
	if removed, err := host.RemoveAddresses(plane.Owns); err != nil {
		return err
	} else if len(removed) > 0 {
		a.logger.Warn("removed addresses that an earlier agent left behind", "addresses", removed)
	}
	if a.node, err = newNode(a); err != nil {
		return err
	}

	options := controller.Options{
		Node: a.NodeName, Clustered: a.clustered(), File: a.ConfigFile, Identity: a.identity, Snapshot: a.snapshot(),
		Plane: plane, Links: host.Links, OnFlush: suspectKubeProxy(a.problems), Logger: a.logger, Problems: a.problems, Metrics: a.metrics,
	}
	options.ConfigMap, _ = config.ParseName(a.ConfigMap) // zero if there is none
	if old := a.KeepalivedVIP; old != nil {
		options.Translate, options.Inherit, a.notifier = old.Translate, a.inherit, old.NewNotifier(a.logger)
	}
	if a.servesPools() {
		a.allocator = pool.NewAllocator(a.cluster.client, a.ledger(), a.NodeName, a.logger, a.problems)
		options.Ledger, options.Allocator, options.Allocation = a.ledger(), a.allocator, a.Allocation
		options.Probe = func(vips []plan.Candidate, own []netip.Addr) map[netip.Addr]string {
			return a.elector.Survey(vips, own)
		}
	}
	a.controller = controller.New(options)
	return a.assembleElector()
}

func (a *agent) assembleProxy(o haproxy.Options) (err error) {
	o.Dir, o.DrainTimeout, o.Logger, o.OnLoad = a.proxyDir(), a.DrainTimeout, a.logger, a.metrics.HAProxyLoads.Inc
	o.OnExit = func(cause error) {
		a.logger.Error("restarting HAProxy", "cause", cause)
		a.metrics.HAProxyCrashes.Inc()
		a.controller.ProxyEnded()
	}
	a.proxy, err = haproxy.New(o)
	return err
}

func (a *agent) assembleElector() (err error) {
	var key []byte
	if a.HeartbeatKeyFile != "" {
		if key, err = os.ReadFile(a.HeartbeatKeyFile); err != nil {
			return fmt.Errorf("--heartbeat-key-file: %w", err)
		}
		if key = bytes.TrimSpace(key); len(key) < 16 {
			return errors.New("--heartbeat-key-file: the key is shorter than 16 bytes; make one with \"openssl rand -hex 32\"")
		}
	}
	options := election.Options{
		Node: a.NodeName, Settings: a.Election, Interface: a.Interface, RunDir: a.RunDir,
		HeartbeatPort: a.HeartbeatPort, HeartbeatKey: key, Probe: a.ProbeAddresses,
		APIContact: func() bool { return a.cluster != nil && a.cluster.inTouch() },
		OnChange:   a.controller.ElectorChanged,
		Logger:     a.logger, Problems: a.problems, Metrics: a.metrics,
	}
	if a.KeepalivedVIP != nil {
		options.Succeeds, options.OnState = true, a.notifier.Transition
	}
	if a.elector, err = election.New(options); err != nil {
		return err
	}
	drained, err := a.drained().Load()
	a.problems.Report("drained", problem.StateUnusable, a.drained(), err)
	a.elector.SetDrained(drained)
	return nil
}
