//go:build lab

package bench

import (
	"testing"
)

// TestUnrelated adds, in two steps of which the second is nine times the first, much that should cost little.
func TestUnrelated(t *testing.T) {
	s := newScale(t)
	s.fleet.Grow(2, false)
	s.configure(2)
	s.start(s.node)
	type cost struct{ memory, start, churn, change float64 }
	measure := func(nodes int) (c cost) {
		s.node.StopAgent()
		s.start(s.node)
		c.memory, c.start, _ = s.usage()
		_, before, _ := s.usage()
		s.ChurnBystanders(nodes)
		s.fleet.Change(1, s.node) // It comes after them, though by another watch.
		_, after, _ := s.usage()
		c.churn = after - before
		c.change = s.latency(1, s.node, 0)
		return c
	}
	base := measure(0)
	var costs []cost
	for _, step := range [][2]int{{0, 1}, {1, 10}} {
		s.fleet.Grow(2000*step[1], true)
		s.AddBystanders(100*step[0], 100*step[1])
		s.node.AwaitEntry(s.fleet.Port(0), s.fleet.Widen(0, 5*step[0], 5*step[1]))
		costs = append(costs, measure(100*step[1]))
	}
	if costs[0].memory <= base.memory || costs[0].start <= base.start {
		t.Fatalf("the first step, %+v, is lost in the noise of %+v", costs[0], base)
	}
	const name = "20,000 other Services, 1,000 Nodes, 5,000 endpoints"
	record(name+": memory", "MiB", noTarget, costs[1].memory)
	record("the same: CPU for a status update of each Node", "ms", noTarget, 1000*costs[1].churn)
	record("the same, against a tenth: added memory", "times", 10, (costs[1].memory-base.memory)/(costs[0].memory-base.memory))
	record("the same, against a tenth: added CPU to start", "times", 10, (costs[1].start-base.start)/(costs[0].start-base.start))
	record("the same, against a tenth: endpoint change", "times", 10, costs[1].change/costs[0].change)
}
