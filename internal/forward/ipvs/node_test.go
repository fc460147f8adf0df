package ipvs

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/lbctl/lbctl/internal/linux/firewall"
	"github.com/lbctl/lbctl/internal/linux/host"
	"github.com/lbctl/lbctl/internal/metrics"
	"github.com/lbctl/lbctl/internal/model/problem"
	"github.com/lbctl/lbctl/internal/wake"
)

// fakeHost has the names of its rules, routes and sysctls.
type fakeHost struct {
	mu      sync.Mutex
	has     map[string]bool
	layers  map[firewall.Layer]bool
	failure error // of changes to the rules
	due     bool
}

func newHost(has ...string) *fakeHost {
	h := &fakeHost{has: map[string]bool{}, layers: map[firewall.Layer]bool{}}
	h.ensure(has...)
	return h
}

func (h *fakeHost) node(t *testing.T) *Node {
	t.Helper()
	n, err := NewNode(NodeOptions{
		Rules: h, Tables: noTables{}, Own: fakeTable{h, "own "}, Relays: fakeTable{h, "relay "}, Loop: fakeLoop{h},
		EnsureSysctls: h.sysctls, EnsureIdleTimeout: func(time.Duration) (bool, error) { return false, nil },
	})
	if err != nil {
		t.Fatal(err)
	}
	return n
}

func (h *fakeHost) edit(change func()) {
	h.mu.Lock()
	defer h.mu.Unlock()
	change()
}

func (h *fakeHost) ensure(names ...string) (added []string) {
	h.edit(func() {
		for _, name := range names {
			if !h.has[name] {
				h.has[name], added = true, append(added, name)
			}
		}
	})
	return added
}

func (h *fakeHost) expect(t *testing.T, want ...string) {
	t.Helper()
	var got []string
	h.edit(func() { got = slices.Sorted(maps.Keys(h.has)) })
	if !slices.Equal(got, slices.Sorted(slices.Values(want))) {
		t.Errorf("the host has %q, want %q", got, want)
	}
}

func (h *fakeHost) sysctls(needs host.Needs) (changed []string, _ error) {
	for name, needed := range map[string]bool{"forward4": needs.IPv4, "forward6": needs.IPv6, "sloppy": needs.DirectRouting} {
		if needed {
			changed = append(changed, h.ensure(name)...)
		}
	}
	return changed, nil
}

func (h *fakeHost) Install(layer firewall.Layer) error {
	if h.failure == nil {
		h.layers[layer] = true
		h.ensure(fmt.Sprint("chains", layer))
	}
	return h.failure
}

func (h *fakeHost) Uninstall(layer firewall.Layer) error {
	if h.failure == nil {
		delete(h.layers, layer)
		delete(h.has, fmt.Sprint("chains", layer))
	}
	return h.failure
}

func (h *fakeHost) Due() (due bool) {
	h.edit(func() { due = h.due })
	return due
}

func (h *fakeHost) Repair() (repaired []string, _ error) {
	for layer := range h.layers {
		repaired = append(repaired, h.ensure(fmt.Sprint("chains", layer))...)
	}
	return repaired, nil
}

type fakeTable struct {
	*fakeHost
	name string
}

func (f fakeTable) Ensure(routes ...netip.Prefix) (added []string, _ error) {
	for _, route := range routes {
		added = append(added, f.ensure(f.name+route.String(), fmt.Sprint("rule ", f.name, firewall.FamilyOf(route.Addr())))...)
	}
	return added, nil
}

func (f fakeTable) Routes() (routes []netip.Prefix, _ error) {
	for name := range f.has {
		if route, found := strings.CutPrefix(name, f.name); found {
			routes = append(routes, netip.MustParsePrefix(route))
		}
	}
	return routes, nil
}

func (f fakeTable) RemoveRoute(route netip.Prefix) error {
	delete(f.has, f.name+route.String())
	return nil
}

func (f fakeTable) RemoveRules(ipv4 bool) error {
	delete(f.has, fmt.Sprint("rule ", f.name, map[bool]int{true: 4, false: 6}[ipv4]))
	return nil
}

type noTables struct{}

func (noTables) Install(firewall.Layer)         {}
func (noTables) Uninstall(firewall.Layer) error { return nil }
func (noTables) Repair() ([]string, error)      { return nil, nil }

type fakeLoop struct{ *fakeHost }

func (f fakeLoop) Ensure(bool) ([]string, error) { return f.ensure("loop"), nil }
func (f fakeLoop) Exists() bool                  { return f.has["loop"] }

