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
	// What each node has told its peers, and until when they go by that.
	saidVersion        [maxNodes]uint64
	saidAPI, saidUntil [maxNodes]time.Duration
	everDeleted        map[netip.Addr]bool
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
	c.every(100*ms, 100*ms, func() { c.changed = true })
	c.onRelease = func(m *machine, vip netip.Addr) { c.checkRelease(c.nodes[m.index], vip) }
	c.onEvent = func() {
		if !c.changed {
			return
		}
		c.changed, c.checkedAt, c.breaches, c.lastBreaches = false, c.now(), c.lastBreaches, c.breaches
		clear(c.breaches)
		for _, n := range c.nodes {
			c.noteReasons(n)
		}
		for _, vip := range vips {
			c.everDeleted[vip] = c.everDeleted[vip] || !c.objects.lists(vip) && slices.ContainsFunc(c.nodes, func(n *node) bool { return n.has(vip) || n.group(vip) != nil })
			c.checkHolders(vip)
		}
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
	return n.drained > 0 || seen == nil || seen.nodes[n.index].Cordoned
}

func (c *cluster) checkHolders(vip netip.Addr) {
	held, allHaveIt, ready := false, true, false
	for i, n := range c.nodes {
		group := n.group(vip)
		held, allHaveIt = held || n.has(vip) && n.online(), allHaveIt && (group != nil || n.agent == nil || n.agent.daemon.instances == nil)
		ready = ready || group != nil && n.runs() && n.online() && c.checkedAt-n.agent.daemon.firstLoad > startTime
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
		if !c.objects.lists(vip) && !c.objects.vague() && group != nil && n.runs() {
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

// checkStaleHolder sees to it that a node that knows less does not keep a deleted VIP alive.
func (c *cluster) checkStaleHolder(vip netip.Addr, n *node, group *instance) {
	if slices.ContainsFunc(c.nodes, func(other *node) bool {
		return other != n && other.agent != nil && (other.demoted() || other.kernelFails > 0)
	}) {
		return // The stale node may be the best there is.
	}
	alone := !slices.ContainsFunc(vips, func(other netip.Addr) bool { return c.objects.lists(other) && c.settings.VRID(other) == group.ID.VRID })
	for _, other := range c.nodes {
		if other.version() != c.objects.config.Version || !other.runs() || !other.agent.hasAPI() || !c.connected(n.machine, other.machine) {
			continue
		}
		stands := slices.ContainsFunc(other.agent.daemon.instances, func(in *instance) bool { return in.ID == group.ID && in.state != keepalived.Fault })
		if alone && c.lasts(breach{"stale and alone", vip, n, other}, staleAloneTime) || stands && c.lasts(breach{"stale", vip, n, other}, staleTime) {
			c.fail("%s holds %s, which %s knows to be deleted", n.name, vip, other.name)
		}
	}
}

// noteReasons looks for one that would let the node give up its VIPs.
func (c *cluster) noteReasons(n *node) {
	reason := !n.runs() || !n.online() || n.demoted()
	// A peer goes by the last heartbeat for a while.
	if until := c.checkedAt + model.HeardFor + 100*ms; n.agent != nil {
		if n.agent.hasAPI() {
			c.saidAPI[n.index] = until
		}
		c.saidVersion[n.index], c.saidUntil[n.index] = max(c.saidVersion[n.index], n.version()), until
	}
	for _, other := range c.nodes {
		if other == n || n.agent == nil || c.saidUntil[other.index] < c.checkedAt {
			continue
		}
		lacks := slices.ContainsFunc(vips, func(vip netip.Addr) bool { return other.loaded[vip] && n.group(vip) == nil })
		reason = c.saidAPI[other.index] > c.checkedAt && !n.agent.hasAPI() && c.lasts(breach{"cut off", netip.Addr{}, n, nil}, 7*time.Second) || reason
		reason = c.saidVersion[other.index] > n.version() && c.lasts(breach{"behind", netip.Addr{}, n, nil}, 7*time.Second) || reason
		reason = lacks && c.saidVersion[other.index] >= n.version() && c.lasts(breach{"lacks", netip.Addr{}, n, nil}, 4*time.Second) || reason
	}
	if reason { // Peers remember it for a while, and so does a lease.
		c.mayYield[n.index] = c.checkedAt + model.HeardFor + 500*ms
	}
}

// checkRelease sees to it that a holder gives up a VIP only for a reason: not for a change to
// another VIP, not for a bad entry, not for the API server's sake, and not to a returning node.
func (c *cluster) checkRelease(n *node, vip netip.Addr) {
	now := c.now()
	if !n.runs() || !n.online() || n.demoted() || n.agent.daemon.crashed || n.agent.sawDeleted[vip] && c.everDeleted[vip] || now < c.mayYield[n.index] {
		return
	}
	if !c.objects.lists(vip) || n.group(vip) == nil && n.agent.sawDeleted[vip] {
		return
	}
	if group := n.group(vip); group != nil && now-group.promoted < 3*ms {
		return // Two backups took over at once, and their first adverts have settled it.
	}
	// A penalty lingers for 3 s after a peer is heard again.
	recent := slices.DeleteFunc(slices.Clone(c.injected), func(f injected) bool { return f.to < now-4*time.Second })
	if !slices.ContainsFunc(recent, func(f injected) bool { return f.splits }) {
		c.fail("promises 2, 4, 5 and 7: %s gives up %s for no reason", n.name, vip)
		return
	}
	// After a partition, the larger side's holder stays. The exceptions are in docs/failures.md.
	f := recent[0]
	if len(recent) == 1 && f.name == isolation && f.node != n && len(c.nodes) > 2 && f.from > 3*time.Second && (!f.held || f.to-f.from > 2*time.Second) && f.to-f.from > 600*ms &&
		f.node.has(vip) {
		c.fail("promise 7: %s returns and takes %s from %s", f.node.name, vip, n.name)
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
			case wanted && (n.group(vip) == nil || plan.Ports[0].Owner.Name != service || plan.Ports[0].Destinations[0].Address.Addr() != c.objects.pod):
				return n.name + " is not ready for " + names[vip]
			case !listed && !c.objects.vague() && (forwards || n.has(vip)):
				return n.name + " still has " + names[vip]
			}
		}
		if holders > 1 || wanted && holders == 0 {
			return fmt.Sprintf("%s has %d holders", vip, holders)
		}
	}
	return ""
}
