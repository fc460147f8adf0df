package config

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"

	"github.com/lbctl/lbctl/internal/model"
)

func withPeers(peers string) Result {
	return ParseFile([]byte("bgp: {asn: 1, peers: [" + peers + "]}"))
}

func TestBGPErrors(t *testing.T) {
	const peer = "bgp: {asn: 1, peers: {address: 192.0.2.254, asn: 2, "
	for text, want := range map[string]string{
		"bgp: {peers: {address: 192.0.2.254, asn: 2}}": "needs the nodes' own ASN",
		"bgp: {asn: 1.10}":                                                                "with no dot",
		"bgp: {asn: {label: a, annotation: b}}":                                           "write {label: KEY}",
		"bgp: {asn: 1, peers: {asn: 2}}":                                                  "has no address",
		"bgp: {asn: 1, peers: {address: 'fe80::1', asn: 2}}":                              "add the interface",
		peer + "peerASN: 2}}":                                                             `did you mean "asn"`,
		peer + "password: hush}}":                                                         "passwordFile",
		peer + "passwordFile: hush}}":                                                     "not an absolute path",
		peer + "holdTime: 9}}":                                                            "with their unit",
		peer + "holdTime: 9s, keepaliveTime: 5s}}":                                        "over half",
		peer + "bfd: true, gracefulRestart: true}}":                                       "choose one",
		peer + "sourceAddress: '2001:db8::1'}}":                                           "different families",
		peer + "vrf: 'a\"; include \"x'}}":                                                "not an interface name",
		peer + "name: \"a\\nb\"}}":                                                        "not a name",
		"bgp: {advertisements: {name: a, communities: '70000:1'}}":                        "not a community",
		"bgp: {advertisements: {name: a, peers: tor}}":                                    `there is no peer "tor"`,
		"vips: {address: 192.0.2.1, announce: bgp, advertisements: a}":                    `there is no advertisement "a"`,
		"vips: {address: 192.0.2.1, advertisements: a}\nbgp: {advertisements: {name: a}}": "add announce: bgp",
		peer + "}}\nvips: {address: 192.0.2.254}":                                         "address of a BGP peer",
		"pools: {name: a, addresses: 192.0.2.0/28, announce: bgp, serviceAdvertisements: a}\nbgp: {advertisements: {name: a, aggregationLength: 27}}": "larger than the pool",
		"pools: {name: a, dhcp: true, announce: bgp}": "use announce: both",
	} {
		if r := ParseFile([]byte(text)); len(r.Errors) != 1 || !strings.Contains(r.Errors[0].Message, want) || strings.Contains(r.Errors[0].Message, "hush") || r.Vague() {
			t.Errorf("%s: got %v, want %q", text, r.Errors, want)
		}
	}
}

func TestABadPeerKeepsItsLastGoodValue(t *testing.T) {
	last := withPeers("{address: 192.0.2.1, asn: 2}, {address: 192.0.2.2, asn: 2}").Config
	for peers, want := range map[string]string{
		"{address: 192.0.2.1, asn: 3}":                               "192.0.2.1:3",
		"{address: 192.0.2.1, asn: 3}, {address: 192.0.2.2, asn: x}": "192.0.2.1:3 192.0.2.2:2",
		"{address: 192.0.2.1, asn: 3}, {address: 192.0.2.l, asn: 2}": "192.0.2.1:3 192.0.2.2:2",
		"{": "192.0.2.1:2 192.0.2.2:2",
	} {
		next, _ := withPeers(peers).Over(last)
		var got []string
		for _, p := range next.BGP.Peers {
			got = append(got, p.Name+":"+p.ASN.Text)
		}
		if strings.Join(got, " ") != want {
			t.Errorf("%s: got %v, want %s", peers, got, want)
		}
	}
}

func TestSessions(t *testing.T) {
	node := model.Node{
		Name: "a", Addresses: []netip.Addr{netip.MustParseAddr("192.0.2.1")},
		Labels: map[string]string{"asn": "4200000000", "bad": "x"}, Annotations: map[string]string{"router": "2001:db8::fe"},
	}
	last := []model.Session{{Name: "old", Address: netip.MustParseAddr("192.0.2.9"), ASN: 9, LocalASN: 9}}
	for peers, want := range map[string]string{
		"{address: {annotation: router}, asn: internal, localASN: {label: asn}}":              "2001:db8::fe 4200000000 4200000000 ",
		"{address: 192.0.2.2, asn: external}, {address: 192.0.2.3, asn: 2, nodes: b}":         "192.0.2.2 0 1 ",
		"{name: new, address: {label: none}, asn: 2}":                                         "this node lacks the label none",
		"{name: old, address: 192.0.2.2, asn: {label: bad}}":                                  `192.0.2.9 9 9 the label bad of this node: "x" is not`,
		"{address: 192.0.2.1, asn: 2}":                                                        "its address is this node's own",
		"{address: '2001:db8::fe', asn: 2}, {name: b, address: {annotation: router}, asn: 3}": "2001:db8::fe 2 1 on this node it is the same router",
	} {
		sessions, faults := Sessions(withPeers(peers).BGP.Peers, node, last)
		got := ""
		for _, s := range sessions {
			got += fmt.Sprint(s.Address, " ", s.ASN, s.LocalASN, " ")
		}
		for _, err := range faults {
			got += err.Error()
		}
		if !strings.HasPrefix(got, want) || len(faults) == 0 && got != want {
			t.Errorf("%s: got %q, want %q", peers, got, want)
		}
	}
}
