package controller

import (
	"context"
	"errors"
	"maps"
	"net/netip"
	"slices"

	"github.com/lbctl/lbctl/internal/config"
	"github.com/lbctl/lbctl/internal/haproxy"
	"github.com/lbctl/lbctl/internal/pool"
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
