package agent

import (
	"bytes"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/labels"

	"github.com/lbctl/lbctl/internal/announce"
	"github.com/lbctl/lbctl/internal/announce/bgp"
	"github.com/lbctl/lbctl/internal/announce/bgp/bird"
	"github.com/lbctl/lbctl/internal/announce/vrrp"
	"github.com/lbctl/lbctl/internal/announce/vrrp/policy"
	"github.com/lbctl/lbctl/internal/controller"
	"github.com/lbctl/lbctl/internal/dhcp"
	"github.com/lbctl/lbctl/internal/doctor"
	forwardipvs "github.com/lbctl/lbctl/internal/forward/ipvs"
	"github.com/lbctl/lbctl/internal/ipam"
	"github.com/lbctl/lbctl/internal/linux/host"
	"github.com/lbctl/lbctl/internal/model"
	"github.com/lbctl/lbctl/internal/model/problem"
	"github.com/lbctl/lbctl/internal/model/status"
	"github.com/lbctl/lbctl/internal/peer"
	"github.com/lbctl/lbctl/internal/source"
	"github.com/lbctl/lbctl/internal/source/file"
	"github.com/lbctl/lbctl/internal/source/kube"
)

func (a *agent) assemble() error {
	forwarder, err := a.newForwarder()
	if err != nil {
		return err
	}
	_, noProxy := exec.LookPath("haproxy")
	suspects := forwardipvs.Suspects{KubeProxy: doctor.KubeProxyUsesIPVS, KubeRouter: doctor.KubeRouterUsesIPVS, HasProxy: noProxy == nil}
	options := controller.Options{
		Node: a.NodeName, Clustered: a.clustered(), Sources: a.sources(), Identity: a.identity, LastGood: a.lastGood(),
		Forwarder: forwarder, Links: listLinks, OnFlush: suspects.Suspect(a.problems),
		Logger: a.logger, Problems: a.problems, Metrics: a.metrics,
	}
	if _, port, err := net.SplitHostPort(a.HTTPAddress); err == nil { // Listen reports a bad one.
		number, _ := net.LookupPort("tcp", port)
		options.AgentPort = uint16(number)
	}
	announcers, _ := labels.Parse(a.AnnounceSelector) // Resolve has checked it.
	options.NoTunnels, options.ForwardsOnly = !a.Tunnels, func(n model.Node) bool { return !announcers.Matches(labels.Set(n.Labels)) }
	if old := a.KeepalivedVIP; old != nil {
		options.Adopt, a.notifier = a.adopter.Adopt, old.NewNotifier(a.logger)
	}
	if a.servesPools() {
		client := dhcp.NewClient(func(vip model.Candidate) (string, error) { return a.announcer.LinkOf(vip) }, a.logger)
		a.renewer = dhcp.Renewer{Duties: a.leasesToRenew, Renew: client.Renew, Problems: a.problems}
		a.allocator = ipam.NewAllocator(a.cluster.Client(), a.ledger(), a.NodeName, client, a.logger, a.problems)
		options.Allocator, options.Allocation, options.Listeners = a.allocator, a.Allocation, host.Listeners{}.Recent
		options.Probe = func(vips []model.Candidate, own []netip.Addr) map[netip.Addr]string {
			return a.announcer.Survey(vips, own)
		}
	}
	a.controller = controller.New(options)
	return a.assembleAnnouncer(forwarder.Owns)
}

// leasesToRenew returns the leased VIPs that this node holds, and those that it could hold and no node does.
func (a *agent) leasesToRenew() []model.Entry {
	leased := a.controller.Leased()
	if len(leased) == 0 {
		return nil
	}
	groups := a.announcer.Groups()
	return slices.DeleteFunc(leased, func(vip model.Entry) bool {
		g, runs := groups[vip.Address]
		return !runs || !slices.Contains(g.Holders, a.NodeName) && (len(g.Holders) > 0 || g.Advertised)
	})
}

// sources returns them in order of precedence: an address in use stays with its Service.
func (a *agent) sources() (sources []source.Source) {
	if a.servesPools() {
		sources = append(sources, kube.Ledger(a.ledger(), ipam.DecodeConfig))
	}
	if a.ConfigFile != "" {
		a.file = &file.Source{Path: a.ConfigFile}
		sources = append(sources, a.file)
	}
	if a.ConfigMap != "" {
		var translate func(model.Entry) model.Entry
		if a.KeepalivedVIP != nil {
			translate = a.KeepalivedVIP.Translate
		}
		sources = append(sources, kube.ConfigMap(a.configMap(), translate))
	}
	return sources
}

var listLinks = vrrp.Linux{}.Links

func (a *agent) assembleAnnouncer(owned func(netip.Addr) bool) (err error) {
	var key []byte
	if a.HeartbeatKeyFile != "" {
		if key, err = os.ReadFile(a.HeartbeatKeyFile); err != nil {
			return fmt.Errorf("--heartbeat-key-file: %w", err)
		}
		if key = bytes.TrimSpace(key); len(key) < 16 {
			return errors.New("--heartbeat-key-file: the key is shorter than 16 bytes; make one with \"openssl rand -hex 32\"")
		}
	}
	options := vrrp.Options{
		Options: policy.Options{Node: a.NodeName, Settings: a.Election, Interface: a.Interface, HeartbeatPort: a.HeartbeatPort, Probe: a.ProbeAddresses, Lookups: a.finder != nil},
		RunDir:  a.RunDir, HeartbeatKey: key, Owned: owned,
		APIContact: func() bool { return a.cluster != nil && a.cluster.InTouch() },
		Symptoms:   a.controller.Health().Symptoms,
		OnChange:   a.controller.AnnouncerChanged,
		OnMove:     func(vips []netip.Addr, m status.Move) { a.history.Add(vips, m) },
		Logger:     a.logger, Problems: a.problems, Metrics: a.metrics,
	}
	if a.KeepalivedVIP != nil {
		options.Succeeds, options.OnState = true, a.notifier.Transition
	}
	if options.Drivers, err = vrrp.OpenDrivers(a.Name(), a.HeartbeatPort); err != nil {
		return err
	}
	elections, err := vrrp.New(options)
	if err != nil {
		return err
	}
	keys, _ := a.keys().Load() // With none, this is no change.
	keep := func(keys peer.Keys) { a.problems.Report("keys", problem.StateUnusable, a.keys(), a.keys().Save(keys)) }
	keys = keys.With(key, time.Now())
	keep(keys)
	elections.Mesh().ChangeKeys(keys, keep)
	routes, err := bgp.New(bgp.Options{
		Node:     a.NodeName,
		Drivers:  bgp.Drivers{Daemon: &bird.Daemon{Dir: a.birdDir(), Logger: a.logger}, Local: a.localRoutes(), Host: bgp.Linux(listLinks), Nodes: elections},
		OnChange: a.controller.AnnouncerChanged, Logger: a.logger, Problems: a.problems, Metrics: a.metrics,
	})
	if err != nil {
		return err
	}
	a.announcer = &announce.Announcer{Announcer: elections, BGP: routes}
	drained, err := a.drained().Load()
	a.problems.Report("drained", problem.StateUnusable, a.drained(), err)
	a.announcer.SetDrained(drained)
	a.assembleHistory()
	a.assembleLookups()
	return nil
}
