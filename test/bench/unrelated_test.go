//go:build lab

package bench

import (
	"testing"

	"github.com/lbctl/lbctl/test/bench/figure"
)

// TestUnrelated adds, in two steps of which the second is nine times the first, much that should cost little.
func TestUnrelated(t *testing.T) {
	s := newScale(t)
	s.fleet.Grow(2, false)
	s.configure(2)
	s.start(s.node)
	type cost struct{ memory, start, churn, change []float64 }
	measure := func(nodes int) (c cost) {
		for range min(*rounds, 3) {
			s.node.StopAgent()
			s.start(s.node)
			memory, start, _ := s.usage()
			s.ChurnBystanders(nodes)
			s.fleet.Change(1, s.node) // It comes after them, though by another watch.
			_, after, _ := s.usage()
			c = cost{append(c.memory, memory), append(c.start, start), append(c.churn, 1000*(after-start)), append(c.change, s.latency(1, s.node, 0))}
		}
		return c
	}
	costs := []cost{measure(0)}
	for _, step := range [][2]int{{0, 1}, {1, 10}} {
		s.fleet.Grow(2000*step[1], true)
		s.AddBystanders(100*step[0], 100*step[1])
		s.node.AwaitEntry(s.fleet.Port(0), s.fleet.Widen(0, 5*step[0], 5*step[1]))
		costs = append(costs, measure(100*step[1]))
	}
	base, tenth, all := costs[0], costs[1], costs[2]
	recordAdded := func(name string, base, tenth, all []float64) {
		least := figure.Median(base)
		if figure.Median(tenth) <= least {
			t.Fatalf("%s: the first step, %v, is lost in the noise of %v", name, tenth, base)
		}
		for _, value := range all {
			record("unrelated objects, against a tenth of them: added "+name, "times", 10, (value-least)/(figure.Median(tenth)-least))
		}
	}
	recordAll("20,000 other Services, 1,000 Nodes, 5,000 endpoints: memory", "MiB", noTarget, all.memory, 1)
	recordAll("the same: CPU for a status update of each Node", "ms", noTarget, all.churn, 1)
	recordAdded("memory", base.memory, tenth.memory, all.memory)
	recordAdded("CPU to start", base.start, tenth.start, all.start)
	recordAll("unrelated objects, against a tenth of them: endpoint change", "times", 10, all.change, figure.Median(tenth.change))
}
