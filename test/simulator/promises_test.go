package simulator

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/lbctl/lbctl/internal/announce/vrrp/policy"
	"github.com/lbctl/lbctl/internal/model"
	"github.com/lbctl/lbctl/pkg/keepalived"
)

// How long each kind of breach may last. docs/architecture.md has the promises.
const (
	// Two masters that can hear each other.
	meetingTime = 250 * ms
	// An address that no keepalived knows of: a lease, and the kernel's delay.
	expiryTime = policy.LeaseTime + time.Second + 100*ms
	// An address with no lifetime.
	leaseTime = 100 * ms
	// No holder, while a node is ready to be one.
	takeoverTime = time.Second
	// From a node's first config until it must be ready to hold: the wait for silent peers.
	startTime = 5500 * ms
	// A deleted VIP on a stale node, alone in its group or not.
	staleAloneTime, staleTime = time.Second, 10 * time.Second
	// A master beside a backup that is better: since the master is drained or stopping, or for any other cause.
	handOverTime, yieldTime = time.Second, 10 * time.Second
	// The same for a symptom, beside a backup that may have only just started.
	symptomTime = 5 * time.Second
	// How long a node stays away after a symptom, and the time to notice that it has gone.
	awayTime = 23 * time.Second
)

// promises is what the checks remember.
type promises struct {
	broken   string
	injected []injected
	// breaches has when each one that still lasts began.
	breaches, lastBreaches map[breach]time.Duration
	checkedAt              time.Duration
	// mayYield has until when each node has a reason to give up its VIPs.
	mayYield [maxNodes]time.Duration
	// unwell has until when each node may be demoted for a symptom.
	unwell [maxNodes]time.Duration
	// What each node has told its peers, and until when they go by that.
	saidVersion        [maxNodes]uint64
	saidAPI, saidUntil [maxNodes]time.Duration
	everDeleted        map[netip.Addr]bool
	// deletedAt has the version that deleted each VIP. One with a mistyped key deletes nothing.
	deletedAt    map[netip.Addr]uint64
	cleanVersion uint64 // the last with no mistyped key
	// healed means that all faults are over.
	healed       bool
	settledSince time.Duration
}

type injected struct {
	fault
	node     *node
	from, to time.Duration
	held     bool // the node had some VIP before
}

type breach struct {
	kind string
	vip  netip.Addr
	a, b *node
}

func (c *cluster) fail(format string, args ...any) {
	if c.broken == "" {
		c.broken = fmt.Sprintf(format, args...)
		c.log("BROKEN: %s", c.broken)
	}
}

// lasts notes a breach, and reports whether it has gone on for longer than limit.
func (c *cluster) lasts(b breach, limit time.Duration) bool {
	c.breaches[b] = cmp.Or(c.lastBreaches[b], c.checkedAt)
	return c.checkedAt-c.breaches[b] > limit
}

// watchPromises has them checked after each event that changes anything, and as time passes.
func (c *cluster) watchPromises() {
	c.breaches, c.lastBreaches, c.everDeleted = map[breach]time.Duration{}, map[breach]time.Duration{}, map[netip.Addr]bool{}
	c.deletedAt = map[netip.Addr]uint64{}
	c.noteDeletions()
	c.every(100*ms, 100*ms, func() { c.changed = true })
	c.onRelease = func(m *machine, vip netip.Addr) { c.checkRelease(c.nodes[m.index], vip) }
	c.onEvent = func() {
		if !c.changed {
			return
		}
		c.changed, c.checkedAt, c.breaches, c.lastBreaches = false, c.now(), c.lastBreaches, c.breaches
		clear(c.breaches)
		for _, n := range c.nodes {
			c.noteSymptoms(n)
			c.noteReasons(n)
			c.checkYielding(n)
		}
		allKnow := !slices.ContainsFunc(c.nodes, func(n *node) bool { return !n.runs() || n.agent.cleanVersion != c.objects.config.Version })
		for _, vip := range vips {
			relisted := allKnow && c.objects.lists(vip) && c.lasts(breach{"listed", vip, nil, nil}, time.Second)
			c.everDeleted[vip] = c.everDeleted[vip] && !relisted || !c.objects.lists(vip) && slices.ContainsFunc(c.nodes, func(n *node) bool { return n.has(vip) || n.group(vip) != nil })
			c.checkHolders(vip)
		}
		c.checkRoutes()
		c.checkSettled()
	}
}

func (n *node) group(vip netip.Addr) *instance {
	if n.agent == nil {
		return nil
	}
	return n.agent.daemon.group(vip)
}

func (n *node) runs() bool { return n.agent != nil && !n.agent.stopped() && !n.agent.terminating }

func (n *node) version() uint64 {
	if n.agent == nil || n.agent.cache.Load() == nil {
		return 0
	}
	return n.agent.cache.Load().config.Version
}

