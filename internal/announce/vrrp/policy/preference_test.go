package policy

import (
	"slices"
	"testing"
	"time"

	"github.com/lbctl/lbctl/internal/model"
	"github.com/lbctl/lbctl/internal/model/problem"
)

func placed(p model.Placement, state model.VRRPState) *stepper {
	n := newNode(vip)
	n.in.VIPs[0].VRID, n.in.VIPs[0].Placement, n.in.States[group] = group.VRID, p, state
	return n
}

func TestEveryPreferredPriorityBeatsEveryOther(t *testing.T) {
	for priority := uint8(lowestPriority); priority < 255; priority++ {
		if high, low := placedPriority(priority, model.Preferred), placedPriority(priority, model.Standby); high < 239 || high > 254 || low < 128 || low > 143 {
			t.Errorf("%d became %d and %d", priority, high, low)
		}
	}
}

func TestAStandbyLeavesTheFirstElectionToOthers(t *testing.T) {
	n := placed(model.Standby, model.Fault)
	if early, late := n.run(headStart / 2).Eligible[group], n.run(headStart).Eligible[group]; early || !late {
		t.Errorf("alone, it is eligible at first: %t, and later: %t", early, late)
	}
	n = placed(model.Standby, model.Fault)
	n.hear(placed(model.Preferred, model.Backup).run(time.Second).Heartbeat)
	if !n.run(headStart / 2).Eligible[group] {
		t.Error("it waits though there is a master")
	}
}

func TestAStandbyFailsBackOnlyIfAsked(t *testing.T) {
	for name, c := range map[string]struct {
		own, peer      model.Placement
		drained, stays bool
	}{
		"asked":                 {model.StandbyWithFailBack, model.Preferred, false, false},
		"not asked":             {model.Standby, model.Preferred, false, true},
		"to another standby":    {model.StandbyWithFailBack, model.StandbyWithFailBack, false, true},
		"to one that's drained": {model.StandbyWithFailBack, model.Preferred, true, true},
	} {
		n, peer := placed(c.own, model.Master), placed(c.peer, model.Backup)
		peer.in.Drained = c.drained
		n.hear(peer.run(time.Second).Heartbeat)
		n.in.PeerStates[0].Last.Links[0].Groups[group.VRID] = model.Backup
		if early, late := n.run(failBackAfter - time.Second).Eligible[group], n.run(2 * time.Second).Eligible[group]; !early || late != c.stays {
			t.Errorf("%s: eligible at first: %t, and later: %t", name, early, late)
		}
	}
}

func TestRebalanceFailsBack(t *testing.T) {
	peer := placed(model.Preferred, model.Backup).run(time.Second).Heartbeat
	peer.Node = "a"
	v := View{placed(model.Standby, model.Master).run(time.Second).Heartbeat, []model.Heartbeat{peer}}
	if moves := v.Rebalance(); !slices.Equal(moves, []Move{{group, "b", "a"}}) {
		t.Errorf("got %v", moves)
	}
}

func TestABarredNodeOnlyForwards(t *testing.T) {
	for link, cleared := range map[string]string{"eth0": "eth0", "dmz0": ""} {
		n := placed(model.Barred, "")
		n.in.VIPs[0].Interface = link
		act := n.run(2 * suspicionAfter)
		if c := act.Config; len(c.Groups)+len(c.Problems) > 0 || c.Cleared[vip] != cleared || c.Unready != nil || c.mayLag != 0 {
			t.Errorf("on %s: got %+v", link, c)
		}
		if len(act.Problems) != 1 || act.Problems[0].Code != problem.NoHolder {
			t.Errorf("on %s, with no holder: got %v", link, act.Problems)
		}
		n.hear(placed(model.Unplaced, model.Backup).run(time.Second).Heartbeat)
		if problems := n.run(2 * suspicionAfter).Problems; len(problems) > 0 {
			t.Errorf("on %s, with a holder whose adverts do not arrive: got %v", link, problems)
		}
	}
}
