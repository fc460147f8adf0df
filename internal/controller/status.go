package controller

import (
	"maps"
	"net/netip"
	"slices"

	"github.com/lbctl/lbctl/internal/ipam"
	"github.com/lbctl/lbctl/internal/model"
	"github.com/lbctl/lbctl/internal/model/status"
)

// Status reports the VIPs, but for their elections, the pools, and the Services that
// those refuse. It reads what the loop last published, so neither waits for the other.
func (c *Controller) Status() (r status.Report) {
	now := c.published.Load()
	if now.view == nil {
		return r
	}
	plans := now.sortedPlans()
	origins := now.config.Origins()
	for i, ports := range c.Forwarder.Observe(plans) {
		vip := status.VIP{Address: plans[i].Address, SeenFrom: c.Node, Services: now.services(now.entries[plans[i].Address]), Ports: ports}
		vip.Delegated = now.entries[vip.Address].Method == model.Delegate
		if origin := origins[vip.Address]; origin != nil {
			vip.Source = origin.Name()
		}
		r.VIPs = append(r.VIPs, vip)
	}
	r.Pools = usage(now.config.Pools, slices.SortedFunc(maps.Keys(origins), netip.Addr.Compare), now.leased())
	if c.Allocator != nil {
		for _, record := range now.view.Records() {
			if p, refused := ipam.Refusal(record); refused {
				r.Problems = append(r.Problems, p)
			}
		}
	}
	return r
}

// Self returns this node's Node, as the loop last published it.
func (c *Controller) Self() model.Node {
	self, _ := c.published.Load().shared.Nodes.Get(c.Node)
	return self
}

// Leased returns the VIPs that come from DHCP, as the loop last published them.
func (c *Controller) Leased() []model.Entry { return c.published.Load().leased() }

func (p *published) leased() (entries []model.Entry) {
	for _, entry := range p.config.VIPs {
		if entry.Lease != (model.Lease{}) {
			entries = append(entries, entry)
		}
	}
	return entries
}

// Plans returns those that the loop last published, in order.
func (c *Controller) Plans() []model.VIP { return c.published.Load().sortedPlans() }

func (p *published) sortedPlans() (plans []model.VIP) {
	for _, addr := range slices.SortedFunc(maps.Keys(p.plans), netip.Addr.Compare) {
		plans = append(plans, *p.plans[addr].Load())
	}
	return plans
}

// usage counts the VIPs, which are in order, in each pool.
func usage(pools []model.Pool, vips []netip.Addr, leased []model.Entry) (list []status.Pool) {
	leases := map[string]int{}
	for _, entry := range leased {
		leases[entry.Lease.Pool]++
	}
	for _, p := range pools {
		used := leases[p.Name]
		for _, r := range p.Ranges {
			from, _ := slices.BinarySearchFunc(vips, r.First, netip.Addr.Compare)
			to, found := slices.BinarySearchFunc(vips, r.Last, netip.Addr.Compare)
			if used += to - from; found {
				used++
			}
		}
		list = append(list, status.Pool{Name: p.Name, Size: p.Size(), Used: used, DHCP: p.DHCP})
	}
	return list
}

func (in inputs) services(entry model.Entry) (services []status.Service) {
	for _, name := range slices.Compact(slices.SortedFunc(slices.Values(entry.AllServices()), model.Name.Compare)) {
		var service model.Service
		if in.view.Cluster != nil {
			service, _ = in.view.Service(name)
		}
		services = append(services, status.Service{Name: name.String(), ClusterIP: service.ClusterIP})
	}
	return services
}
