package ipvs

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"time"

	"github.com/lbctl/lbctl/internal/metrics"
	"github.com/lbctl/lbctl/internal/model/problem"
)

const guardInterval = 2 * time.Second

// Guard undoes outside changes to a Node. It has a loop of its own because it
// runs programs, which on a node with many rules can take seconds.
type Guard struct {
	Node *Node
	// Flushed receives when the rules may just have been deleted.
	Flushed <-chan struct{}
	// StrictLink names a link that would drop the packets of DSR, if there is one.
	StrictLink func() string

	Logger   *slog.Logger
	Problems *problem.Board
	Metrics  *metrics.Metrics
}

// Run checks the node until ctx ends.
func (g Guard) Run(ctx context.Context) {
	ticker := time.NewTicker(guardInterval)
	defer ticker.Stop()
	for {
		flushed := false
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		case <-g.Flushed:
			flushed = true
		}
		g.repairKernel()
		g.checkRPFilter()
		tables, err := g.Node.Tables.Repair()
		g.report(metrics.DriftNFTables, tables, err)
		if flushed || g.Node.Rules.Due() {
			chains, err := g.Node.Rules.Repair()
			g.report(metrics.DriftIPTables, chains, err)
		}
	}
}

func (g Guard) repairKernel() {
	n := g.Node
	n.mu.Lock()
	defer n.mu.Unlock()
	sysctls, err := n.EnsureSysctls(n.needs())
	raised, failure := n.EnsureIdleTimeout(n.IdleTimeout)
	if raised {
		sysctls = append(sysctls, "the TCP timeout of IPVS")
	}
	g.report(metrics.DriftSysctl, sysctls, errors.Join(err, failure))

	routes, err := n.ensureLoop()
	if err != nil {
		routes, err = nil, fmt.Errorf("clients of Local and DSR ports reach this node's pods whatever their NetworkPolicy says: %w", err)
	}
	g.Problems.Report("recirculation", problem.PolicyBypassed, "recirculation", err)

	var errs []error
	for layer, prepared := range n.prepared {
		if prepared {
			added, err := n.ensureRoutes(layer)
			routes, errs = append(routes, added...), append(errs, err)
		}
	}
	g.report(metrics.DriftRoute, routes, errors.Join(errs...))
}

// checkRPFilter only reports. Loosening the filter is left to the operator, who may have made it strict for a reason.
func (g Guard) checkRPFilter() {
	var problems []problem.Problem
	if link := g.StrictLink(); link != "" {
		problems = append(problems, problem.New(problem.StrictRPFilter, link,
			"it drops the clients' packets that DSR sends here, so this node's pods are reached by NAT; set net.ipv4.conf.%s.rp_filter=2", strings.ReplaceAll(link, ".", "/")))
	}
	g.Problems.Set("rp_filter", problems...)
}

func (g Guard) report(kind string, repaired []string, err error) {
	g.Problems.Report(kind, problem.ApplyFailed, kind, err)
	if len(repaired) > 0 && err == nil {
		g.Metrics.Repaired(g.Logger, kind, repaired)
	}
}
