package policy

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"

	"github.com/lbctl/lbctl/internal/model"
)

var addr = netip.MustParseAddr

// These values are a promise to agents of other versions. Never update them.
func TestHashesAreStable(t *testing.T) {
	s := Settings{Identity: "cluster/", FirstVRID: 50, Groups: 4}
	var vrids []int
	for _, vip := range []string{"192.0.2.10", "192.0.2.11", "192.0.2.15", "192.0.2.19", "2001:db8::10"} {
		vrids = append(vrids, int(s.VRID(addr(vip))))
	}
	got := fmt.Sprint(vrids, Priority("node1", 50), Priority("node2", 51), s.Anchor(50, true), s.Anchor(50, false), s)
	if want := "[53 52 50 51 53] 170 252 127.161.223.143 fe80::a0df:5d6c:45f:4832 id=8abb0d00 vrid=50 groups=4 unicast=false"; got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
}

func link(name string, prefixes ...string) model.Link {
	l := model.Link{Name: name}
	for _, p := range prefixes {
		l.Addresses = append(l.Addresses, netip.MustParsePrefix(p))
	}
	return l
}

var (
	eth0 = link("eth0", "192.0.2.1/24", "2001:db8::1/64")
	eth1 = link("eth1", "198.51.100.1/24")
	peer = Peer{
		Peer:    model.Peer{Addresses: []netip.Addr{addr("192.0.2.2")}},
		Subnets: [][]netip.Prefix{link("", "192.0.2.77/24", "192.0.2.2/24").Addresses, link("", "198.51.100.2/24").Addresses},
	}
)

func inputs(vip string, links ...model.Link) LayoutInputs {
	address, iface, _ := strings.Cut(vip, "%")
	return LayoutInputs{
		Settings: Settings{FirstVRID: 50, Groups: 1}, NodeAddresses: []netip.Addr{addr("192.0.2.1")},
		Links: links, VIPs: []model.Candidate{{Address: addr(address), Interface: iface}},
	}
}

func expect(t *testing.T, in LayoutInputs, last Layout, want string) Layout {
	t.Helper()
	e := Lay(in, last)
	got := fmt.Sprint(e.Problems)
	for _, i := range e.Groups {
		got = fmt.Sprintf("%s-%d ipv4=%t from %s to %s", i.ID.Interface, i.ID.VRID, i.Anchor.Is4(), i.Source, i.Peers)
	}
	if !strings.Contains(got, want) {
		t.Errorf("%v on %v: got %q, want %q", in.VIPs, in.Links, got, want)
	}
	return e
}

func TestChoiceOfLink(t *testing.T) {
	for vip, want := range map[string]string{
		"198.51.100.10": "eth1-50", "2001:db8::10": "eth0-50 ipv4=true", "203.0.113.10": "eth0-50",
		"192.0.2.10%eth1": "eth1-50", "192.0.2.10%eth7": "no interface eth7", "2001:db8:6::10": "eth6-50 ipv4=false",
	} {
		expect(t, inputs(vip, eth1, eth0, link("eth6", "2001:db8:6::1/64", "192.0.2.99/32")), Layout{}, want)
	}
}

func TestALinksLossMovesNothingElsewhere(t *testing.T) {
	last := expect(t, inputs("198.51.100.10", eth0, eth1), Layout{}, "eth1-50 ipv4=true")
	last = expect(t, inputs("198.51.100.10", eth0, link("eth1")), last, "eth1-50 ipv4=true")
	expect(t, inputs("198.51.100.10", eth0), last, "no interface eth1")

	restarted := inputs("198.51.100.10", eth0)
	restarted.Peers = []Peer{peer}
	expect(t, restarted, Layout{}, "peers have a link on its subnet")
}

func TestUnicastPeers(t *testing.T) {
	unheard := Peer{Peer: model.Peer{Addresses: []netip.Addr{addr("203.0.113.3")}}}
	for vip, want := range map[string]string{
		"192.0.2.10":    "from 192.0.2.1 to [192.0.2.2 203.0.113.3]",
		"198.51.100.10": "from 198.51.100.1 to [198.51.100.2]",
	} {
		in := inputs(vip, eth0, eth1)
		in.Settings.Unicast, in.Peers = true, []Peer{unheard, peer}
		expect(t, in, Layout{}, want)
	}
}

func BenchmarkLay(b *testing.B) {
	for _, n := range []int{100, 1000} {
		in := inputs("10.0.0.0", link("eth0", "192.0.2.1/24"))
		for a := addr("10.0.0.1"); len(in.VIPs) < n; a = a.Next() {
			in.VIPs, in.Links[0].Addresses = append(in.VIPs, model.Candidate{Address: a}), append(in.Links[0].Addresses, netip.PrefixFrom(a, 32))
		}
		b.Run(fmt.Sprint(n, " VIPs"), func(b *testing.B) {
			for b.Loop() {
				Lay(in, Layout{})
			}
		})
	}
}

func TestANamedLinkIsFollowed(t *testing.T) {
	lan := model.Link{Name: "lan", Index: 7, Addresses: eth1.Addresses}
	first := Lay(inputs("198.51.100.10%lan", lan), Layout{})
	for want, links := range map[string][]model.Link{
		"lan 9":  {{Name: "lan", Index: 9}, {Name: "old", Index: 7}},
		"dmz 7":  {{Name: "dmz", Index: 7}},
		"br0 12": {{Name: "lan", Index: 7, Master: 11}, {Name: "bond0", Index: 11, Master: 12}, {Name: "br0", Index: 12}},
		"lan 7":  {{Name: "lan", Index: 7, Master: 11, Addresses: eth1.Addresses}, {Name: "vrf", Index: 11}},
	} {
		in := inputs("198.51.100.10%lan", links...)
		if got := Lay(in, Lay(in, first)).Groups; len(got) != 1 || fmt.Sprint(got[0].ID.Interface, " ", got[0].LinkIndex) != want {
			t.Errorf("got %+v, want %s", got, want)
		}
	}
}
