package agent

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"time"

	"github.com/lbctl/lbctl/internal/controller"
	"github.com/lbctl/lbctl/internal/forward/haproxy"
	forwardipvs "github.com/lbctl/lbctl/internal/forward/ipvs"
	"github.com/lbctl/lbctl/internal/forward/lookup"
	"github.com/lbctl/lbctl/internal/forward/none"
	"github.com/lbctl/lbctl/internal/linux/firewall"
	"github.com/lbctl/lbctl/internal/linux/host"
	"github.com/lbctl/lbctl/internal/model/problem"
	"github.com/lbctl/lbctl/internal/wake"
	"github.com/lbctl/lbctl/pkg/ipvs"
)

// newForwarder returns the one that the flags name, and adds the loops that it needs to a.forwarding.
func (a *agent) newForwarder() (controller.Forwarder, error) {
	if a.Forwarder == ForwardNothing {
		return a.forwardNothing(nil), nil
	}
	writer, err := openIPVS()
	if errors.Is(err, ipvs.ErrUnavailable) {
		a.logger.Warn("holding only the VIPs that have the method Delegate, or no ports", "error", err)
		return a.forwardNothing(fmt.Errorf("%w, then restart lbctl; or use the method Delegate", err)), nil
	} else if err != nil {
		return nil, err
	}
	reader, err := openIPVS()
	if err != nil {
		return nil, err
	}
	proxy, err := a.newProxy(haproxy.Options{Confine: true})
	if err != nil {
		return nil, err
	}
	tables := firewall.NewTables(a.sets(), a.Marks)
	node, err := a.newNode(tables)
	if err != nil {
		return nil, err
	}
	table := ipvs.NewTable(writer, a.DrainTimeout)
	a.finder = &lookup.Finder{Kernel: lookup.Linux(a.Marks, table, tables), Needed: wake.New()}
	relay := func(vip netip.Addr, on bool) error {
		if on {
			defer a.finder.Needed.Raise()
		}
		return node.Relay(vip, on)
	}
	forwarder, err := forwardipvs.New(forwardipvs.Options{
		Table: table, Reader: ipvs.NewTable(reader, 0), Checksums: ipvs.Checksums,
		Sets: tables, Proxy: proxy, Adopts: a.adopter.Adopted,
		Prepare: node.Prepare, Relay: relay, Recirculation: node, ForgetRelayed: a.Marks.ForgetRelayed, FirstMark: a.Marks.Tiers,
		ForgetUnanswered: func(backends map[netip.AddrPort]bool) {
			if err := a.Marks.ForgetUnanswered(backends); err != nil {
				a.logger.Warn("clients of a dead node's pods may wait longer", "error", err)
			}
		},
		Record: a.record(), OnRecord: func(err error) { a.problems.Report("record", problem.StateUnusable, a.record(), err) },
	})
	if err != nil {
		return nil, fmt.Errorf("%w: lbctl needs the modules ip_set, ip_set_hash_ip, ip_set_hash_ipport, ip_set_hash_ipportnet and ip_set_hash_netiface, which RHEL 10 has in kernel-modules-extra", err)
	}
	return forwarder, nil
}

func (a *agent) forwardNothing(lack error) *none.Forwarder {
	forwarder, err := none.New(a.held())
	if err != nil {
		a.logger.Warn("starting without the list of this node's VIPs", "error", err)
	}
	forwarder.Lack, a.Forwarder = lack, ForwardNothing
	return forwarder
}

func (a *agent) newProxy(o haproxy.Options) (*haproxy.Forwarder, error) {
	o.Dir, o.DrainTimeout, o.IdleTimeout, o.Logger, o.Metrics = a.ProxyDir(), a.DrainTimeout, a.IdleTimeout, a.logger, a.metrics
	o.OnChange = func(vip netip.Addr) { a.controller.ForwarderChanged(vip) }
	proxy, err := haproxy.New(o)
	if err == nil {
		a.forwarding = append(a.forwarding, proxy.Run)
	}
	return proxy, err
}

