package agent

import (
	"context"
	"slices"
	"time"

	"github.com/lbctl/lbctl/internal/doctor"
	"github.com/lbctl/lbctl/internal/model"
	"github.com/lbctl/lbctl/internal/model/problem"
)

// checkups has the doctor look at the node soon after the start, and then now and again.
func (a *agent) checkups(ctx context.Context) {
	for pause := 30 * time.Second; sleep(ctx, pause); pause = 5 * time.Minute {
		a.checkup(ctx)
	}
}

func (a *agent) checkup(ctx context.Context) (doctor.Setup, string) {
	setup := doctor.Setup{Links: a.elector.Links(), HeartbeatPort: a.HeartbeatPort, Backend: a.iptables}
	if len(setup.Links) == 0 {
		links, _ := listLinks() // with none, there is less to check
		setup.Links = lanLinks(links)
	}
	findings, zone := doctor.Node(ctx, setup)
	a.firewalld.Store(zone != "")
	a.problems.Set("doctor", slices.DeleteFunc(findings, func(p problem.Problem) bool {
		return p.Code == problem.FirewalldBlocks && a.elector.InTouch() // It lets them in some other way.
	})...)
	return setup, zone
}

func (a *agent) doctor(ctx context.Context) []doctor.Check {
	setup, zone := a.checkup(ctx)
	return doctor.Sort(a.report().Problems, doctor.Details(setup, zone), true)
}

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

// Doctor checks a node that has no agent, for one that is to run with these options and VIPs.
func Doctor(ctx context.Context, o Options, vips []model.Candidate) ([]doctor.Check, error) {
	links, err := listLinks()
	if err != nil {
		return nil, err
	}
	setup := doctor.Setup{Links: lanLinks(links), HeartbeatPort: o.HeartbeatPort}
	findings, zone := doctor.Node(ctx, setup)
	details := doctor.Details(setup, zone)
	if slices.ContainsFunc(findings, func(p problem.Problem) bool { return p.Code == problem.NoPrivilege }) {
		return doctor.Sort(findings, details, false)[:1], nil // The rest would be guesswork.
	}
	if vips == nil {
		details["clashes"] = "VRIDs only; -f FILE adds the addresses"
	}
	clashes, err := doctor.LAN(ctx, links, o.Election, vips)
	return doctor.Sort(append(findings, clashes...), details, false), err
}
