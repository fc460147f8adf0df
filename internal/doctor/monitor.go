package doctor

import (
	"context"
	"slices"
	"sync/atomic"
	"time"

	"github.com/lbctl/lbctl/internal/model"
	"github.com/lbctl/lbctl/internal/model/problem"
)

// Monitor checks the node of a running agent, and keeps the findings on the board.
type Monitor struct {
	// Setup returns the agent's, but for the Links.
	Setup func() Setup
	// VIPLinks names the links that have VIPs, and Links lists all.
	VIPLinks func() []string
	Links    func() ([]model.Link, error)
	// HearsPeers reports whether the peers' packets arrive.
	HearsPeers func() bool
	// Examine is Node, or a stand-in.
	Examine  func(context.Context, Setup) (findings []problem.Problem, zone string)
	Problems *problem.Board

	firewalld atomic.Bool
}

// Run checks soon after the start, and then now and again, until ctx ends.
func (m *Monitor) Run(ctx context.Context) {
	for pause := 30 * time.Second; ; pause = 5 * time.Minute {
		select {
		case <-ctx.Done():
			return
		case <-time.After(pause):
			m.Check(ctx)
		}
	}
}

// Check checks now, and returns what Report takes.
func (m *Monitor) Check(ctx context.Context) (setup Setup, zone string) {
	setup = m.Setup()
	if setup.Links = m.VIPLinks(); len(setup.Links) == 0 {
		links, _ := m.Links() // with none, there is less to check
		setup.Links = lanLinks(links)
	}
	findings, zone := m.Examine(ctx, setup)
	m.firewalld.Store(zone != "")
	m.Problems.Set("doctor", slices.DeleteFunc(findings, func(p problem.Problem) bool {
		return p.Code == problem.FirewalldBlocks && m.HearsPeers() // It lets them in some other way.
	})...)
	return setup, zone
}

// Firewalld reports whether that ran at the last check.
func (m *Monitor) Firewalld() bool { return m.firewalld.Load() }

// lanLinks guesses at the links of VIPs: that of the default route, or else all with a subnet.
func lanLinks(links []model.Link) (names []string) {
	hasDefault := slices.ContainsFunc(links, func(l model.Link) bool { return l.DefaultRoute })
	for _, link := range links {
		if link.DefaultRoute || !hasDefault && len(link.Subnets()) > 0 {
			names = append(names, link.Name)
		}
	}
	return names
}
