package health

import (
	"encoding/hex"
	"net/netip"
	"testing"

	"github.com/lbctl/lbctl/internal/model"
)

var toNode2 = model.Path{Port: model.PortKey{Protocol: model.TCP, Address: netip.MustParseAddrPort("[2001:db8::10]:80")}, Node: netip.MustParseAddr("192.0.2.2")}

// The bytes are a promise to agents of other versions. Never update them.
func TestPathProbeOnTheWire(t *testing.T) {
	const wire = "4c425050" + "0101" + "060050" + "20010db8000000000000000000000010" + "00000000000000000000ffffc0000202" + "00000009" + "0102030405060708"
	want := message{ask, toNode2, 9, [8]byte{1, 2, 3, 4, 5, 6, 7, 8}, false}
	data := want.encode()
	if got, ok := decode(append(data, "later"...)); hex.EncodeToString(data) != wire || !ok || got != want {
		t.Errorf("%x decodes to %v", data, got)
	}
	if _, ok := decode(data[:len(data)-1]); ok {
		t.Error("a short message was accepted")
	}
}

func TestPathVerdicts(t *testing.T) {
	for _, c := range []struct {
		name            string
		wasOpen         bool
		answer          kind
		newPods         bool
		dead, unapplied bool
		afterTicks      int
		want            model.Verdict
	}{
		{name: "answered", answer: yes, afterTicks: 1, want: model.Open},
		{name: "new, and the other end is behind", answer: no, afterTicks: 10, want: model.Untested},
		{name: "new and silent", afterTicks: 25, want: model.Blocked},
		{name: "refused", wasOpen: true, answer: no, afterTicks: 1, want: model.Blocked},
		{name: "its agent restarts", wasOpen: true, afterTicks: 290, want: model.Open},
		{name: "its agent is gone", wasOpen: true, afterTicks: 310, want: model.Blocked},
		{name: "its agent runs", wasOpen: true, answer: running, afterTicks: 30, want: model.Blocked},
		{name: "its agent knows of other pods", wasOpen: true, answer: differs, afterTicks: 100, want: model.Lagging},
		{name: "its pods change with no agent", wasOpen: true, newPods: true, afterTicks: 30, want: model.Blocked},
		{name: "this node has no rules yet", wasOpen: true, unapplied: true, answer: no, afterTicks: 1000, want: model.Open},
		{name: "its node dies", wasOpen: true, dead: true, afterTicks: 1, want: model.Interrupted},
		{name: "its node dies before any answer", dead: true, afterTicks: 1, want: model.Untested},
	} {
		ps, probes := newPaths(map[bool][]model.Path{true: {toNode2}}[c.wasOpen]), []model.PathProbe{{Path: toNode2}}
		if ps.replace(nil, probes, false); c.newPods {
			ps.replace(probes, []model.PathProbe{{Path: toNode2, Pods: 1}}, false)
		}
		for range c.afterTicks {
			if picked, _ := ps.pick(func(netip.Addr) bool { return c.dead }, func(netip.Addr) bool { return !c.unapplied }); len(picked) > 0 {
				ps.hear(message{kind: c.answer, path: toNode2})
			}
		}
		if got := ps.verdict(toNode2); got != c.want {
			t.Errorf("%s: got %d, want %d", c.name, got, c.want)
		}
	}
}

func TestManyPathsFollowTheirNode(t *testing.T) {
	const nodes, ports = 100, 100
	var probes []model.PathProbe
	for i := range nodes * ports {
		probes = append(probes, model.PathProbe{Path: model.Path{Port: model.PortKey{Address: netip.AddrPortFrom(toNode2.Node, uint16(i/nodes))}, Node: nodeAddress(i % nodes)}})
	}
	ps := newPaths(nil)
	ps.replace(nil, probes, false)
	for _, c := range []struct {
		cut         netip.Addr
		ticks, open int
	}{{ticks: 100, open: len(probes)}, {cut: nodeAddress(7), ticks: 110, open: len(probes) - ports}, {ticks: 30, open: len(probes)}} {
		for range c.ticks {
			picked, _ := ps.pick(func(netip.Addr) bool { return false }, func(netip.Addr) bool { return true })
			if len(picked) > routinePerTick+urgentPerTick {
				t.Fatalf("%d probes in one tick", len(picked))
			}
			for _, p := range picked {
				if p.Node != c.cut {
					ps.hear(message{kind: yes, path: p.Path})
				} else if p.misses > 1 {
					ps.hear(message{kind: running, path: p.Path})
				}
			}
		}
		open := 0
		for _, p := range ps.watched {
			if p.verdict == model.Open {
				open++
			}
		}
		if open != c.open {
			t.Errorf("%+v: %d are open", c, open)
		}
	}
}

func TestHowLongASilentPathSettles(t *testing.T) {
	for _, c := range []struct {
		name              string
		wasOpen, starting bool
		ticks             int
	}{
		{name: "to a new node", ticks: graceWhenNew},
		{name: "to one that it has reached", wasOpen: true, ticks: graceWhenProven},
		{name: "that had failed before a restart", starting: true},
	} {
		ps := newPaths(map[bool][]model.Path{true: {toNode2}}[c.wasOpen])
		ps.replace(nil, []model.PathProbe{{Path: toNode2}}, c.starting)
		ticks := 0
		for range 1000 {
			if ps.watched[toNode2].settling() {
				ticks++
			}
			ps.pick(func(netip.Addr) bool { return false }, func(netip.Addr) bool { return true })
		}
		if ticks != c.ticks {
			t.Errorf("a path %s settles for %d ticks, want %d", c.name, ticks, c.ticks)
		}
	}
}
