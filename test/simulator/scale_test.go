package simulator

import (
	"cmp"
	"math/rand/v2"
	"net/netip"
	"slices"
	"testing"
	"testing/synctest"
	"time"
)

// TestALargeCluster checks its own promises, since the usual checks take the square of the nodes.
func TestALargeCluster(t *testing.T) {
	nodes := cmp.Or(*nodeCount, 40)
	synctest.Test(t, func(t *testing.T) {
		c := newCluster(1, rand.New(rand.NewPCG(1, 0)), nodes, false)
		c.Lock()
		c.onEvent, c.onRelease = func() {}, func(*machine, netip.Addr) {}
		c.Unlock()
		pass := func(d time.Duration) { c.run(d, func() bool { return false }) }
		holder := func(when string, except ...*node) *node {
			c.Lock()
			defer c.Unlock()
			holders := slices.DeleteFunc(c.holders(), func(n *node) bool { return n.blocked[n.index][n.index] > 0 }) // isolated
			if len(holders) != 1 || slices.Contains(except, holders[0]) {
				t.Errorf("%s, the VIP has %d holders, or the wrong one", when, len(holders))
				return c.nodes[0]
			}
			return holders[0]
		}
		count := func(when string, limit int) {
			const seconds = 2
			c.Lock()
			c.heartbeats = 0
			c.Unlock()
			pass(seconds * time.Second)
			c.Lock()
			defer c.Unlock()
			if each := c.heartbeats / seconds / nodes; each > limit {
				t.Errorf("%s, a node sends %d heartbeats a second", when, each)
			}
			t.Logf("%s, %d nodes send %d heartbeats a second in all", when, nodes, c.heartbeats/seconds)
		}
		pass(7 * time.Second)
		first := holder("at the start")
		count("at rest", 40)

		c.injectNow(drained, time.Minute, first)
		pass(handOverTime)
		second := holder("after a drain", first)
		pass(2 * time.Second)
		count("with one drained", 45)

		c.injectNow(isolated, time.Minute, second)
		pass(takeoverTime)
		holder("after a death", first, second)
		c.end()
	})
}
