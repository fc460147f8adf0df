package controller

import (
	"github.com/lbctl/lbctl/internal/model"
	"github.com/lbctl/lbctl/internal/model/problem"
)

// suspectsPerPass is how many VIPs are compared with the kernel while a change may be waiting.
const suspectsPerPass = 16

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

// repairDrift applies some of the suspects again, which also removes the backends that have finished
// draining. After a start or a node's death all VIPs are suspects, and changes must not wait for them.
func (c *Controller) repairDrift(p *pass) {
	repaired := c.apply(p, c.takeSuspects(suspectsPerPass))
	if len(repaired) > 0 { // The rest are now as urgent as any change.
		for kind, vips := range c.apply(p, c.takeSuspects(len(c.suspects))) {
			repaired[kind] = append(repaired[kind], vips...)
		}
	}
	for kind, vips := range repaired {
		c.Metrics.Repaired(c.Logger, kind, vips)
	}
	if len(c.suspects) > 0 {
		c.loop.Add(key{kind: kindSuspects})
	}
}

func (c *Controller) takeSuspects(most int) (plans []model.VIP) {
	for ; len(c.suspects) > 0 && len(plans) < most; c.suspects = c.suspects[1:] {
		if v := c.vips[c.suspects[0]]; c.mayHaveDrifted(v) {
			plans = append(plans, v.plan)
		}
	}
	return plans
}
