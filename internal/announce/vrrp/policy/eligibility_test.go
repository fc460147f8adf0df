package policy

import (
	"fmt"
	"testing"

	"github.com/lbctl/lbctl/internal/model"
)

// node has one letter of states for each group, from VRID 0: M, B, F or a space.
func node(name string, demotion int, states string) model.Heartbeat {
	l := model.LinkReport{Name: "eth-" + name, Subnets: eth0.Addresses, Groups: map[uint8]model.VRRPState{}}
	for vrid, letter := range states {
		l.Groups[uint8(vrid)] = map[rune]model.VRRPState{'M': model.Master, 'B': model.Backup, 'F': model.Fault}[letter]
	}
	return model.Heartbeat{Node: name, Demotion: demotion, Links: []model.LinkReport{l}}
}

func with(h model.Heartbeat, settings string) model.Heartbeat {
	h.Settings = settings
	return h
}

type beats = []model.Heartbeat

func TestYields(t *testing.T) {
	self := node("a", model.Drained, "M")
	asking := node("c", model.Stopping, "F")
	asking.Links[0].Moves = map[uint8]string{0: "b"}
	lacking := node("b", 0, "B")
	lacking.Links[0].Lacks = map[uint8]bool{0: true}
	for name, c := range map[string]struct {
		fresh beats
		want  bool
	}{
		"to no one":                     {nil, false},
		"to a better backup":            {beats{node("b", model.CutOff, "B")}, true},
		"to one that lacks a VIP":       {beats{lacking}, false},
		"to an equal":                   {beats{node("b", model.Drained, "B")}, false},
		"to one whose link is down":     {beats{node("b", 0, "F")}, false},
		"to one that lacks the group":   {beats{node("b", 0, " B")}, false},
		"to one with other settings":    {beats{with(node("b", 0, "B"), "x")}, false},
		"to an equal that is asked for": {beats{node("b", model.Drained, "B"), asking}, true},
		"to a worse one asked for":      {beats{node("b", model.Stopping, "B"), asking}, false},
	} {
		if got := (View{self, c.fresh}).yields(GroupID{"eth-a", 0}); got != c.want {
			t.Errorf("%s: got %t", name, got)
		}
	}
}

func TestOfTwoSettingsExactlyOneStays(t *testing.T) {
	for _, a := range []string{"M", "B", "F"} {
		for _, b := range []string{"M", "B", "F"} {
			x, y := with(node("x", 0, a), "1"), with(node("y", 0, b), "2")
			_, xOut := View{x, beats{y}}.blocker()
			_, yOut := View{y, beats{x}}.blocker()
			if (xOut == yOut) != (a+b == "FF") || xOut && a == "M" || yOut && b == "M" && a != "M" || xOut && yOut {
				t.Errorf("%s against %s: out are %t and %t", a, b, xOut, yOut)
			}
		}
	}
}

func TestOutnumbered(t *testing.T) {
	for c, want := range map[[3]int]bool{{0, 0, 0}: false, {2, 0, 0}: true, {2, 2, 0}: true, {2, 2, 1}: false, {4, 4, 1}: true, {99, 2, 1}: false} {
		if got := outnumbered(c[0], c[1], c[2]); got != want {
			t.Errorf("%v: got %t", c, got)
		}
	}
}

func TestRebalance(t *testing.T) {
	for want, nodes := range map[string]beats{
		"[{{eth-a 0} a b} {{eth-a 1} a c}]": {node("a", 0, "MMMM"), node("b", 0, "BBBB"), node("c", 0, "BBBB")},
		"[{{eth-a 2} b c} {{eth-a 3} b c}]": {node("a", 1, "FFFF"), node("b", 0, "MMMM"), node("c", 0, "FFBB")},
		"[]":                                {node("a", 0, "MMBB"), node("b", 0, "BBMB"), node("c", 0, "BBBM")},
	} {
		if got := fmt.Sprint(View{nodes[0], nodes[1:]}.Rebalance()); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}
