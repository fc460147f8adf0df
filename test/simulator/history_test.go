package simulator

import (
	"cmp"
	"math/rand/v2"
	"net/netip"
	"slices"
	"sync/atomic"
	"time"

	"github.com/lbctl/lbctl/internal/announce/vrrp/policy"
	"github.com/lbctl/lbctl/internal/model"
)

const (
	// Faults begin in this window. The first seconds have the agents' start.
	firstFault, faultWindow = 1500 * ms, 18 * time.Second
	// settlingTime outlasts the longest wait of the policy.
	settlingTime = 45 * time.Second
)

// vips are the addresses that the config may have. Another machine owns the last.
var vips, names = func() (list []netip.Addr, names map[netip.Addr]string) {
	names = map[netip.Addr]string{}
	for addr := netip.MustParseAddr("192.0.2.10"); len(list) < 6; addr = addr.Next() {
		list, names[addr] = append(list, addr), addr.String()
	}
	return list, names
}()

// The config begins without these two.
var spare, squatted = vips[len(vips)-2], vips[len(vips)-1]

// newCluster returns one whose agents are about to start.
func newCluster(seed uint64, r *rand.Rand, nodes int, tracing bool) *cluster {
	c := &cluster{
		world:    newWorld(seed, nodes),
		settings: policy.Settings{FirstVRID: 50, Groups: pick[uint8](r, 1, 2, 2, 4), Interval: 100 * ms, Unicast: r.IntN(4) == 0},
		objects:  &objects{config: model.ConfigMap{Data: map[string]string{}, Version: 1}, pod: netip.MustParseAddr("10.0.0.1")},
	}
	c.Lock()
	defer c.Unlock()
	c.tracing = tracing
	c.log("%d nodes, %d groups, unicast %t", len(c.machines), c.settings.Groups, c.settings.Unicast)
	for _, vip := range vips[:4] {
		c.objects.config.Data[names[vip]] = "a"
	}
	if seed%3 == 0 {
		c.objects.route(true)
	}
	for _, m := range c.machines {
		n := &node{machine: m, cluster: c, world: c.world}
		c.nodes = append(c.nodes, n)
		c.objects.nodes = append(c.objects.nodes, model.Node{Name: n.name, Addresses: []netip.Addr{n.address}, Selected: true})
		c.after(between(r, 0, 300*ms), n.boot)
		c.every(between(r, 0, time.Second), time.Second, n.expire)
	}
	c.watchPromises()
	return c
}

// schedule plans a history, and returns the time of its end.
func (c *cluster) schedule(r *rand.Rand) (healed time.Duration) {
	c.Lock()
	defer c.Unlock()
	// A history with few kinds of fault has them meet more often than one with all.
	kinds := slices.Clone(faults)
	r.Shuffle(len(kinds), func(i, j int) { kinds[i], kinds[j] = kinds[j], kinds[i] })
	kinds = kinds[:1+r.IntN(6)]
	spans := [][2]time.Duration{{firstFault, firstFault + faultWindow}}
	for range 1 + r.IntN(8) {
		f, n, other := pick(r, kinds...), r.IntN(len(c.nodes)), 1+r.IntN(len(c.nodes)-1)
		at, length := between(r, firstFault, firstFault+faultWindow), between(r, 50*ms, pick(r, time.Second, 5*time.Second, 16*time.Second))
		c.inject(f, c.nodes[n], c.nodes[(n+other)%len(c.nodes)], at, length)
		healed, spans = max(healed, at+length), append(spans, [2]time.Duration{at, at + length})
	}
	for range r.IntN(8) { // Most edits come during a fault.
		span := pick(r, spans...)
		e, vip, at := pick(r, edits...), pick(r, vips...), between(r, span[0], span[1])
		c.after(at, func() {
			c.log("edit: %s %s", e.name, vip)
			c.edit(func(o *objects) { e.do(o, names[vip]) })
		})
		healed = max(healed, at)
	}
	c.after(healed+ms, func() { c.healed = true })
	return healed
}

func (c *cluster) inject(f fault, n, other *node, at, length time.Duration) {
	c.after(at, func() {
		c.log("fault: %s: %s (and %s), for %.3f s", f.name, n.name, other.name, length.Seconds())
		c.injected = append(c.injected, injected{f, n, c.now(), c.now() + length, len(n.addresses) > 0})
		f.set(n, other, +1)
	})
	c.after(at+length, func() {
		c.log("over: %s: %s", f.name, n.name)
		f.set(n, other, -1)
	})
}

func (w *world) every(first, period time.Duration, do func()) {
	var again func()
	again = func() {
		w.after(period, again)
		do()
	}
	w.after(first, again)
}

// play runs a history, and returns the first broken promise, if any.
func play(seed uint64, tracing bool) (broken string, trace []string) {
	r := rand.New(rand.NewPCG(seed, 0))
	c := newCluster(seed, r, cmp.Or(*nodeCount, pick(r, 2, 3, 3, 3, 3, 3, 4, 5)), tracing)
	healed := c.schedule(r)
	inTime := c.run(healed+settlingTime, func() bool { return c.broken != "" || c.settled() })
	c.Lock()
	if !inTime {
		c.fail("%s after the last fault, %s", settlingTime, c.unsettled())
	}
	c.Unlock()
	return c.end()
}

// end stops the agents, and returns the first broken promise, if any.
func (c *cluster) end() (broken string, trace []string) {
	c.Lock()
	broken, trace = c.broken, c.trace
	c.tracing, c.onEvent = false, func() {}
	for _, n := range c.nodes {
		if n.down++; n.agent != nil {
			n.agent.kill()
		}
	}
	c.Unlock()
	var ended atomic.Bool
	go func() {
		c.agents.Wait()
		ended.Store(true)
	}()
	c.run(time.Minute, ended.Load)
	return broken, trace
}

func pick[T any](r *rand.Rand, choices ...T) T { return choices[r.IntN(len(choices))] }

func between(r *rand.Rand, least, most time.Duration) time.Duration {
	return least + time.Duration(r.Int64N(int64(most-least)))
}
