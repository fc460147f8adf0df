package policy

import (
	"errors"
	"net/netip"
	"strings"
	"testing"

	"github.com/lbctl/lbctl/internal/model"
)

var (
	vip, anchor      = addr("192.0.2.10"), addr("127.1.2.3")
	master, stranger = addr("192.0.2.2"), addr("192.0.2.3")
	group            = GroupID{Interface: "eth0", VRID: 50}
)

func TestAPredecessorCountsAsTheMasterAndItsSilenceAsNothingYet(t *testing.T) {
	key, old := claim{vip, group, anchor, false}, []Speaker{{Source: stranger}}
	held := map[netip.Addr]Answer{vip: {MACs: []string{"old"}}, stranger: {MACs: []string{"old"}}}
	if !(verdict{}).after(Probe{Answers: held, speakers: old}, key, old, true).granted {
		t.Error("a VIP that the predecessor holds was not granted")
	}
	v := verdict{}.after(Probe{Answers: held}, key, nil, true) // its adverts do not reach us
	for quiet := 1; quiet <= oldTakeoverProbes; quiet++ {
		if v = v.after(Probe{}, key, nil, true); v.granted != (quiet == oldTakeoverProbes) {
			t.Errorf("after %d quiet probes: %+v", quiet, v)
		}
	}
}

func TestVerdicts(t *testing.T) {
	speakers := []Speaker{{Group: group, Source: master, Advertises: anchor, Multicast: true}, {Group: group, Source: stranger, Advertises: vip, Multicast: true}}
	for answering, want := range map[string]struct {
		granted bool
		names   string
	}{
		"": {true, ""}, "master": {true, ""}, "other": {false, "other"}, "stranger": {false, "stranger"}, "other master": {true, "other"},
	} {
		p := Probe{speakers: speakers, Answers: map[netip.Addr]Answer{vip: {MACs: strings.Fields(answering)}, master: {MACs: []string{"master"}}, stranger: {MACs: []string{"stranger"}}}}
		v := verdict{}.after(p, claim{vip, group, anchor, false}, nil, false)
		if v.granted != want.granted || (v.problem.Message == "") != (want.names == "") || !strings.Contains(v.problem.Message, want.names) {
			t.Errorf("answers from %q: got %+v", answering, v)
		}
		if v := (verdict{}).after(p, claim{vip, group, anchor, true}, nil, false); v.granted != (answering == "") {
			t.Errorf("answers from %q, with a master that a unicast node cannot hear: got %+v", answering, v)
		}
	}
	if (verdict{}).after(Probe{Answers: map[netip.Addr]Answer{vip: {Err: errors.New("no")}}}, claim{vip, group, anchor, false}, nil, false).granted {
		t.Error("a failed probe granted the claim")
	}
}

func TestAVIPIsProbedOnceAndOnlyOnALiveLink(t *testing.T) {
	n := newNode(vip)
	n.in.Probe = true
	for i, step := range []struct {
		up              bool
		granted, probes int
	}{{false, 0, 0}, {true, 0, 1}, {true, 1, 0}, {false, 1, 0}, {true, 1, 0}} {
		n.in.Links = []model.Link{{Name: "eth0", Up: step.up, Addresses: eth0.Addresses}}
		if act := n.step(); len(act.Config.Groups) != step.granted || len(act.Probes) != step.probes {
			t.Errorf("step %d: %d groups and %d probes", i, len(act.Config.Groups), len(act.Probes))
		}
	}
}

func TestSilenceOnALinkThatWentDownGrantsNothing(t *testing.T) {
	n := newNode(vip)
	n.in.Probe, n.in.Links = true, []model.Link{{Name: "eth0", Up: true, Addresses: eth0.Addresses}}
	n.step()
	n.in.Probed[0].LinkDown = true
	if act := n.step(); len(act.Config.Cleared) > 0 || len(act.Probes) != 1 {
		t.Errorf("cleared %v, and started %d probes", act.Config.Cleared, len(act.Probes))
	}
}
