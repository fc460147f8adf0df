package simulator

import (
	"cmp"
	"net/netip"
	"slices"
	"time"

	"github.com/lbctl/lbctl/internal/model"
	"github.com/lbctl/lbctl/pkg/keepalived"
)

// These checks are about when a holder must give up a VIP, and when it must not.

func (c *cluster) noteDeletions() {
	if !c.objects.vague() {
		c.cleanVersion = c.objects.config.Version
	}
	for _, vip := range vips {
		if c.objects.lists(vip) {
			delete(c.deletedAt, vip)
		} else if !c.objects.vague() {
			c.deletedAt[vip] = cmp.Or(c.deletedAt[vip], c.cleanVersion)
		}
	}
}

// checkYielding sees to it that a master gives way to a backup that has no fault of any kind.
func (c *cluster) checkYielding(n *node) {
	if n.agent == nil || n.agent.stopped() {
		return
	}
	for _, group := range n.agent.daemon.instances {
		for _, other := range c.nodes {
			if group.state != keepalived.Master || !c.connected(n.machine, other.machine) {
				continue
			}
			theirs := c.soundBackup(other, group.ID)
			if theirs == nil {
				continue
			}
			lasts := func(cause string, holds bool, limit time.Duration) {
				if holds && c.lasts(breach{cause, group.Anchor, n, other}, limit) {
					c.fail("%s keeps VRID %d from %s, though it %s", n.name, group.ID.VRID, other.name, cause)
				}
			}
			seen := n.agent.cache.Load()
			lasts("is drained", n.drained > 0 || seen != nil && seen.nodes[n.index].Cordoned, handOverTime)
			lasts("is excluded", seen != nil && seen.nodes[n.index].Avoided, handOverTime)
			lasts("cannot serve", n.podsLost+n.conntrackFull > 0, symptomTime)
			lasts("is stopping", n.agent.terminating, handOverTime)
			lasts("has lost the API server", !n.agent.hasAPI(), yieldTime)
			lasts("has an old config", n.version() > 0 && n.version() < other.agent.cleanVersion && n.agent.cleanVersion > 0, yieldTime)
			lasts("lacks a VIP", n.version() == other.version() && len(theirs.Addresses) > len(group.Addresses) && !slices.Contains(theirs.Addresses, squatted), yieldTime)
		}
	}
}

// soundBackup returns the node's instance, if it is a backup that has every reason to be master.
func (c *cluster) soundBackup(n *node, id keepalived.ID) *instance {
	if !n.runs() || n.demoted() || !n.agent.hasAPI() || n.version() != c.objects.config.Version || n.agent.cleanVersion != c.cleanVersion {
		return nil
	}
	sound := n.agent.daemon.instance(id)
	if sound == nil || sound.state != keepalived.Backup {
		return nil
	}
	for _, other := range c.nodes { // A peer that has just gone still counts, so go by its last config.
		size := 0
		for vip := range other.loaded {
			if c.saidUntil[other.index] >= c.checkedAt && c.settings.VRID(vip) == id.VRID {
				size++
			}
		}
		if size > len(sound.Addresses) {
			return nil
		}
	}
	return sound
}

// checkStaleHolder sees to it that a node that knows less does not keep a deleted VIP alive.
func (c *cluster) checkStaleHolder(vip netip.Addr, n *node, group *instance) {
	if slices.ContainsFunc(c.nodes, func(other *node) bool {
		return other != n && other.agent != nil && (other.demoted() || other.kernelFails > 0)
	}) {
		return // The stale node may be the best there is.
	}
	alone := !slices.ContainsFunc(vips, func(other netip.Addr) bool { return c.deletedAt[other] == 0 && c.settings.VRID(other) == group.ID.VRID })
	for _, other := range c.nodes {
		if other.version() != c.objects.config.Version || !other.runs() || other.agent.cleanVersion != c.cleanVersion || !other.agent.hasAPI() || !c.connected(n.machine, other.machine) {
			continue
		}
		stands := slices.ContainsFunc(other.agent.daemon.instances, func(in *instance) bool { return in.ID == group.ID && in.state != keepalived.Fault })
		if alone && c.lasts(breach{"stale and alone", vip, n, other}, staleAloneTime) || stands && c.lasts(breach{"stale", vip, n, other}, staleTime) {
			c.fail("%s holds %s, which %s knows to be deleted", n.name, vip, other.name)
		}
	}
}

// noteSymptoms looks for a fault that could show as one on the node.
func (c *cluster) noteSymptoms(n *node) {
	missesOne := func(other *node) bool {
		return other != n && !c.leads(other.machine, n.machine) && slices.ContainsFunc(c.nodes, func(third *node) bool {
			return c.leads(other.machine, third.machine) && c.leads(third.machine, n.machine)
		})
	}
	stalls := n.paused+n.frozen > 0 && c.lasts(breach{"stalled", netip.Addr{}, n, nil}, time.Second)
	if stalls || n.deaf+n.podsLost+n.conntrackFull > 0 || slices.ContainsFunc(c.nodes, func(other *node) bool { return other.lossy > 0 || missesOne(other) }) {
		c.unwell[n.index] = c.checkedAt + awayTime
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
		c.saidVersion[n.index], c.saidUntil[n.index] = max(c.saidVersion[n.index], n.agent.cleanVersion), until
	}
	for _, other := range c.nodes {
		if other == n || n.agent == nil || c.saidUntil[other.index] < c.checkedAt {
			continue
		}
		lacks := slices.ContainsFunc(vips, func(vip netip.Addr) bool {
			knownDeleted := c.deletedAt[vip] > 0 && c.deletedAt[vip] <= n.agent.cleanVersion
			return other.loaded[vip] && n.group(vip) == nil && !knownDeleted
		})
		reason = c.saidAPI[other.index] > c.checkedAt && !n.agent.hasAPI() && c.lasts(breach{"cut off", netip.Addr{}, n, nil}, 7*time.Second) || reason
		reason = c.saidVersion[other.index] > n.agent.cleanVersion && c.lasts(breach{"behind", netip.Addr{}, n, nil}, 7*time.Second) || reason
		reason = lacks && c.lasts(breach{"lacks", netip.Addr{}, n, nil}, 4*time.Second) || reason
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
