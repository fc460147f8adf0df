package agent

import (
	"context"
	"errors"

	"github.com/lbctl/lbctl/internal/doctor"
	"github.com/lbctl/lbctl/internal/model"
	"github.com/lbctl/lbctl/internal/model/status"
)

// report says how this node and its VIPs stand.
func (a *agent) report() status.Report {
	r := a.controller.Status()
	r.Nodes = []status.Node{{Name: a.NodeName, Version: a.version, Ready: true, Drained: a.announcer.Drained(), Firewalld: a.doctor.Firewalld()}}
	if err := a.ready(); err != nil {
		r.Nodes[0].Ready, r.Nodes[0].Reason = false, err.Error()
	}
	r.Problems = append(a.problems.List(), r.Problems...)
	for i := range r.Problems {
		r.Problems[i].Node = a.NodeName
	}
	groups := a.announcer.Groups()
	for i, vip := range r.VIPs {
		group := groups[vip.Address]
		r.VIPs[i].Interface, r.VIPs[i].VRID, r.VIPs[i].Holders = group.ID.Interface, group.ID.VRID, group.Holders
		r.VIPs[i].HeldElsewhere = group.Advertised
	}
	return r
}

func (a *agent) checkup(ctx context.Context) []doctor.Check {
	details := doctor.Details(a.doctor.Check(ctx))
	r := a.report()
	return doctor.Sort(append(r.Problems, r.Nodes[0].Problems()...), details, true)
}

// Doctor checks a node that has no agent, for one that is to run with these options and VIPs.
func Doctor(ctx context.Context, o Options, vips []model.Candidate) ([]doctor.Check, error) {
	links, err := listLinks()
	if err != nil {
		return nil, err
	}
	return doctor.BeforeInstall(ctx, links, o.HeartbeatPort, o.Election, vips)
}

func (a *agent) ready() error {
	switch err := a.controller.Ready(); {
	case err != nil:
		return err
	case a.announcer != nil:
		return a.announcer.Ready()
	case a.controller.Impaired(): // With no election, there is no one to yield to.
		return errors.New("HAProxy does not serve all ports; see the log")
	}
	return nil
}
