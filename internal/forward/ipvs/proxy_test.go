package ipvs

import (
	"net/netip"
	"testing"

	"github.com/lbctl/lbctl/internal/linux/firewall"
	"github.com/lbctl/lbctl/internal/model"
	"github.com/lbctl/lbctl/internal/model/status"
)

// fakeProxy gives one VIP the Outcome that the test has set.
type fakeProxy struct{ outcome model.Outcome }

func (p *fakeProxy) Apply([]model.VIP, bool) []model.Outcome { return []model.Outcome{p.outcome} }

func (*fakeProxy) Refresh() error { return nil }

func (*fakeProxy) Observe([]model.VIP) [][]status.Port { return [][]status.Port{{{Proxied: true}}} }

func proxiedPort(addr netip.AddrPort) model.Port {
	return model.Port{Key: model.PortKey{Protocol: model.TCP, Address: addr}, Proxy: &model.Listener{Address: addr, HTTP: true}}
}

func TestAVIPWaitsForTheProxyAndAPortIsOpenOnlyWhileItListens(t *testing.T) {
	proxy, vip, addr := &fakeProxy{}, natVIP(10, 1), netip.MustParseAddrPort("192.0.2.10:443")
	r := newRig(t, Options{Proxy: proxy})
	vip.Ports = append(vip.Ports, proxiedPort(addr))
	for _, step := range []struct {
		name        string
		proxy       model.Outcome
		ready, open bool
	}{
		{"starting", model.Outcome{Pending: true}, false, false},
		{"listening", model.Outcome{Listening: map[netip.AddrPort]bool{addr: true}}, true, true},
		{"changing", model.Outcome{Pending: true, Listening: map[netip.AddrPort]bool{addr: true}}, true, true},
		{"down", model.Outcome{Impaired: true, Listening: map[netip.AddrPort]bool{addr: false}}, true, false},
	} {
		proxy.outcome = step.proxy
		o, open := r.apply(vip), r.sets[firewall.Member{Set: firewall.Open, Key: keyOf(vip.Ports[1])}]
		if o.Ready != step.ready || open != step.open || o.Pending != step.proxy.Pending || o.Impaired != step.proxy.Impaired {
			t.Errorf("%s: got %+v, and the port is open: %t", step.name, o, open)
		}
		if ports := r.Observe([]model.VIP{vip})[0]; !ports[0].Open || !ports[0].Present || !ports[0].Backends[0].Present || !ports[1].Proxied || ports[1].Open != step.open {
			t.Errorf("%s: observed %+v", step.name, ports)
		}
	}
}

func TestOnlyAnOutsideChangeToAProxiedPortCountsAsOne(t *testing.T) {
	proxy, vip := &fakeProxy{}, natVIP(10)
	r, addr := newRig(t, Options{Proxy: proxy}), vip.Ports[0].Key.Address
	vip.Ports[0] = proxiedPort(addr)
	r.apply(vip)
	for _, listens := range []bool{true, false, true} {
		proxy.outcome.Listening = map[netip.AddrPort]bool{addr: listens}
		if changes := r.apply(vip).SetChanges; changes != 0 {
			t.Errorf("following the proxy counted as %d changes", changes)
		}
	}
	delete(r.sets, firewall.Member{Set: firewall.Open, Key: keyOf(vip.Ports[0])})
	if err := r.Refresh(); err != nil || r.apply(vip).SetChanges != 1 {
		t.Errorf("a repair was not counted (%v)", err)
	}
}

func TestIPVSServesAPortUntilTheProxyListens(t *testing.T) {
	proxy, vip := &fakeProxy{}, natVIP(10, 1)
	r, addr := newRig(t, Options{Proxy: proxy}), vip.Ports[0].Key.Address
	r.apply(vip)
	vip.Ports[0] = proxiedPort(addr)
	for i, outcome := range []model.Outcome{{Pending: true}, {Listening: map[netip.AddrPort]bool{addr: true}}} {
		proxy.outcome = outcome
		if r.apply(vip); len(r.kernel.Dump()) != 1-i || !r.sets[firewall.Member{Set: firewall.Open, Key: keyOf(vip.Ports[0])}] {
			t.Errorf("with %+v: IPVS has %q, and the sets %v", outcome, r.kernel.Dump(), r.sets)
		}
	}
}
