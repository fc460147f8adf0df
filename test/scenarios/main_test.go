//go:build lab

// Package scenarios shows lbctl at work with real packets. Run it with
// "make scenarios"; docs/development.md says how to add one.
package scenarios

import (
	"net"
	"slices"
	"strings"
	"testing"

	"github.com/lbctl/lbctl/test/lab"
)

const (
	vip, web   = "192.0.2.10", "192.0.2.10:80"
	vip6, web6 = "2001:db8::10", "[2001:db8::10]:80"
	// sameGroup hashes to the same group as vip.
	sameGroup = "192.0.2.13"
)

// oneInEachGroup are VIPs that hash to the four default groups.
var oneInEachGroup = []string{"192.0.2.10", "192.0.2.11", "192.0.2.15", "192.0.2.19"}

func TestMain(m *testing.M) {
	lab.AllowForEmulation()
	lab.Main(m.Run)
}

// forwarding returns a lab whose nodes forward by IPVS, which may take a guest.
func forwarding(t *testing.T, o lab.Options) *lab.Lab {
	t.Helper()
	if testing.Short() {
		t.Skip("it needs IPVS; \"make test\" or \"make test-long\" runs it")
	}
	t.Parallel()
	return lab.New(t, o)
}

// native returns a lab on this machine's kernel, whose nodes only elect.
func native(t *testing.T, o lab.Options) *lab.Lab {
	t.Helper()
	t.Parallel()
	o.NoIPVS = true
	return lab.New(t, o)
}

// A kind is native or forwarding.
type kind func(*testing.T, lab.Options) *lab.Lab

// inBothKinds is for a scenario about elections in which forwarding has a part too.
func inBothKinds(t *testing.T, o lab.Options, scenario func(*lab.Lab)) {
	t.Helper()
	t.Parallel()
	t.Run("native", func(t *testing.T) { scenario(native(t, o)) })
	t.Run("forwarding", func(t *testing.T) { scenario(forwarding(t, o)) })
}

// serving returns three nodes that serve default/web on vip.
func serving(t *testing.T) (*lab.Lab, *lab.Service) {
	t.Helper()
	l := forwarding(t, lab.Options{})
	return l, l.Serve(vip)
}

// A mode is a way that nodes can be set up.
type mode struct {
	name     string
	ipv6Only bool
	vip      string
	other    string // a format for further VIPs
	flags    []string
}

var (
	multicast   = mode{"multicast", false, vip, "192.0.2.%d", nil}
	unicast     = mode{"unicast", false, vip, "192.0.2.%d", []string{"--unicast"}}
	ipv6        = mode{"IPv6", true, vip6, "2001:db8::%d", nil}
	ipv6Unicast = mode{"IPv6 unicast", true, vip6, "2001:db8::%d", []string{"--unicast"}}
	// opposites differ in every way, which is enough for forwarding.
	opposites = []mode{multicast, ipv6Unicast}
)

func (m mode) port(number string) string { return net.JoinHostPort(m.vip, number) }

// of returns the one of two addresses that is of the mode's family.
func (m mode) of(ipv4, ipv6 string) string {
	if m.ipv6Only {
		return "[" + ipv6 + "]"
	}
	return ipv4
}

// inModes runs a scenario in each mode, on that many nodes with no agents yet.
func inModes(t *testing.T, newLab kind, modes []mode, nodes int, scenario func(lab.T, *lab.Lab, mode)) {
	t.Helper()
	t.Parallel()
	for _, m := range modes {
		t.Run(m.name, func(t *testing.T) { scenario(t, newLab(t, lab.Options{Nodes: nodes, IPv6Only: m.ipv6Only}), m) })
	}
}

// alone is serving with one node.
func alone(t *testing.T) (*lab.Lab, *lab.Node) {
	t.Helper()
	l := forwarding(t, lab.Options{Nodes: 1})
	l.Serve(vip)
	return l, l.Nodes[0]
}

// full is the ConfigMap data for these entries of the full form's vips.
func full(entries ...string) lab.Data {
	return lab.Data{"lbctl.yaml": vips(entries...)}
}

func vips(entries ...string) string {
	return "vips: [\n  {" + strings.Join(entries, "},\n  {") + "}]\n"
}

// allToWeb is the ConfigMap data that sends each address to default/web.
func allToWeb(addresses ...string) lab.Data {
	data := lab.Data{}
	for _, addr := range addresses {
		data[addr] = "default/web"
	}
	return data
}

func podsOff(l *lab.Lab, n *lab.Node) []*lab.Pod {
	return slices.DeleteFunc(slices.Clone(l.Pods), func(p *lab.Pod) bool { return p.Node == n })
}

func podsOn(l *lab.Lab, n *lab.Node) []*lab.Pod {
	return slices.DeleteFunc(slices.Clone(l.Pods), func(p *lab.Pod) bool { return p.Node != n })
}

func equal[T comparable](t lab.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s:\n got: %v\nwant: %v", what, got, want)
	}
}

func contains(t lab.T, text, want string) {
	t.Helper()
	if !strings.Contains(text, want) {
		t.Fatalf("%q is missing from:\n%s", want, text)
	}
}

// stayed fails if the watch saw a VIP move.
func stayed(t lab.T, history map[string][]*lab.Node) {
	t.Helper()
	for addr, holders := range history {
		if len(holders) > 1 {
			t.Fatalf("%s moved: %v", addr, holders)
		}
	}
}

// repeatNoSYN makes a host's connection fail if its first SYN is lost.
func repeatNoSYN(h *lab.Host) {
	h.Sh(`for tool in iptables ip6tables; do
			$tool -A OUTPUT -p tcp --syn -m connmark --mark 1 -j DROP
			$tool -A OUTPUT -p tcp --syn -j CONNMARK --set-mark 1
		done`)
}
