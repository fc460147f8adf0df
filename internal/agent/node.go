package agent

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/lbctl/lbctl/internal/firewall"
	"github.com/lbctl/lbctl/internal/host"
	"github.com/lbctl/lbctl/internal/metrics"
	"github.com/lbctl/lbctl/internal/problem"
)

const guardInterval = 2 * time.Second

// node keeps the settings that all VIPs share: iptables rules, sysctls and
// the local route.
type node struct {
	agent   *agent
	backend firewall.Backend
	rules   *firewall.Rules
	route   host.LocalRoute

	mu       sync.Mutex
	prepared map[firewall.Family]bool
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
	_, err := host.EnsureSysctls(false, false)
	return &node{
		agent: a, backend: backend, route: a.localRoute(a.Marks.Route),
		rules: firewall.NewRules(a.sets(), backend, a.Marks), prepared: map[firewall.Family]bool{},
	}, err
}

// prepare readies the node to forward a family, the first time it is asked.
func (n *node) prepare(family firewall.Family) error {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.prepared[family] {
		return nil
	}
	_, err := host.EnsureSysctls(family == firewall.IPv4, family == firewall.IPv6)
	_, routeErr := n.route.Ensure(family == firewall.IPv4)
	err = errors.Join(err, routeErr, n.rules.Install(family))
	n.prepared[family] = err == nil
	return err
}

// guard undoes outside changes until ctx ends. It has a loop of its own because
// it runs programs, which on a node with many rules can take seconds. flushed
// is called when firewalld may have emptied the ipsets too.
func (n *node) guard(ctx context.Context, flushed func()) {
	signals := make(chan struct{}, 1)
	go firewall.WatchFirewalld(ctx, n.agent.logger, func() {
		flushed()
		select {
		case signals <- struct{}{}:
		default:
		}
	})
	ticker := time.NewTicker(guardInterval)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		case <-signals:
		}
		n.repairKernel()
		chains, err := n.rules.Repair()
		n.report(metrics.DriftIPTables, chains, err)
	}
}

func (n *node) repairKernel() {
	n.mu.Lock()
	defer n.mu.Unlock()
	sysctls, err := host.EnsureSysctls(n.prepared[firewall.IPv4], n.prepared[firewall.IPv6])
	n.report(metrics.DriftSysctl, sysctls, err)

	var (
		routes []string
		errs   []error
	)
	for family, prepared := range n.prepared {
		if prepared {
			added, err := n.route.Ensure(family == firewall.IPv4)
			routes, errs = append(routes, added...), append(errs, err)
		}
	}
	n.report(metrics.DriftRoute, routes, errors.Join(errs...))
}

func (n *node) report(kind string, repaired []string, err error) {
	n.agent.problems.Report(kind, problem.ApplyFailed, kind, err)
	if len(repaired) > 0 && err == nil {
		n.agent.metrics.Repaired(n.agent.logger, kind, repaired)
	}
}
