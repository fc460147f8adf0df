package health

import (
	"net"
	"net/netip"
	"testing"

	"github.com/lbctl/lbctl/internal/model"
)

func TestPodsAreLostOnlyWithHalfOfTheNodes(t *testing.T) {
	for name, c := range map[string]struct {
		// results has a letter for each node, the first being this one: it passes, fails, or is dead.
		results                string
		connects, passedBefore bool
		lost                   bool
	}{
		"all others":                       {"pff", true, true, true},
		"the only other":                   {"pf", true, true, true},
		"one of three":                     {"ppf", true, true, false},
		"dead nodes":                       {"pdd", true, true, false},
		"a policy against nodes":           {"pff", true, false, false},
		"routes that have gone":            {"pff", false, true, true},
		"pods behind the default route":    {"pff", false, false, false},
		"a large cluster with all failing": {"pfffffffff", true, true, true},
	} {
		ps, results := pods{}, map[netip.Addr]rune{}
		for i, result := range c.results {
			results[nodeAddress(i)] = result
			ps.replace(nil, []model.PodProbe{{Node: nodeAddress(i), Backend: netip.AddrPortFrom(nodeAddress(100+i), 80), Connects: c.connects}})
		}
		dead := func(addr netip.Addr) bool { return results[addr] == 'd' }
		picked := ps.pick([]netip.Addr{nodeAddress(0)}, dead)
		for node, probes := range picked {
			if c.passedBefore || results[node] == 'p' {
				ps.judge(node, probes[0], probes[0], true)
			}
			if results[node] == 'f' {
				ps.judge(node, probes[0], model.PodProbe{}, c.connects)
			}
		}
		if ps.lost(dead) != c.lost || len(picked) > 1+mostPodNodes {
			t.Errorf("%s: lost is %t, with %d nodes probed", name, !c.lost, len(picked))
		}
	}
}

func TestAPodDoesNotSeeItsProbe(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	probe := model.PodProbe{Backend: netip.MustParseAddrPort(listener.Addr().String()), Connects: true}
	if !reaches(probe) {
		t.Error("it is not reached")
	}
	client, err := net.Dial("tcp", listener.Addr().String())
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = client.Close() }()
	if first, err := listener.Accept(); err != nil || first.RemoteAddr().String() != client.LocalAddr().String() {
		t.Errorf("its first connection is not the client's (%v)", err)
	}
	if _ = listener.Close(); !reaches(probe) {
		t.Error("a refusal does not count as reached")
	}
}