func (n *node) demoted() bool {
	seen := n.agent.cache.Load()
	return n.drained > 0 || seen == nil || seen.nodes[n.index].Cordoned || seen.nodes[n.index].Avoided || n.now() < n.unwell[n.index]
}

func (c *cluster) checkHolders(vip netip.Addr) {
	held, allHaveIt, ready := false, true, false
	for i, n := range c.nodes {
		group := n.group(vip)
		held, allHaveIt = held || n.has(vip) && n.online(), allHaveIt && (group != nil || n.agent == nil || n.agent.daemon.instances == nil)
		ready = ready || group != nil && n.runs() && n.online() && n.deaf == 0 && c.checkedAt-n.agent.daemon.firstLoad > startTime
		if !n.has(vip) {
			continue
		}
		if _, forwards := n.forwards[vip]; !forwards {
			c.fail("promise 7: %s holds %s and cannot forward for it", n.name, vip)
		}
		if n.addresses[vip] == forever && n.runs() && c.lasts(breach{"no lease", vip, n, nil}, leaseTime) {
			c.fail("promise 1: %s holds %s with no lease, so it would outlive a killed agent", n.name, vip)
		}
		if vip == squatted {
			c.fail("promise 6: %s has taken %s from another machine", n.name, vip)
		}
		for _, other := range c.nodes[:i] {
			if other.has(vip) && c.connected(n.machine, other.machine) {
				c.checkTwoHolders(vip, n, other)
			}
		}
		if c.deletedAt[vip] > 0 && group != nil && n.runs() {
			c.checkStaleHolder(vip, n, group)
		}
	}
	// Nothing here asks about the API server, which is promise 2.
	if !held && allHaveIt && ready && !c.everDeleted[vip] && c.lasts(breach{"no holder", vip, nil, nil}, takeoverTime) {
		c.fail("promise 1: %s has no holder, though a node is ready", vip)
	}
}

func (c *cluster) checkTwoHolders(vip netip.Addr, a, b *node) {
	masters := 0
	for _, n := range []*node{a, b} {
		if group := n.group(vip); group != nil && group.state == keepalived.Master {
			masters++
		} else if n.addresses[vip] == forever && !n.runs() {
			return // It was stopped before the address got its lease, so only its return can help.
		}
	}
	if masters == 2 && c.lasts(breach{"two masters", vip, a, b}, meetingTime) || masters < 2 && c.lasts(breach{"left behind", vip, a, b}, expiryTime) {
		c.fail("promise 1: %s and %s both hold %s", a.name, b.name, vip)
	}
}

func (c *cluster) checkApply(a *agent, plan model.VIP, prune bool) {
	if prune && a.cache.Load() == nil {
		c.fail("promise 3: %s prunes %s before it has read its source", a.name, plan.Address)
	}
	if len(plan.Ports) == 0 {
		c.fail("promise 5: %s has lost the ports of %s", a.name, plan.Address)
	}
}

func (c *cluster) checkRemoval(a *agent, vip netip.Addr) {
	if a.takesIn[vip] {
		c.fail("%s stops forwarding for %s while it takes in its packets", a.name, vip)
	}
	if c.changed = true; !a.sawDeleted[vip] {
		c.fail("promises 3 and 5: %s removes %s, and has not seen it deleted", a.name, vip)
	}
}

func (c *cluster) checkSettled() {
	if !c.healed || c.unsettled() != "" {
		c.settledSince = 0
	} else {
		c.settledSince = cmp.Or(c.settledSince, c.checkedAt)
	}
}

func (c *cluster) settled() bool {
	return c.settledSince > 0 && c.checkedAt-c.settledSince > time.Second
}

// unsettled says what differs from the config, if anything does.
func (c *cluster) unsettled() string {
	for _, n := range c.nodes {
		if !n.runs() || n.agent.cache.Load() != c.objects {
			return n.name + " has not caught up"
		}
	}
	for _, vip := range vips {
		service, listed := c.objects.entry(vip)
		holders, wanted := 0, listed && service != invalid && vip != squatted
		for _, n := range c.nodes {
			plan, forwards := n.forwards[vip]
			if n.has(vip) {
				holders++
			}
			switch {
			case wanted && (!forwards || n.group(vip) == nil || plan.Ports[0].Owner.Name != service || plan.Ports[0].Destinations[0].Address.Addr() != c.objects.pod):
				return n.name + " is not ready for " + names[vip]
			case !listed && !c.objects.vague() && (forwards || n.has(vip)):
				return n.name + " still has " + names[vip]
			}
		}
		if holders > 1 || wanted && holders == 0 {
			return fmt.Sprintf("%s has %d holders", vip, holders)
		}
	}
	return c.unrouted()
}
