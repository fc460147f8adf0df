package bgp

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"

	"github.com/lbctl/lbctl/internal/model"
)

var address = netip.MustParseAddr("203.0.113.17")

func up(extra int) model.Routing {
	return model.Routing{IPv4: []uint32{model.PeerID("tor")}, Demotion: extra}
}

func TestJudge(t *testing.T) {
	for name, c := range map[string]struct {
		vip      model.Candidate
		demotion int
		other    *other
		want     string
	}{
		"fit":                             {other: &other{routing: up(0)}},
		"drained":                         {demotion: model.Drained, other: &other{routing: up(0)}, want: "demoted"},
		"drained, like the other":         {demotion: model.Drained, other: &other{model.Drained, up(0)}},
		"drained, and alone":              {demotion: model.Drained},
		"drained, beside an impaired one": {demotion: model.Drained, other: &other{routing: up(model.Lacking)}},
		"drained, with the only pods":     {vip: model.Candidate{Nodes: []string{"self"}}, demotion: model.Drained, other: &other{routing: up(0)}},
		"drained, with the only session of the family": {demotion: model.Drained, other: &other{routing: model.Routing{IPv6: []uint32{1}}}},
		"drained, with the only peer for it":           {vip: model.Candidate{Advertisements: []string{"edge"}}, demotion: model.Drained, other: &other{routing: up(0)}},
		"impaired":                                     {vip: model.Candidate{Impaired: true}, other: &other{model.Drained, up(0)}, want: "HAProxy"},
		"impaired, like the other":                     {vip: model.Candidate{Impaired: true}, other: &other{routing: up(model.Lacking)}},
		"with terminating pods":                        {vip: model.Candidate{LocalEndpoints: model.LocalTerminating}, want: "no ready pod"},
		"outside the pool":                             {vip: model.Candidate{Placement: model.Barred}, want: "pool's nodes"},
	} {
		s := standing{c.demotion, map[bool]string{true: "demoted"}[c.demotion > 0], map[string]other{}}
		in := model.Announcement{Advertisements: []model.Advertisement{{Name: "edge", Peers: []string{"edge"}}}}
		if c.vip.Address, c.vip.Forwarding = address, model.Forwards; c.other != nil {
			s.others["other"] = *c.other
		}
		if got := judge(c.vip, in, s, extraDemotion([]model.Candidate{c.vip})).withheld; !strings.Contains(got, c.want) || (got == "") != (c.want == "") {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

func TestTwoNodesNeverLeaveAVIPToEachOther(t *testing.T) {
	type node struct {
		other
		vip model.Candidate
	}
	var nodes []node
	for _, demotion := range []int{0, model.CutOff, model.Drained, model.Stopping} {
		for _, vip := range []model.Candidate{{}, {Avoided: true}, {Impaired: true}} {
			vip.Address, vip.Forwarding = address, model.Forwards
			nodes = append(nodes, node{other{demotion, up(extraDemotion([]model.Candidate{vip}))}, vip}, node{other{demotion, up(model.Lacking)}, vip})
		}
	}
	yields := func(a, b node) bool {
		return judge(a.vip, model.Announcement{}, standing{a.demotion, "demoted", map[string]other{"b": b.other}}, a.routing.Demotion).withheld != ""
	}
	for _, a := range nodes {
		for _, b := range nodes {
			if yields(a, b) && yields(b, a) {
				t.Errorf("%+v and %+v both withdraw", a, b)
			}
		}
	}
}

func TestRoutes(t *testing.T) {
	tag := func(n uint32) []model.Community { return []model.Community{{Parts: [3]uint32{1, n}}} }
	all := []model.Advertisement{
		{Name: "a", Communities: tag(1), Prepend: 2, LocalPreference: new(uint32(7))}, {Name: "b", Communities: tag(2), Weighted: true},
		{Name: "wide", AggregationLength: 24}, {Name: "theirs", Peers: []string{"other"}},
	}
	for names, want := range map[string]string{
		"":            "203.0.113.17/32 [] 0 0;203.0.113.18/32 [] 0 0;",
		"a b":         "203.0.113.17/32 [1:1 1:2] 2 3;203.0.113.18/32 [1:1 1:2] 2 0;",
		"wide":        "203.0.113.0/24 [] 0 0;",
		"theirs gone": "",
	} {
		vips := []model.Candidate{{Address: address, Pods: 3}, {Address: address.Next()}, {Address: netip.MustParseAddr("2001:db8::1")}}
		for i := range vips {
			vips[i].Advertisements = strings.Fields(names)
		}
		got := ""
		for _, r := range routes(model.Session{Name: "tor", ASN: 2, LocalASN: 1}, true, vips, all) {
			got += fmt.Sprint(r.Prefix, " ", r.Communities, r.Prepend, r.Weight, ";")
		}
		if got != want {
			t.Errorf("%q: got %s, want %s", names, got, want)
		}
	}
}
