package controller

import (
	"cmp"
	"context"
	"maps"
	"net/netip"
	"reflect"
	"slices"
	"sync/atomic"
	"time"

	"github.com/lbctl/lbctl/internal/metrics"
	"github.com/lbctl/lbctl/internal/model"
	"github.com/lbctl/lbctl/internal/model/problem"
	"github.com/lbctl/lbctl/internal/plan"
)

// vip is an admitted VIP's progress. The plan comes from the inputs alone;
// whether the kernel has it is tracked apart.
type vip struct {
	plan      model.VIP
	published atomic.Pointer[model.VIP]
	applied   bool
	// pending means that the forwarder is still at work on the plan, and heard is when the change was heard of.
	pending bool
	heard   *time.Time
	// tried means that the forwarder has succeeded or failed with some plan for it.
	tried bool
	// ready means that the node has been able to forward for it. A later
	// failure does not withdraw a VIP that is in service.
	ready bool
	// impaired means that HAProxy fails it.
	impaired bool
	// needsIPVS means that HAProxy has failed it while IPVS is contested, so that is still the better of the two.
	needsIPVS bool
}

// pass is the work of one batch of keys.
type pass struct {
	kinds  map[kind]bool
	dirty  map[netip.Addr]bool
	failed []key
	// waiting are untried VIPs whose plan stands. The announcer may just have cleared them.
	waiting []netip.Addr
	// heard is when the oldest of its changes was heard of, if that is to be measured.
	heard *time.Time
	// announce means that the announcer's input may have changed.
	announce bool
	// admitted means that the set of VIPs may have changed.
	admitted bool
}

func (c *Controller) reconcile(ctx context.Context, keys []key) (failed []key) {
	c.lastPass.Store(new(time.Now()))
	p := &pass{kinds: map[kind]bool{}, dirty: map[netip.Addr]bool{}}
	if notified := c.notified.Swap(nil); c.started.Load() {
		p.heard = notified
	}
	for _, k := range keys {
		p.kinds[k.kind] = true
	}
	if p.kinds[kindDrift] {
		defer c.loop.AddAfter(key{kind: kindDrift}, min(driftInterval+time.Duration(len(c.users))*driftIntervalPerService, longestDriftInterval))
	}
	if p.kinds[kindFlush] {
		defer c.loop.AddAfter(key{kind: kindFlush}, flushInterval)
	}
	if !c.chooseView(p) {
		return nil
	}
	c.begun.Store(true)
	c.readInputs(ctx, p)
	for _, k := range keys {
		for _, addr := range c.users[k.service] {
			p.dirty[addr] = true
		}
		if v := c.vips[k.vip]; v != nil {
			p.dirty[k.vip], v.applied = true, v.applied && k.kind == kindPlan
		}
	}

	if changed := c.apply(p, c.replan(ctx, p)); len(changed) > 0 && p.heard != nil {
		c.Metrics.ChangeLatency.Observe(time.Since(*p.heard).Seconds())
	}
	flushed := (p.kinds[kindFlush] || p.kinds[kindDrift]) && c.Forwarder.Flushed()
	if flushed && c.OnFlush() && !c.shared.IPVSContested {
		c.shared.IPVSContested = true
		c.loop.Add(key{kind: kindNodes}) // which plans all VIPs anew
	}
	if flushed || p.kinds[kindDrift] {
		c.suspectDrift()
	}
	c.repairDrift(p)
	if ailing := len(c.shared.Health.Dead)+len(c.shared.Health.Failing)+len(c.shared.Health.Unreachable) > 0 || c.shared.Health.Bypassed; ailing && len(p.dirty) > 0 || p.announce {
		for _, addr := range c.readHealth() { // A plan may have dropped the sick one.
			c.loop.Add(key{kind: kindPlan, vip: addr})
		}
	}
	if p.announce {
		c.announce()
		c.health.AnswerAs(c.shared.Own)
	}
	if p.announce || p.kinds[kindAnnouncer] || p.kinds[kindVIP] {
		c.removeLeftovers(p)
	}
	c.publish(p)
	if !c.started.Load() {
		c.started.Store(!c.awaitsForwarder())
	}
	switch {
	case p.kinds[kindSave]:
		c.save()
	case p.announce:
		c.loop.AddAfter(key{kind: kindSave}, saveDelay)
	case len(p.dirty) > 0:
		c.loop.AddAfter(key{kind: kindSave}, min(max(saveDelay, time.Duration(len(c.users))*saveDelayPerService), longestSaveDelay))
	}
	return p.failed
}

// awaitsForwarder reports whether the forwarder is still making its first attempt at some VIP.
func (c *Controller) awaitsForwarder() bool {
	for _, v := range c.vips {
		if v.pending && !v.tried {
			return true
		}
	}
	return false
}

