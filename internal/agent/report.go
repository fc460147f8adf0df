package agent

import (
	"context"
	"errors"
	"slices"

	"github.com/lbctl/lbctl/internal/config"
	"github.com/lbctl/lbctl/internal/doctor"
	"github.com/lbctl/lbctl/internal/health"
	"github.com/lbctl/lbctl/internal/linux/firewall"
	"github.com/lbctl/lbctl/internal/model"
	"github.com/lbctl/lbctl/internal/model/problem"
	"github.com/lbctl/lbctl/internal/model/status"
)

// report says how this node and its VIPs stand.
func (a *agent) report() status.Report {
	r := a.controller.Status()
	r.Nodes = []status.Node{{Name: a.NodeName, Version: a.version, Ready: true, Drained: a.announcer.Drained(), Firewalld: a.doctor.Firewalld() && !a.OpenFirewalld, Config: a.controller.ConfigVersion(), SilentPeers: a.announcer.SilentPeers()}}
	if err := a.ready(); err != nil {
		r.Nodes[0].Ready, r.Nodes[0].Reason = false, err.Error()
	}
	r.Problems = append(a.problems.List(), r.Problems...)
	for i := range r.Problems {
		r.Problems[i].Node = a.NodeName
	}
	groups, routing, moves := a.announcer.Groups(), a.announcer.BGP.Routing(), a.history.Moves()
	r.Sessions = a.announcer.BGP.Sessions()
	for i, vip := range r.VIPs {
		group := groups[vip.Address]
		r.VIPs[i].Interface, r.VIPs[i].VRID, r.VIPs[i].Holders = group.ID.Interface, group.ID.VRID, group.Holders
		r.VIPs[i].HeldElsewhere, r.VIPs[i].BGP = group.Advertised, routing[vip.Address]
		r.VIPs[i].Backup, r.VIPs[i].OffSubnet, r.VIPs[i].Moves = group.Backup, group.OffSubnet, moves[vip.Address]
		for j, p := range vip.Ports {
			if p.Fragile == "" && a.finder != nil && a.finder.Guesses() != "" {
				vip.Ports[j].Fragile = "the node has to guess where each one ends, since " + a.finder.Guesses()
			}
		}
	}
	return r
}

// examine is report, with the answers to a Query.
func (a *agent) examine(q status.Query) status.Report {
	r := a.report()
	if len(q.Try) > 0 {
		a.trying.Lock() // Anyone can ask for this.
		health.Try(health.Connect, slices.DeleteFunc(slices.Clone(r.VIPs), func(v status.VIP) bool { return !slices.Contains(q.Try, v.Address) }))
		a.trying.Unlock()
	}
	name, err := config.ParseName(q.Service)
	if err != nil || slices.ContainsFunc(r.Problems, func(p problem.Problem) bool { return p.Service == q.Service }) || slices.ContainsFunc(r.VIPs, func(v status.VIP) bool {
		return slices.ContainsFunc(v.Services, func(s status.Service) bool { return s.Name == q.Service })
	}) {
		return r
	}
	if why, known := a.controller.WhyNoVIP(name); known {
		why.Node = a.NodeName
		r.Problems = append(r.Problems, why)
	}
	return r
}

func (a *agent) checkup(ctx context.Context) []doctor.Check {
	setup, zone := a.doctor.Check(ctx)
	r := a.report()
	return doctor.Report(append(r.Problems, r.Nodes[0].Problems()...), setup, zone, true, map[string]string{"BGP": doctor.DescribeSessions(r.Sessions)})
}

func (a *agent) setup() doctor.Setup {
	s := doctor.Setup{HeartbeatPort: a.HeartbeatPort, Backend: a.iptables, HaveAgent: true, ForwardsNothing: a.Forwarder == ForwardNothing, NoRecirculation: !a.Recirculate}
	if s.Backend == "" {
		s.Backend = firewall.Detect()
	}
	s.Surroundings = doctor.Survey(s.Backend, a.controller.Self().Distribution)
	for _, vip := range a.controller.Plans() {
		s.RoutingProbed = s.RoutingProbed || len(vip.OwnPods) > 0
		s.RoutesToPods = s.RoutesToPods || slices.ContainsFunc(vip.Ports, func(p model.Port) bool {
			return p.Method == model.DR && p.Tiers != nil && p.Owner != model.Name{} && slices.ContainsFunc(p.Tiers.Second.Destinations, func(d model.Destination) bool { return d.Direct })
		})
	}
	return s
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
