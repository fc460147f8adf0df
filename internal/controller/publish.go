package controller

import (
	"net/netip"
	"sync/atomic"

	"github.com/lbctl/lbctl/internal/model"
)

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