func (f fakeLoop) Remove() error {
	delete(f.has, "loop")
	return nil
}

func TestRecirculationIsRetriedAndReported(t *testing.T) {
	h, logger := newHost(), slog.New(slog.DiscardHandler)
	board := problem.NewBoard(logger)
	guard := Guard{Node: h.node(t), Logger: logger, Problems: board, Metrics: metrics.New(board)}
	h.failure = errInjected
	guard.Node.Recirculate(firewall.IPv4)
	if guard.repairKernel(); len(board.List()) != 1 || board.List()[0].Code != problem.PolicyBypassed {
		t.Errorf("the problems are %v", board.List())
	}
	h.failure = nil
	if guard.repairKernel(); len(board.List()) > 0 {
		t.Errorf("the problems are %v", board.List())
	}
	h.expect(t, "loop", "chains{4 2}")
	if err := h.node(t).StopRecirculating(); err != nil { // as the next agent
		t.Fatal(err)
	}
	h.expect(t)
}

// retried checks that a call fails while the rules cannot be changed, and succeeds afterwards.
func (h *fakeHost) retried(t *testing.T, call func() error) {
	t.Helper()
	for _, h.failure = range []error{errInjected, nil} {
		if err := call(); !errors.Is(err, h.failure) {
			t.Errorf("got %v, want %v", err, h.failure)
		}
	}
}

func TestPrepareIsRetriedAndTouchesOneFamily(t *testing.T) {
	h := newHost()
	n := h.node(t)
	h.retried(t, func() error { return n.Prepare(firewall.IPv6) })
	h.expect(t, "chains{6 0}", "forward6", "own ::/0", "rule own 6")
}

func TestRelayRulesComeWithTheFirstVIPAndGoWithTheLast(t *testing.T) {
	h := newHost("relay 192.0.2.9/32") // of an earlier agent
	n, old, vip := h.node(t), netip.MustParseAddr("192.0.2.9"), netip.MustParseAddr("192.0.2.10")
	h.retried(t, func() error { return n.Relay(vip, true) })
	if err := n.Relay(vip, false); err != nil {
		t.Fatal(err)
	}
	h.expect(t, "chains{4 1}", "forward4", "sloppy", "relay 192.0.2.9/32", "rule relay 4")
	h.retried(t, func() error { return n.Relay(old, false) })
	h.expect(t, "forward4", "sloppy")
}

func TestGuard(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h, flushed, logger := newHost(), wake.New(), slog.New(slog.DiscardHandler)
		n, board := h.node(t), problem.NewBoard(logger)
		if err := n.Prepare(firewall.IPv4); err != nil {
			t.Fatal(err)
		}
		ctx, stop := context.WithCancel(t.Context())
		defer stop()
		go Guard{Node: n, Flushed: flushed, StrictLink: func() string { return "eth0.7" }, Logger: logger, Problems: board, Metrics: metrics.New(board)}.Run(ctx)
		tick := func() {
			time.Sleep(guardInterval)
			synctest.Wait()
		}
		kernel := []string{"forward4", "own 0.0.0.0/0", "rule own 4"}

		h.edit(func() { clear(h.has) })
		tick()
		h.expect(t, kernel...) // No check of the rules is due.
		flushed.Raise()
		synctest.Wait()
		h.expect(t, append(kernel, "chains{4 0}")...)

		h.edit(func() { h.has, h.due = map[string]bool{}, true })
		tick()
		h.expect(t, append(kernel, "chains{4 0}")...)

		if got := board.List(); len(got) != 1 || !strings.Contains(got[0].Message, "net.ipv4.conf.eth0/7.rp_filter=2") {
			t.Errorf("the problems are %v", got)
		}
	})
}

func TestKubeProxyIsSuspectedOnlyInIPVSModeAndForAWhile(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		board, ipvsMode := problem.NewBoard(slog.New(slog.DiscardHandler)), false
		deleted := Suspects{KubeProxy: func() bool { return ipvsMode }, KubeRouter: func() bool { return false }}.Suspect(board)
		expect := func(when string, count int) {
			if synctest.Wait(); len(board.List()) != count {
				t.Errorf("%s: the problems are %v", when, board.List())
			}
		}
		deleted()
		expect("in another mode", 0)
		ipvsMode = true
		for range 2 {
			deleted()
			time.Sleep(kubeProxyMemory - time.Second)
			expect("soon after a deletion", 1)
		}
		time.Sleep(time.Second)
		expect("long after", 0)
	})
}
