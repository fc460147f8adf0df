package controller

import (
	"net/netip"
	"sync/atomic"

	"github.com/lbctl/lbctl/internal/config"
	"github.com/lbctl/lbctl/internal/model"
	"github.com/lbctl/lbctl/internal/source"
)

// inputs is what the loop has made of its sources. A pass replaces the fields that
// change, and never alters what they point to, so a copy is safe to read anywhere.
type inputs struct {
	view    *view // nil until there is one
	config  source.Merged
	entries map[netip.Addr]model.Entry // the admitted VIPs
	links   []model.Link               // as of the last admission
	// shared is the part of a Snapshot that is the same for all VIPs.
	shared model.Snapshot
}

// published is what readers outside the loop see.
type published struct {
	inputs
	plans map[netip.Addr]*atomic.Pointer[model.VIP]
}

// publish shows the outcome of a pass. Unless the set of VIPs has changed, it takes
// time only for those that the pass has planned.
func (c *Controller) publish(p *pass) {
	plans := c.published.Load().plans
	if p.admitted {
		plans = make(map[netip.Addr]*atomic.Pointer[model.VIP], len(c.vips))
		for addr, v := range c.vips {
			plans[addr] = &v.published
		}
	}
	for addr := range p.dirty {
		if v := c.vips[addr]; v != nil {
			v.published.Store(new(v.plan))
		}
	}
	c.published.Store(&published{c.inputs, plans})
}

// snapshot returns all that an entry's plan depends on.
func (in inputs) snapshot(entry model.Entry, link string) model.Snapshot {
	s := in.shared
	if s.Link = link; in.view.Cluster == nil {
		return s
	}
	s.Services = map[model.Name]model.ServiceState{}
	for _, name := range entry.AllServices() {
		if service, found := in.view.Service(name); found {
			state := model.ServiceState{Service: service, Slices: in.view.Slices(name)}
			if entry.Allocated && service.LoadBalancer != nil {
				state.Request, _ = config.ParseRequest(service.LoadBalancer) // the allocator reports on the Service
			}
			s.Services[name] = state
		}
	}
	return s
}