func (a *agent) newNode(tables *firewall.Tables) (*forwardipvs.Node, error) {
	if a.iptables = firewall.Backend(a.IPTablesBackend); a.iptables == "auto" {
		a.iptables = firewall.Detect()
	}
	if err := a.iptables.Check(); err != nil {
		return nil, err
	}
	if err := firewall.RemoveChains(a.sets(), a.iptables.Other()); err != nil {
		a.logger.Warn("cannot look for old chains in the other iptables back end", "error", err)
	}
	kernel, err := openIPVS()
	if err != nil {
		return nil, err
	}
	timeouts := ipvs.Timeouts{Kernel: kernel}
	if err := timeouts.Set(a.IdleTimeout); err != nil {
		return nil, err
	}
	own, relays, loop := a.tables(a.Marks)
	node, err := forwardipvs.NewNode(forwardipvs.NodeOptions{
		Rules: firewall.NewRules(a.sets(), a.iptables, a.Marks), Tables: tables, Own: own, Relays: relays, Loop: loop, NoRecirculation: !a.Recirculate,
		DropsIPv6Loop: firewall.FirewalldChecksIPv6Sources, EnsureSysctls: host.EnsureSysctls, IdleTimeout: a.IdleTimeout, EnsureIdleTimeout: timeouts.Ensure,
	})
	if err != nil {
		return nil, err
	}

	flushed, reloaded := wake.New(), wake.New()
	guard := forwardipvs.Guard{
		Node: node, Flushed: flushed, StrictLink: func() string { return a.controller.Health().StrictLink() },
		Logger: a.logger, Problems: a.problems, Metrics: a.metrics,
	}
	if a.ProbePods {
		a.forwarding = append(a.forwarding, func(ctx context.Context) { a.controller.Health().ProbePods(ctx) })
	}
	a.forwarding = append(a.forwarding, func(ctx context.Context) { a.controller.Health().ProbeHostRouting(ctx) }, guard.Run, func(ctx context.Context) {
		firewall.WatchFirewalld(ctx, a.logger, a.iptables, map[bool]string{true: loop.In}[a.Recirculate], func() {
			a.controller.CheckDrift() // It may have emptied the ipsets too.
			flushed.Raise()
			reloaded.Raise()
		})
	})
	if a.OpenFirewalld {
		a.forwarding = append(a.forwarding, func(ctx context.Context) { a.admitVIPs(ctx, reloaded) })
	}
	return node, nil
}

// assembleLookups comes after the announcer.
func (a *agent) assembleLookups() {
	f := a.finder
	if f == nil {
		return
	}
	f.Peers, f.Plans, f.Plan, f.Dead = a.announcer.Mesh(), a.controller.Plans, a.controller.Plan, a.controller.Health().Dead
	f.Serving, f.DrainTimeout, f.Problems, f.Lookups = a.announcer.Serving, a.DrainTimeout, a.problems, a.metrics.Lookups
	if a.forwarding = append(a.forwarding, f.Run); a.Tunnels {
		tunnels := forwardipvs.NewTunnels(a.sets(), a.Marks)
		tunnels.Nodes, tunnels.Signing, tunnels.Problems = a.controller.NodeAddresses, a.announcer.Mesh().Signing, a.problems
		a.controller.Health().Tunnels, f.Tunnels = tunnels, tunnels
		a.forwarding = append(a.forwarding, tunnels.Run)
	}
}

// admitVIPs keeps firewalld's rules for the VIPs that have ports.
func (a *agent) admitVIPs(ctx context.Context, reloaded wake.Signal) {
	var admitted map[netip.Addr][]string // nil unless firewalld is known to have these
	for {
		select {
		case <-ctx.Done():
			return
		case <-reloaded:
			admitted = nil
		case <-time.After(time.Second):
		}
		links := map[netip.Addr][]string{}
		for _, vip := range a.controller.Plans() {
			if vip.Closed && a.controller.Forwards(vip.Address) {
				links[vip.Address] = a.announcer.Cleared(vip.Address)
			}
		}
		if a.ready() != nil || admitted != nil && maps.EqualFunc(links, admitted, slices.Equal) {
			continue
		}
		err := firewall.AdmitInFirewalld(ctx, a.iptables, a.sets(), links)
		a.problems.Report("firewalld", problem.FirewalldBlocks, "the VIPs", err)
		admitted = map[bool]map[netip.Addr][]string{true: links}[err == nil]
	}
}
