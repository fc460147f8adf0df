package controller

import (
	"context"
	"errors"
	"maps"
	"net/netip"
	"slices"

	"github.com/lbctl/lbctl/internal/config"
	"github.com/lbctl/lbctl/internal/haproxy"
	"github.com/lbctl/lbctl/internal/plan"
	"github.com/lbctl/lbctl/internal/pool"
	"github.com/lbctl/lbctl/internal/problem"
	"github.com/lbctl/lbctl/internal/status"
	"github.com/lbctl/lbctl/pkg/informers"
)

// between runs do between two passes of the loop.
func (c *Controller) between(ctx context.Context, do func()) error {
	select {
	case c.busy <- struct{}{}:
		defer func() { <-c.busy }()
		do()
		return nil
	case <-ctx.Done():
		return errors.New("the reconcile loop is busy; try again")
	}
}

// Inspect reports the VIPs, but for their elections, the pools, and the Services that those refuse.
func (c *Controller) Inspect(ctx context.Context, proxyStats func() haproxy.Stats) (r status.Report, err error) {
	err = c.between(ctx, func() {
		if c.view == nil {
			return
		}
		stats, sources := proxyStats(), map[netip.Addr]string{}
		for _, src := range slices.Backward(c.sources.all()) {
			for _, vip := range src.good.VIPs {
				sources[vip.Address] = src.name
			}
		}
		for _, addr := range slices.SortedFunc(maps.Keys(c.vips), netip.Addr.Compare) {
			vip := status.VIP{Address: addr, SeenFrom: c.Node, Source: sources[addr], Services: c.services(c.entries[addr])}
			for _, port := range c.vips[addr].plan.Ports {
				vip.Ports = append(vip.Ports, c.Plane.Observe(port, stats))
			}
			r.VIPs = append(r.VIPs, vip)
		}
		for _, p := range c.sources.merged.Pools {
			used := slices.DeleteFunc(slices.Collect(maps.Keys(sources)), func(addr netip.Addr) bool { return !p.Contains(addr) })
			r.Pools = append(r.Pools, status.Pool{Name: p.Name, Size: p.Size(), Used: len(used)})
		}
		if c.Allocator != nil {
			for _, record := range c.view.Records() {
				if p, refused := pool.Refusal(record); refused {
					r.Problems = append(r.Problems, p)
				}
			}
		}
	})
	return r, err
}

func (c *Controller) services(entry config.VIP) (services []status.Service) {
	for _, name := range slices.Compact(slices.SortedFunc(slices.Values(entry.AllServices()), informers.Name.Compare)) {
		var service informers.Service
		if c.view.Cluster != nil {
			service, _ = c.view.Service(name)
		}
		services = append(services, status.Service{Name: name.String(), ClusterIP: service.ClusterIP})
	}
	return services
}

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
