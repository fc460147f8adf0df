package plan

import (
	"errors"
	"fmt"
	"net/netip"
	"strings"
	"testing"

	"github.com/lbctl/lbctl/internal/model"
)

var addr = netip.MustParseAddr

// world has Services that all have the same ports and endpoints.
type world struct {
	ports     []model.ServicePort
	endpoints []model.Endpoint
	paths     map[string]model.Verdict // by the node's address
	silent    []string                 // the addresses of dead nodes and failing backends
}

func (w world) snapshot(self string, entry model.Entry) model.Snapshot {
	s := model.Snapshot{
		Self: self, Nodes: twoNodes, Uplinks: []string{"eth0"}, Services: map[model.Name]model.ServiceState{},
		Health: model.Health{Dead: map[netip.Addr]bool{}, Failing: map[model.BackendCheck]error{}, Paths: map[model.Path]model.Verdict{}},
	}
	for _, name := range entry.AllServices() {
		s.Services[name] = model.ServiceState{Service: model.Service{Ports: w.ports}, Slices: []model.Slice{{Ports: w.ports, Endpoints: w.endpoints}}}
	}
	for _, text := range w.silent {
		s.Health.Dead[addr(text)] = true
		s.Health.Failing[model.BackendCheck{Backend: netip.AddrPortFrom(addr(text), 80), Check: entry.Check}] = errors.New("refused")
	}
	for node, verdict := range w.paths {
		for _, protocol := range []model.Protocol{model.TCP, model.UDP} {
			path := model.Path{Port: model.PortKey{Protocol: protocol, Address: netip.AddrPortFrom(entry.Address, 80)}, Node: addr(node)}
			s.Health.Paths[path] = verdict
			path.Tunnel = true
			s.Health.Paths[path] = verdict
		}
	}
	return s
}

var twoNodes = model.IndexNodes([]model.Node{
	{Name: "a", Addresses: []netip.Addr{addr("192.0.2.1")}},
	{Name: "b", Addresses: []netip.Addr{addr("192.0.2.2")}},
})

func (w world) plan(last model.Owners, services ...string) model.VIP {
	entry := model.Entry{Address: addr("192.0.2.10"), Check: model.Check{Type: "tcp"}}
	for _, name := range services {
		entry.Services = append(entry.Services, model.Name{Name: name})
	}
	return Forward(entry, w.snapshot("c", entry), last)
}

// pod parses "N NODE CONDITIONS", with r, s and t for ready, serving and terminating.
func pod(text string) model.Endpoint {
	f := strings.Fields(text)
	has := func(c string) bool { return strings.Contains(f[2], c) }
	return model.Endpoint{Address: addr("10.0.0." + f[0]), Node: f[1], Ready: has("r"), Serving: has("s"), Terminating: has("t")}
}

// listed gives each destination with its weight, and "d" if it is routed to directly.
func listed(s model.Balancer) (list []string) {
	for _, d := range s.Destinations {
		list = append(list, fmt.Sprintf("%s=%d%s", d.Address, d.Weight, map[bool]string{true: "d"}[d.Direct]))
	}
	return list
}

func TestWeights(t *testing.T) {
	for _, c := range []struct{ name, protocol, pods, silent, want string }{
		{"only the ready", "TCP", "1 a rs, 2 a st, 3 a -, 4 a rst", "", "1000"},
		{"terminating as a last resort", "TCP", "1 a st, 2 a t", "", "10"},
		{"or one that is published though not ready", "TCP", "1 a rt, 2 a t", "", "10"},
		{"the better of two copies", "TCP", "1 a st, 1 a rs, 2 a rs, 2 a st", "", "11"},
		{"a dead node", "UDP", "1 a rs, 2 b rs", "192.0.2.2", "10"},
		{"all look dead", "TCP", "1 a rs, 2 b rs, 3 a -", "192.0.2.1 10.0.0.2", "110"},
		{"live and terminating beats dead and ready", "TCP", "1 a st, 2 b rs", "192.0.2.2", "10"},
		{"a deleted Node", "TCP", "1 gone rs", "", "0"},
		{"a failing check", "TCP", "1 a rs, 2 a rs", "10.0.0.1", "01"},
		{"UDP is not judged by TCP", "UDP", "1 a rs, 2 a rs", "10.0.0.1", "11"},
	} {
		w := world{ports: []model.ServicePort{{Protocol: c.protocol, Number: 80}}, silent: strings.Fields(c.silent)}
		for text := range strings.SplitSeq(c.pods, ",") {
			w.endpoints = append(w.endpoints, pod(text))
		}
		vip, got := w.plan(nil, "web"), ""
		for _, d := range vip.Ports[0].Destinations {
			got += fmt.Sprint(d.Weight)
		}
		if got != c.want || (len(vip.Problems) == 0) != strings.Contains(c.want, "1") {
			t.Errorf("%s: got the weights %s, want %s; problems: %v", c.name, got, c.want, vip.Problems)
		}
	}
}

