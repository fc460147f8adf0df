package controller

import (
	"maps"
	"net/netip"
	"slices"
	"sync/atomic"

	"github.com/lbctl/lbctl/internal/model"
)

// published is what readers outside the loop see.
type published struct {
	inputs
	plans map[netip.Addr]*atomic.Pointer[model.VIP]
	// order has the keys of plans, sorted.
	order []netip.Addr
}

// publish shows the outcome of a pass. Unless the set of VIPs has changed, it takes
// time only for those that the pass has planned.
func (c *Controller) publish(p *pass) {
	last := c.published.Load()
	plans, order := last.plans, last.order
	if p.admitted {
		plans = make(map[netip.Addr]*atomic.Pointer[model.VIP], len(c.vips))
		for addr, v := range c.vips {
			plans[addr] = &v.published
		}
		order = slices.SortedFunc(maps.Keys(plans), netip.Addr.Compare)
	}
	for addr := range p.dirty {
		if v := c.vips[addr]; v != nil {
			v.published.Store(new(v.plan))
		}
	}
	c.published.Store(&published{c.inputs, plans, order})
}
