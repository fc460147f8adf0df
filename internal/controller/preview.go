package controller

import (
	"github.com/lbctl/lbctl/internal/config"
	"github.com/lbctl/lbctl/internal/model"
	"github.com/lbctl/lbctl/internal/model/problem"
	"github.com/lbctl/lbctl/internal/plan"
)

// Outlook is what a config comes to on this node.
type Outlook struct {
	VIPs       []model.VIP
	Candidates []model.Candidate
	Sessions   []model.Session
	// Config is the merged one.
	Config   model.Config
	Problems []problem.Problem
}

// Preview plans the config as it is, and as it would be with other content in the source that it names.
func (c *Controller) Preview(content config.Result) (now, then Outlook, replaced string, err error) {
	if err := c.Ready(); err != nil {
		return now, then, "", err
	}
	last := c.published.Load()
	merged, replaced, clashes := last.config.With(content)
	now, then = c.outlook(last, last.config.Config), c.outlook(last, merged)
	then.Problems = append(then.Problems, clashes...)
	return now, then, replaced, nil
}

func (c *Controller) outlook(last *published, merged model.Config) (o Outlook) {
	in := last.inputs
	o.Config, in.config.Config = merged, merged
	_, in.shared.Listed = splitOwn(merged.Neighbours, in.links)
	o.Sessions, o.Problems = in.sessionsOf(merged)
	o.Problems = append(o.Problems, in.poolsOffSubnet(merged.Pools)...)
	candidates := in.candidates(merged)
	for i, entry := range merged.VIPs {
		var owners model.Owners
		if served := last.plans[entry.Address]; served != nil {
			owners = served.Load().Owners()
		} else if err := plan.Admit(entry.Address, in.shared.Nodes, merged.Neighbours, in.links); err != nil {
			o.Problems = append(o.Problems, problem.New(problem.AddressRefused, entry.Address, "%v", err))
			continue
		}
		vip := plan.Forward(entry, in.snapshot(entry, c.announcer.Cleared(entry.Address)), owners)
		o.VIPs, o.Problems = append(o.VIPs, vip), append(o.Problems, vip.Problems...)
		candidates[i].Pods = vip.ReadyPods[c.Node]
		o.Candidates = append(o.Candidates, candidates[i])
	}
	return o
}