func TestPortClaimedTwiceStaysWithItsOwner(t *testing.T) {
	w := world{ports: []model.ServicePort{{Protocol: "TCP", Number: 80}}, endpoints: []model.Endpoint{pod("1 a rs")}}
	if vip := w.plan(nil, "first", "second"); len(vip.Ports) != 1 || vip.Ports[0].Owner.Name != "first" {
		t.Errorf("with no history, got %v", vip.Ports)
	}
	vip := w.plan(w.plan(nil, "second").Owners(), "first", "second")
	if vip.Ports[0].Owner.Name != "second" || !strings.Contains(fmt.Sprint(vip.Problems), "refused for Service first") {
		t.Errorf("got %v and %v", vip.Ports, vip.Problems)
	}
}

func TestListedNeighboursAreProbedLikeNodes(t *testing.T) {
	backends := []netip.AddrPort{netip.MustParseAddrPort("192.0.2.8:80"), netip.MustParseAddrPort("192.0.2.9:80")}
	entry := model.Entry{Address: addr("192.0.2.10"), Ports: []model.FixedPort{{Port: 80, Protocol: "TCP", Backends: backends}}}
	vip := Forward(entry, model.Snapshot{Self: "c", Listed: []netip.Addr{addr("192.0.2.8")}, Health: model.Health{Dead: map[netip.Addr]bool{addr("192.0.2.8"): true}}}, nil)
	if got := fmt.Sprint(vip.Probes, listed(vip.Ports[0].Balancer)); got != "[192.0.2.8] [192.0.2.8:80=0 192.0.2.9:80=1]" {
		t.Errorf("got %s", got)
	}
}

func TestAVIPIsNeverANodesAddress(t *testing.T) {
	vip := addr("192.0.2.10")
	nodes := twoNodes.Update([]model.Node{
		{Name: "a", Addresses: []netip.Addr{vip}}, {Name: "b", Addresses: []netip.Addr{vip, addr("192.0.2.22")}},
	}, func(a netip.Addr) bool { return a == vip })
	if got := fmt.Sprint(nodes.List()[0].Addresses, nodes.List()[1].Addresses); got != "[192.0.2.1] [192.0.2.22]" {
		t.Errorf("got %s", got)
	}
}

func TestLocalPolicy(t *testing.T) {
	for pods, want := range map[string]string{
		"1 a rs, 2 b rs": "0 true [10.0.0.1:80=1 10.0.0.2:80=0]",
		"1 a st, 2 b rs": "1 true [10.0.0.1:80=1 10.0.0.2:80=0]",
		"1 a -, 2 b rs":  "2 false [10.0.0.1:80=0 10.0.0.2:80=1]",
	} {
		w := world{ports: []model.ServicePort{{Protocol: "TCP", Number: 80}}}
		for text := range strings.SplitSeq(pods, ",") {
			w.endpoints = append(w.endpoints, pod(text))
		}
		entry := model.Entry{Address: addr("192.0.2.10"), Services: []model.Name{{Name: "web"}}, VRID: 100}
		vip := Forward(entry, w.snapshot("a", entry), nil)
		if got := fmt.Sprint(vip.LocalEndpoints, vip.Ports[0].Direct, listed(vip.Ports[0].Balancer)); got != want {
			t.Errorf("%s: got %s, want %s", pods, got, want)
		}
	}
}

func TestSourceRanges(t *testing.T) {
	for ranges, want := range map[string]string{"": "false []", "10.0.0.0/8 ::/0": "true [10.0.0.0/8]", "fd00::/8": "true []", "10.0.0.0/8 0.0.0.0/0": "false []"} {
		entry := model.Entry{Address: addr("192.0.2.10"), Ports: []model.FixedPort{{Port: 80}}}
		for text := range strings.FieldsSeq(ranges) {
			entry.SourceRanges = append(entry.SourceRanges, netip.MustParsePrefix(text))
		}
		if p := Forward(entry, model.Snapshot{}, nil).Ports[0]; fmt.Sprint(p.Restricted, p.Sources) != want {
			t.Errorf("%q: got %v", ranges, p)
		}
	}
}

func TestAdmit(t *testing.T) {
	links := []model.Link{{Name: "eth0", Addresses: []netip.Prefix{netip.MustParsePrefix("192.0.2.7/24")}}, {Name: "p2p", Addresses: []netip.Prefix{netip.MustParsePrefix("198.51.100.0/31")}}}
	for text, want := range map[string]string{
		"192.0.2.2": "node b", "192.0.2.7": "on eth0", "192.0.2.8": "neighbours", "192.0.2.0": "broadcast", "192.0.2.255": "broadcast",
		"192.0.2.254": "<nil>", "198.51.100.1": "<nil>", "203.0.113.255": "<nil>",
	} {
		if got := fmt.Sprint(Admit(addr(text), twoNodes, []netip.Addr{addr("192.0.2.8")}, links)); !strings.Contains(got, want) {
			t.Errorf("%s: got %q, want %q", text, got, want)
		}
	}
}
