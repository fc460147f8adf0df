package controller

import (
	"maps"
	"net/netip"
	"slices"

	"github.com/lbctl/lbctl/internal/config"
	"github.com/lbctl/lbctl/internal/ipam"
	"github.com/lbctl/lbctl/internal/model"
	"github.com/lbctl/lbctl/internal/model/problem"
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
		for j, port := range ports {
			if now.entries[vip.Address].KeepsLocal() && !port.Proxied { // Its pods are on the node, so no method carries it further.
				ports[j].Method = "Local"
			}
		}
		if origin := origins[vip.Address]; origin != nil {
			vip.Source = origin.Name()
		}
		r.VIPs = append(r.VIPs, vip)
	}
	r.Pools = usage(now.config.Pools, slices.SortedFunc(maps.Keys(origins), netip.Addr.Compare), now.leased())
	if c.Allocator != nil {
		for _, record := range now.view.Records() {
			p, refused := ipam.Refusal(record)
			if lb := record.Service.LoadBalancer; !refused && lb != nil && lb.Class == config.Class && len(now.config.Pools)+len(record.Ingress) == 0 {
				p, refused = c.WhyNoVIP(record.Name)
			}
			if refused {
				if r.Problems = append(r.Problems, p); len(record.Ingress) == 0 {
					r.Pending = append(r.Pending, status.Pending{Service: p.Service, Reason: string(p.Code)})
				}
			}
		}
	}
	return r
}

// ServicesOf returns those of a VIP, as the loop last published it.
func (c *Controller) ServicesOf(addr netip.Addr) []model.Name {
	return slices.Compact(slices.SortedFunc(slices.Values(c.published.Load().entries[addr].AllServices()), model.Name.Compare))
}

// WhyNoVIP says why no VIP has a Service. It returns false on a node that cannot tell.
func (c *Controller) WhyNoVIP(name model.Name) (_ problem.Problem, known bool) {
	now := c.published.Load()
	if now.view == nil || now.view.Cluster == nil || now.view.stale {
		return problem.Problem{}, false
	}
	why := func(code problem.Code, format string, args ...any) (problem.Problem, bool) {
		p := problem.New(code, name, format, args...)
		if p.Service = name.String(); now.config.Vague() && code != problem.ServiceMissing {
			p.Message += ". The config also has a fault that may hide an entry; see lbctl status"
		}
		return p, true
	}
	if fault, found := now.config.FaultOf(name); found {
		return fault, true
	}
	service, exists := now.view.Service(name)
	switch lb := service.LoadBalancer; {
	case !exists:
		return why(problem.ServiceMissing, "there is no such Service; correct its name and namespace")
	case lb == nil:
		return why(problem.NotServed, "it is not of type LoadBalancer, and no VIP lists it; change its type, or list it in the config")
	case !c.Allocation.Serves(lb) && lb.Class == "":
		return why(problem.NotServed, "it has no loadBalancerClass, and lbctl runs with --own-class-only; create it with the class %s", config.Class)
	case !c.Allocation.Serves(lb):
		return why(problem.NotServed, "its loadBalancerClass is %s, which is another controller's; create it without, or run lbctl with --also-class", lb.Class)
	case len(now.config.Pools) == 0:
		return why(problem.NoPool, "lbctl has no pool, so it leaves Services of type LoadBalancer alone; add one to its config")
	}
	return why(problem.NotServed, "it has no address yet; look for the annotation kube-vip.io/ignore, and for AllocationFailed in lbctl status")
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

// Plan returns one of them, or a zero one.
func (c *Controller) Plan(addr netip.Addr) model.VIP {
	if plan := c.published.Load().plans[addr]; plan != nil {
		return *plan.Load()
	}
	return model.VIP{}
}

// Forwards reports whether a VIP's plan has been applied.
func (c *Controller) Forwards(addr netip.Addr) bool { return c.health.Offered(addr) }

// ConfigVersion returns that of the ConfigMap, as the loop last published it.
func (c *Controller) ConfigVersion() uint64 { return c.published.Load().config.Seen() }

// NodeAddresses returns those of all Nodes and listed neighbours, in order.
func (c *Controller) NodeAddresses() []netip.Addr {
	shared := c.published.Load().shared
	all := slices.Clone(shared.Listed)
	for _, node := range shared.Nodes.List() {
		all = append(append(all, node.Addresses...), node.CNIAddresses...)
	}
	slices.SortFunc(all, netip.Addr.Compare)
	return slices.Compact(all)
}

func (p *published) sortedPlans() []model.VIP {
	plans := make([]model.VIP, len(p.order))
	for i, addr := range p.order {
		plans[i] = *p.plans[addr].Load()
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
		out := status.Service{Name: name.String()}
		if in.view.Cluster != nil {
			service, exists := in.view.Service(name)
			out.ClusterIP = service.ClusterIP
			out.ScaledToZero = exists && !slices.ContainsFunc(in.view.Slices(name), func(s model.Slice) bool { return len(s.Endpoints) > 0 })
		}
		services = append(services, out)
	}
	return services
}
