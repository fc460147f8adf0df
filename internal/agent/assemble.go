package agent

import (
	"bytes"
	"errors"
	"fmt"
	"net/netip"
	"os"

	"github.com/lbctl/lbctl/internal/config"
	"github.com/lbctl/lbctl/internal/controller"
	"github.com/lbctl/lbctl/internal/dataplane"
	"github.com/lbctl/lbctl/internal/election"
	"github.com/lbctl/lbctl/internal/firewall"
	"github.com/lbctl/lbctl/internal/haproxy"
	"github.com/lbctl/lbctl/internal/host"
	"github.com/lbctl/lbctl/internal/plan"
	"github.com/lbctl/lbctl/internal/pool"
	"github.com/lbctl/lbctl/internal/problem"
	"github.com/lbctl/lbctl/pkg/ipvs"
)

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
		Relay:   func(vip netip.Addr, on bool) error { return a.node.relay(vip, on) }, ForgetRelayed: a.Marks.ForgetRelayed, FirstMark: a.Marks.Tiers,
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
