package controller

import (
	"net/netip"

	"github.com/lbctl/lbctl/internal/model"
	"github.com/lbctl/lbctl/internal/model/problem"
)

// suspectsPerTurn is how many VIPs are compared with the kernel while a change waits.
const suspectsPerTurn = 8

// suspectDrift notes the VIPs that the kernel should already have, and may not.
func (c *Controller) suspectDrift() {
	c.suspects = nil
	err := c.Forwarder.Refresh()
	if c.Problems.Report("ipsets", problem.ApplyFailed, "ipsets", err); err != nil {
		return
	}
	for addr, v := range c.vips {
		if c.mayHaveDrifted(v) {
			c.suspects = append(c.suspects, addr)
		}
	}
}

func (c *Controller) mayHaveDrifted(v *vip) bool {
	return v != nil && (v.applied || v.pending) && c.Forwarder.NeedsResync(v.plan)
}

// repairDrift applies the suspects again, which also removes the backends that have finished draining.
// After a start or a node's death all VIPs are suspects, so it gives way to other keys.
func (c *Controller) repairDrift(p *pass) {
	if len(c.suspects) == 0 {
		return
	}
	repaired := map[string][]netip.Addr{}
	for len(c.suspects) > 0 {
		var plans []model.VIP
		for ; len(c.suspects) > 0 && len(plans) < suspectsPerTurn; c.suspects = c.suspects[1:] {
			if v := c.vips[c.suspects[0]]; c.mayHaveDrifted(v) {
				plans = append(plans, v.plan)
			}
		}
		for kind, vips := range c.apply(p, plans) {
			repaired[kind] = append(repaired[kind], vips...)
		}
		// Once some drift is found, its repair is as urgent as any change.
		if len(c.suspects) > 0 && len(repaired) == 0 && c.loop.Len() > 0 {
			c.loop.Add(key{kind: kindSuspects})
			break
		}
	}
	for kind, vips := range repaired {
		c.Metrics.Repaired(c.Logger, kind, vips)
	}
}
