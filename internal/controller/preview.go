package controller

import (
	"context"
	"net/netip"
	"slices"

	"github.com/lbctl/lbctl/internal/config"
	"github.com/lbctl/lbctl/internal/plan"
	"github.com/lbctl/lbctl/internal/problem"
)

// Outlook is what a config comes to on this node.
type Outlook struct {
	VIPs       []plan.VIP
	Candidates []plan.Candidate
	// Config is the merged one.
	Config   config.Config
	Problems []problem.Problem
}

// Preview plans the config as it is, and as it would be with other content in one source: the
// ConfigMap for a manifest, and else the file, where the agent has a choice. It names that source.
func (c *Controller) Preview(ctx context.Context, content config.Result, manifest bool) (now, then Outlook, source string, err error) {
	if err := c.Ready(); err != nil {
		return now, then, "", err
	}
	err = c.between(ctx, func() {
		replaced := c.sources.configMap
		if replaced == nil || !manifest && c.sources.file != nil {
			replaced = c.sources.file
		} else {
			c.sources.translateAll(content.VIPs)
		}
		var merged config.Config
		var problems []problem.Problem
		for _, src := range c.sources.all() {
			var clashes []config.Clash
			merged, clashes = config.Merge(merged, map[bool]config.Config{true: content.Config, false: src.good}[src == replaced])
			for _, clash := range clashes {
				problems = append(problems, problem.New(problem.ConfigClash, clash.Subject, "%s loses: %v", src.name, clash.Cause))
			}
		}
		now, then, source = c.outlook(c.sources.merged), c.outlook(merged), replaced.name
		then.Problems = append(then.Problems, problems...)
	})
	return now, then, source, err
}

func (c *Controller) outlook(merged config.Config) (o Outlook) {
	in := c.inputs()
	o.Config = merged
	in.Listed = slices.DeleteFunc(slices.Clone(merged.Neighbours), func(addr netip.Addr) bool { return slices.Contains(c.ownListed, addr) })
	for _, entry := range merged.VIPs {
		var last plan.Owners
		if v := c.vips[entry.Address]; v != nil {
			last = v.plan.Owners()
		} else if err := plan.Admit(entry.Address, c.nodes, merged.Neighbours, c.links); err != nil {
			o.Problems = append(o.Problems, problem.New(problem.AddressRefused, entry.Address, "%v", err))
			continue
		}
		vip := plan.Forward(entry, in, last)
		o.VIPs, o.Problems = append(o.VIPs, vip), append(o.Problems, vip.Problems...)
		o.Candidates = append(o.Candidates, plan.Candidate{Address: entry.Address, Interface: entry.Interface, VRID: entry.VRID})
	}
	return o
}