// replan plans the dirty VIPs. It returns those of them, and of the waiting ones, that the kernel lacks.
func (c *Controller) replan(ctx context.Context, p *pass) (pending []model.VIP) {
	addresses := slices.AppendSeq(p.waiting, maps.Keys(p.dirty))
	slices.SortFunc(addresses, netip.Addr.Compare)
	for _, addr := range slices.Compact(addresses) {
		entry, admitted := c.entries[addr]
		if !admitted {
			continue
		}
		v := c.vips[addr]
		if v == nil {
			v = &vip{plan: c.saved.lastPlan(addr)}
			c.vips[addr] = v
		}
		uplinks := c.announcer.Cleared(addr)
		if p.dirty[addr] {
			c.plan(ctx, p, v, entry, uplinks)
		}
		if !v.applied && (c.Forwarder.Owns(addr) || len(uplinks) > 0) {
			pending = append(pending, v.plan)
		}
	}
	return pending
}

func (c *Controller) plan(ctx context.Context, p *pass, v *vip, entry model.Entry, uplinks []string) {
	snapshot := c.snapshot(entry, uplinks)
	snapshot.IPVSContested = snapshot.IPVSContested && !v.needsIPVS
	if next := plan.Forward(entry, snapshot, v.plan.Owners()); !reflect.DeepEqual(next, v.plan) {
		p.announce = p.announce || next.LocalEndpoints != v.plan.LocalEndpoints || !maps.Equal(next.ReadyPods, v.plan.ReadyPods)
		v.plan, v.applied = next, false
		c.health.Watch(ctx, next)
		c.Problems.Set("plan "+entry.Address.String(), next.Problems...)
	}
}

// apply gives plans to the drivers, and returns the VIPs that each had to change, by the kind of drift.
func (c *Controller) apply(p *pass, plans []model.VIP) map[string][]netip.Addr {
	if len(plans) == 0 {
		return nil
	}
	changed := map[string][]netip.Addr{}
	for i, outcome := range c.Forwarder.Apply(plans, c.prunes()) {
		addr := plans[i].Address
		v := c.vips[addr]
		tried := v.tried || !outcome.Pending || outcome.Ready || outcome.Impaired
		p.announce = p.announce || v.tried != tried || v.impaired != outcome.Impaired
		v.tried, v.impaired = tried, outcome.Impaired
		if v.impaired && c.shared.IPVSContested && !v.needsIPVS {
			v.needsIPVS = true
			c.ForwarderChanged(addr)
		}
		if outcome.Again {
			c.ForwarderChanged(addr)
		}
		v.applied, v.pending = outcome.Err == nil && !outcome.Pending, outcome.Pending
		if c.finish(p, addr, outcome.Err); outcome.Err == nil {
			c.health.Offer(v.plan)
		}
		c.Problems.Set("forward "+addr.String(), outcome.Problems...)
		c.timePending(p, v, outcome)
		if outcome.Ready && !v.ready {
			c.Logger.Info("ready to forward", "vip", addr, "ports", len(v.plan.Ports))
			v.ready, p.announce = true, true
		}
		c.Metrics.IPVSWrites.Add(float64(outcome.IPVSChanges))
		for kind, count := range map[string]int{metrics.DriftIPVS: outcome.IPVSChanges, metrics.DriftIPSet: outcome.SetChanges} {
			if count > 0 {
				changed[kind] = append(changed[kind], addr)
			}
		}
	}
	return changed
}

// timePending measures the latency of a change that HAProxy makes after the pass that asked for it.
func (c *Controller) timePending(p *pass, v *vip, outcome model.Outcome) {
	if outcome.ProxyChanges > 0 && v.heard != nil {
		c.Metrics.ChangeLatency.Observe(time.Since(*v.heard).Seconds())
		v.heard = nil
	}
	if v.heard = cmp.Or(v.heard, p.heard); !outcome.Pending {
		v.heard = nil
	}
}

// finish reports how a change to one VIP went, and retries it if it failed.
func (c *Controller) finish(p *pass, addr netip.Addr, err error) {
	c.Problems.Report("apply "+addr.String(), problem.ApplyFailed, addr, err)
	if err != nil {
		c.Metrics.ApplyErrors.Inc()
		p.failed = append(p.failed, key{kind: kindVIP, vip: addr})
	}
}

// removeLeftovers removes the VIPs that no source lists any more, once they are
// off the links.
func (c *Controller) removeLeftovers(p *pass) {
	if !c.prunes() {
		return
	}
	leftovers := slices.DeleteFunc(c.Forwarder.Owned(), func(addr netip.Addr) bool {
		return c.vips[addr] != nil || c.config.MayList(addr) || c.announcer.Carries(addr)
	})
	failed := c.Forwarder.Remove(leftovers)
	for _, addr := range leftovers {
		if c.finish(p, addr, failed[addr]); failed[addr] == nil {
			c.Logger.Info("removed", "vip", addr)
		}
	}
}
