package vrrp

import (
	"errors"
	"net/netip"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/lbctl/lbctl/internal/linux/lan"
	"github.com/lbctl/lbctl/internal/model"
	"github.com/lbctl/lbctl/pkg/keepalived"
)

var (
	vip, anchor      = netip.MustParseAddr("192.0.2.10"), netip.MustParseAddr("127.1.2.3")
	master, stranger = netip.MustParseAddr("192.0.2.2"), netip.MustParseAddr("192.0.2.3")
	group            = keepalived.ID{Interface: "eth0", VRID: 50}
)

func none(lan.Speaker) bool { return false }

func TestAPredecessorCountsAsTheMasterAndItsSilenceAsNothingYet(t *testing.T) {
	c, key := &claims{quietProbes: 2}, claim{vip, group, anchor, false}
	held := lan.Answers{vip: {MACs: []string{"old"}}, stranger: {MACs: []string{"old"}}}
	if !c.judge(key, verdict{}, []lan.Speaker{{Source: stranger}}, func(lan.Speaker) bool { return true }, held).granted {
		t.Error("a VIP that the predecessor holds was not granted")
	}
	v := c.judge(key, verdict{}, nil, none, held) // its adverts do not reach us
	for _, want := range []bool{false, true} {
		if v = c.judge(key, v, nil, none, nil); v.granted != want {
			t.Errorf("got %+v", v)
		}
	}
}

func TestJudge(t *testing.T) {
	speakers := []lan.Speaker{{VRID: 50, Source: master, Advertises: anchor, Multicast: true}, {VRID: 50, Source: stranger, Advertises: vip, Multicast: true}}
	for answering, want := range map[string]struct {
		granted bool
		names   string
	}{
		"": {true, ""}, "master": {true, ""}, "other": {false, "other"}, "stranger": {false, "stranger"}, "other master": {true, "other"},
	} {
		answers := lan.Answers{vip: {MACs: strings.Fields(answering)}, master: {MACs: []string{"master"}}, stranger: {MACs: []string{"stranger"}}}
		v := new(claims).judge(claim{vip, group, anchor, false}, verdict{}, speakers, none, answers)
		if v.granted != want.granted || (v.problem.Message == "") != (want.names == "") || !strings.Contains(v.problem.Message, want.names) {
			t.Errorf("answers from %q: got %+v", answering, v)
		}
		if v := new(claims).judge(claim{vip, group, anchor, true}, verdict{}, speakers, none, answers); v.granted != (answering == "") {
			t.Errorf("answers from %q, with a master that a unicast node cannot hear: got %+v", answering, v)
		}
	}
	if v := new(claims).judge(claim{vip, group, anchor, false}, verdict{}, nil, none, lan.Answers{vip: {Err: errors.New("no")}}); v.granted {
		t.Error("a failed probe granted the claim")
	}
}

func TestAVIPIsProbedOnceAndOnlyOnALiveLink(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		probes := 0
		c := newClaims(func(string, []netip.Addr) lan.Answers {
			probes++
			return nil
		}, func() []lan.Speaker { return nil }, func() {})
		for i, step := range []struct {
			up              bool
			granted, probes int
		}{{false, 0, 0}, {true, 0, 1}, {true, 1, 1}, {false, 1, 1}, {true, 1, 1}} {
			granted, _, _ := c.filter([]keepalived.Instance{{ID: group, Anchor: anchor, Addresses: []netip.Addr{vip}}}, []model.Link{{Name: "eth0", Up: step.up}}, none)
			if synctest.Wait(); len(granted) != step.granted || probes != step.probes {
				t.Errorf("step %d: %d granted after %d probes", i, len(granted), probes)
			}
		}
	})
}
