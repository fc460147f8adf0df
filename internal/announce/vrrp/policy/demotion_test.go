package policy

import (
	"net/netip"
	"testing"
	"time"

	"github.com/lbctl/lbctl/internal/model"
	"github.com/lbctl/lbctl/internal/model/problem"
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
		"a late answer":   {{0, -ms, 0}, {100 * ms, -ms, Penalty}, {400 * ms, 150 * ms, Penalty}, {500 * ms, 150 * ms, 0}},
		"a partition":     {{0, -ms, 0}, {2000 * ms, -ms, Penalty}, {4900 * ms, 4800 * ms, Penalty}, {5000 * ms, 4800 * ms, 0}},
	} {
		var s penalty
		for _, c := range steps {
			peer := model.PeerState{Met: true, Heard: c.at-c.heardAt < model.HeardFor, HeardAt: start.Add(c.heardAt)}
			in := &Inputs{Options: Options{Settings: Settings{Interval: 100 * ms}}, watched: []model.PeerState{peer}}
			var got uint8
			if s, got = s.step(master, in, true, start.Add(c.at)); got != c.want {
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
		other    model.Forwarding
		problems []problem.Problem
		want     time.Duration
	}{
		"in place":                           {[]netip.Addr{held, other}, model.Forwards, inUse(held), 0},
		"being probed":                       {[]netip.Addr{held}, model.Untried, nil, slowAfter},
		"being probed beside a troubled one": {[]netip.Addr{held}, model.Untried, inUse(held), slowAfter},
		"being applied":                      {[]netip.Addr{held, other}, model.Untried, nil, slowAfter},
		"that failed to apply":               {[]netip.Addr{held, other}, model.Failed, nil, lackingAfter},
		"in use":                             {[]netip.Addr{held}, model.Untried, inUse(other), lackingAfter},
	} {
		a := Config{Problems: c.problems}
		vips := []model.Candidate{{Address: held, Forwarding: model.Forwards}, {Address: other, Forwarding: c.other}}
		a.fill([]Group{{ID: group, Addresses: c.cleared}}, true, model.Announcement{VIPs: vips})
		if a.mayLag != c.want {
			t.Errorf("with a VIP %s the node may lag for %v, want %v", name, a.mayLag, c.want)
		}
	}
}
