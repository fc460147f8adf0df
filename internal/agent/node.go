package agent

import (
	"context"
	"errors"
	"net/netip"
	"strings"
	"sync"
	"time"

	"github.com/lbctl/lbctl/internal/linux/firewall"
	"github.com/lbctl/lbctl/internal/linux/host"
	"github.com/lbctl/lbctl/internal/metrics"
	"github.com/lbctl/lbctl/internal/model/problem"
	"github.com/lbctl/lbctl/internal/wake"
)

const guardInterval = 2 * time.Second

// node keeps the settings that all VIPs share: iptables rules, sysctls and
// routes.
type node struct {
	agent       *agent
	backend     firewall.Backend
	rules       *firewall.Rules
	own, relays host.LocalTable

	mu       sync.Mutex
	prepared map[firewall.Layer]bool
	relayed  map[netip.Prefix]bool
}

func newNode(a *agent) (*node, error) {
	backend := firewall.Backend(a.IPTablesBackend)
	if backend == "auto" {
		backend = firewall.Detect()
	}
	if err := backend.Check(); err != nil {
		return nil, err
	}
	if err := firewall.RemoveChains(a.sets(), backend.Other()); err != nil {
		a.logger.Warn("cannot look for old chains in the other iptables back end", "error", err)
	}
	n := &node{
		agent: a, backend: backend, rules: firewall.NewRules(a.sets(), backend, a.Marks),
		prepared: map[firewall.Layer]bool{}, relayed: map[netip.Prefix]bool{},
	}
	n.own, n.relays = a.tables(a.Marks)
	routes, err := n.relays.Routes()
	for _, route := range routes {
		n.relayed[route] = true
	}
	if err == nil {
		_, err = host.EnsureSysctls(host.Needs{})
	}
	return n, err
}

// prepare readies the node to forward a family, the first time it is asked.
func (n *node) prepare(family firewall.Family) error {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.install(firewall.Layer{Family: family})
}

func (n *node) install(layer firewall.Layer) error {
	if n.prepared[layer] {
		return nil
	}
	n.prepared[layer] = true
	_, err := host.EnsureSysctls(n.needs())
	_, routeErr := n.ensureRoutes(layer)
	err = errors.Join(err, routeErr, n.rules.Install(layer))
	n.prepared[layer] = err == nil
	return err
}

// relay starts or stops taking in a VIP's packets from other nodes. The rules for
// that come with a family's first such VIP, and go with its last.
func (n *node) relay(vip netip.Addr, on bool) (err error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	route, layer := netip.PrefixFrom(vip, vip.BitLen()), firewall.Layer{Family: firewall.FamilyOf(vip), Relay: true}
	switch {
	case on == n.relayed[route]:
	case on:
		_, err = n.relays.Ensure(route)
		n.relayed[route] = err == nil
	default:
		if err = n.relays.RemoveRoute(route); err == nil && len(n.relayedIn(layer.Family)) == 1 {
			n.prepared[layer] = false
			err = errors.Join(n.relays.RemoveRules(vip.Is4()), n.rules.Uninstall(layer))
		}
		if err == nil {
			delete(n.relayed, route)
		}
	}
	if on && err == nil {
		return n.install(layer)
	}
	return err
}

func (n *node) relayedIn(family firewall.Family) (routes []netip.Prefix) {
	for route, relayed := range n.relayed {
		if relayed && firewall.FamilyOf(route.Addr()) == family {
			routes = append(routes, route)
		}
	}
	return routes
}

func (n *node) ensureRoutes(layer firewall.Layer) (added []string, err error) {
	if layer.Relay {
		return n.relays.Ensure(n.relayedIn(layer.Family)...)
	}
	return n.own.Ensure(host.Everything(layer.Family == firewall.IPv4))
}

func (n *node) needs() (needs host.Needs) {
	for layer, prepared := range n.prepared {
		if prepared {
			needs.IPv4, needs.IPv6 = needs.IPv4 || layer.Family == firewall.IPv4, needs.IPv6 || layer.Family == firewall.IPv6
			needs.DirectRouting = needs.DirectRouting || layer.Relay
		}
	}
	return needs
}

// guard undoes outside changes until ctx ends. It has a loop of its own because
// it runs programs, which on a node with many rules can take seconds. flushed
// is called when firewalld may have emptied the ipsets too.
func (n *node) guard(ctx context.Context, flushed func()) {
	signals := wake.New()
	go firewall.WatchFirewalld(ctx, n.agent.logger, func() {
		flushed()
		signals.Raise()
	})
	ticker := time.NewTicker(guardInterval)
	defer ticker.Stop()
	for {
		urgent := false
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		case <-signals:
			urgent = true
		}
		n.repairKernel()
		n.checkRPFilter()
		if urgent || n.rules.Due() {
			chains, err := n.rules.Repair()
			n.report(metrics.DriftIPTables, chains, err)
		}
	}
}

func (n *node) repairKernel() {
	n.mu.Lock()
	defer n.mu.Unlock()
	sysctls, err := host.EnsureSysctls(n.needs())
	n.report(metrics.DriftSysctl, sysctls, err)

	var (
		routes []string
		errs   []error
	)
	for layer, prepared := range n.prepared {
		if prepared {
			added, err := n.ensureRoutes(layer)
			routes, errs = append(routes, added...), append(errs, err)
		}
	}
	n.report(metrics.DriftRoute, routes, errors.Join(errs...))
}

// checkRPFilter names a link that would drop the packets of DSR. Loosening it
// is left to the operator, who may have made it strict for a reason.
func (n *node) checkRPFilter() {
	var problems []problem.Problem
	if link := n.agent.controller.Health().StrictLink(); link != "" {
		problems = append(problems, problem.New(problem.StrictRPFilter, link,
			"it drops the clients' packets that DSR sends here, so this node's pods are reached by NAT; set net.ipv4.conf.%s.rp_filter=2", strings.ReplaceAll(link, ".", "/")))
	}
	n.agent.problems.Set("rp_filter", problems...)
}

func (n *node) report(kind string, repaired []string, err error) {
	n.agent.problems.Report(kind, problem.ApplyFailed, kind, err)
	if len(repaired) > 0 && err == nil {
		n.agent.metrics.Repaired(n.agent.logger, kind, repaired)
	}
}

// backend is empty if the agent writes no rules.
func (a *agent) backend() firewall.Backend {
	if a.node == nil {
		return ""
	}
	return a.node.backend
}
