package vrrp

import (
	"net/netip"
	"testing"
	"time"

	"github.com/lbctl/lbctl/internal/model"
	"github.com/lbctl/lbctl/internal/model/problem"
	"github.com/lbctl/lbctl/internal/peer"
	"github.com/lbctl/lbctl/internal/plan"
	"github.com/lbctl/lbctl/pkg/keepalived"
)

func TestPenaltyLingersOnlyAfterSilence(t *testing.T) {
	const ms = time.Millisecond
	start := time.Now()
	master := model.Heartbeat{Links: []model.LinkReport{{Groups: map[uint8]model.VRRPState{1: model.Master}}}}
	type step struct {
		at, heardAt time.Duration
		want        uint8
	}
	for name, steps := range map[string][]step{
		"a prompt answer": {{0, -ms, 0}, {100 * ms, 5 * ms, 0}},
		"a late answer":   {{0, -ms, 0}, {100 * ms, -ms, plan.Penalty}, {400 * ms, 150 * ms, plan.Penalty}, {500 * ms, 150 * ms, 0}},
		"a partition":     {{0, -ms, 0}, {2000 * ms, -ms, plan.Penalty}, {4900 * ms, 4800 * ms, plan.Penalty}, {5000 * ms, 4800 * ms, 0}},
	} {
		s := stance{joined: true}
		for _, c := range steps {
			peer := model.PeerState{Met: true, Heard: c.at-c.heardAt < peer.HeardFor, HeardAt: start.Add(c.heardAt)}
			if got := s.penalty(start.Add(c.at), master, []model.PeerState{peer}, 100*ms); got != c.want {
				t.Errorf("%s: the penalty at %v is %d, want %d", name, c.at, got, c.want)
			}
		}
	}
}

func TestANodeGetsLongerForAVIPThatIsOnItsWay(t *testing.T) {
	held, other := netip.MustParseAddr("192.0.2.10"), netip.MustParseAddr("192.0.2.11")
	inUse := func(addr netip.Addr) []problem.Problem {
		return []problem.Problem{problem.New(problem.AddressInUse, addr, "another machine answers")}
	}
	for name, c := range map[string]struct {
		cleared  []netip.Addr
		forwards map[netip.Addr]bool
		problems []problem.Problem
		want     time.Duration
	}{
		"in place":                           {[]netip.Addr{held, other}, map[netip.Addr]bool{held: true, other: true}, inUse(held), 0},
		"being probed":                       {[]netip.Addr{held}, map[netip.Addr]bool{held: true}, nil, slowAfter},
		"being probed beside a troubled one": {[]netip.Addr{held}, map[netip.Addr]bool{held: true}, inUse(held), slowAfter},
		"being applied":                      {[]netip.Addr{held, other}, map[netip.Addr]bool{held: true}, nil, slowAfter},
		"that failed to apply":               {[]netip.Addr{held, other}, map[netip.Addr]bool{held: true, other: false}, nil, lackingAfter},
		"in use":                             {[]netip.Addr{held}, map[netip.Addr]bool{held: true}, inUse(other), lackingAfter},
	} {
		var a applied
		a.standFor([]keepalived.Instance{{ID: keepalived.ID{Interface: "eth0"}, Addresses: c.cleared}}, &model.Announcement{VIPs: make([]model.Candidate, 2), Forwards: c.forwards}, true, c.problems)
		if a.mayLag != c.want {
			t.Errorf("with a VIP %s the node may lag for %v, want %v", name, a.mayLag, c.want)
		}
	}
}
