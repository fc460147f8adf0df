package simulator

import (
	"fmt"
	"math/rand/v2"
	"runtime"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

// yieldWithin is the time in which a holder that cannot serve gives way. It is simulated time.
const yieldWithin = 2 * time.Second

// withHolder runs a test on clusters that have settled, one for each of some seeds.
func withHolder(t *testing.T, nodes int, test func(c *cluster, holder *node)) {
	t.Helper()
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	for seed := *firstSeed; seed < *firstSeed+max(1, *histories/10); seed++ {
		synctest.Test(t, func(t *testing.T) {
			c := newCluster(seed, rand.New(rand.NewPCG(seed, 0)), nodes, true)
			c.run(6*time.Second+time.Duration(seed%500)*37*ms%time.Second, func() bool { return false })
			c.Lock()
			holder := c.holders()[0]
			c.Unlock()
			test(c, holder)
			if broken, trace := c.end(); broken != "" {
				t.Fatalf("seed %d: %s\n%s", seed, broken, strings.Join(trace, "\n"))
			}
		})
	}
}

func (c *cluster) holders() []*node {
	return slices.DeleteFunc(slices.Clone(c.nodes), func(n *node) bool { return !n.has(vip) })
}

// keeps fails unless the condition holds for all of that time.
func (c *cluster) keeps(what string, d time.Duration, holds func() bool) {
	if c.run(d, func() bool { return !holds() }) {
		c.Lock()
		defer c.Unlock()
		c.fail("not so for %s: %s", d, what)
	}
}

func (c *cluster) injectNow(f fault, length time.Duration, nodes ...*node) {
	c.Lock()
	defer c.Unlock()
	for _, n := range nodes {
		c.inject(f, n, c.nodes[(n.index+1)%len(c.nodes)], 0, length)
	}
}

func TestAHolderThatCannotServeYields(t *testing.T) {
	for _, f := range []fault{deaf, lossy, podsLost, conntrackFull, paused, pairCut} {
		for _, nodes := range []int{2, 3, 5} {
			if f.name == pairCut.name && nodes == 2 { // That is a partition.
				continue
			}
			t.Run(fmt.Sprint(f.name, "/", nodes), func(t *testing.T) {
				withHolder(t, nodes, func(c *cluster, holder *node) {
					const length = 8 * time.Second
					c.injectNow(f, length, holder)
					c.run(yieldWithin, func() bool { return false })
					c.keeps("it holds nothing", length, func() bool { return len(holder.addresses) == 0 })
					c.keeps("another node holds the VIP, and it stays away", 10*time.Second, func() bool {
						return len(c.holders()) == 1 && holder.group(vip) != nil && holder.group(vip).state == "FAULT"
					})
					if !c.run(awayTime, func() bool { return holder.group(vip).state == "BACKUP" }) {
						c.fail("it does not come back")
					}
				})
			})
		}
	}
}

func TestAFaultOfAllNodesMovesNothing(t *testing.T) {
	for _, f := range []fault{podsLost, conntrackFull} {
		t.Run(f.name, func(t *testing.T) {
			withHolder(t, 3, func(c *cluster, holder *node) {
				c.injectNow(f, 5*time.Second, c.nodes...)
				c.keeps("the holder stays", 5*time.Second+awayTime, func() bool { return holder.has(vip) })
			})
		})
	}
	// Lost adverts still move VIPs, but no node takes itself for worse than the others.
	t.Run(lossy.name, func(t *testing.T) {
		withHolder(t, 3, func(c *cluster, _ *node) {
			c.injectNow(lossy, 5*time.Second, c.nodes...)
			c.keeps("all take part", 10*time.Second, func() bool {
				return !slices.ContainsFunc(c.nodes, func(n *node) bool { return n.group(vip).state == "FAULT" })
			})
		})
	})
}
