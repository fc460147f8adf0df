package policy

import (
	"net/netip"
	"reflect"
	"testing"
	"time"

	"github.com/lbctl/lbctl/internal/model"
)

// stepper drives Step for a node whose keepalived loads at once and stays backup, on a LAN where no one answers.
type stepper struct {
	state State
	in    Inputs
	now   time.Time
}

func newNode(vips ...netip.Addr) *stepper {
	n := &stepper{now: time.Unix(1e9, 0), in: Inputs{
		Options: Options{Node: "b", Settings: Settings{FirstVRID: 50, Groups: 1, Interval: 100 * time.Millisecond}},
		Links:   []model.Link{eth0}, Serial: 1, API: true, States: map[GroupID]model.VRRPState{group: model.Backup},
	}}
	n.in.Whole = true
	n.read(10, 10)
	for _, vip := range vips {
		n.in.VIPs = append(n.in.VIPs, model.Candidate{Address: vip, InCluster: true, Forwarding: model.Forwards})
	}
	return n
}

// read gives the node versions of the ledger and the ConfigMap.
func (n *stepper) read(versions ...uint64) {
	n.in.Revision, n.in.Serial = model.Revision{Sources: 1, Versions: versions}, n.in.Serial+1
}

func (n *stepper) step() (act Actions) {
	n.state, act = Step(n.state, n.in, n.now)
	n.in.Loaded, n.in.Probed, n.now = act.Config, act.Probes, n.now.Add(model.HeartbeatTick)
	return act
}

func (n *stepper) run(d time.Duration) (act Actions) {
	for range d / model.HeartbeatTick {
		act = n.step()
	}
	return act
}

// hear takes the heartbeat of another stepper for that of the master.
func (n *stepper) hear(h model.Heartbeat) {
	h.Node = "a"
	for _, link := range h.Links {
		for vrid := range link.Groups {
			link.Groups[vrid] = model.Master
		}
	}
	n.in.PeerStates = []model.PeerState{{Peer: model.Peer{Name: h.Node}, Last: h, Met: true, Heard: true, Fresh: true}}
}

func TestOnlyAPeerWhoseConfigIsNoOlderShowsThatANodeLacksAVIP(t *testing.T) {
	for name, c := range map[string]struct {
		version        uint64
		api, wantLacks bool
	}{
		"the same config":                   {10, false, true},
		"a newer one":                       {11, true, true},
		"one from before etcd was restored": {11, false, false},
		"an older one":                      {9, false, false},
		"an older one, from its cache":      {9, true, false},
		"the first release":                 {0, true, true},
		"the first release, cut off":        {0, false, false},
	} {
		other := newNode(vip, vip.Next())
		other.read(10, c.version)
		if other.in.API = c.api; c.version == 0 {
			other.in.Revision = model.Revision{}
		}
		n := newNode(vip)
		n.in.Withheld = []model.Candidate{{Address: stranger}}
		n.hear(other.run(time.Second).Heartbeat)
		if act := n.run(time.Minute); act.Heartbeat.Links[0].Lacks[50] != c.wantLacks || act.Eligible[group] == c.wantLacks {
			t.Errorf("%s: got %+v, eligible in %v", name, act.Heartbeat, act.Eligible)
		}
	}
}

func TestAStaleNodeLeavesAGroupThatHasBeenDeleted(t *testing.T) {
	for name, c := range map[string]struct {
		change func(stale, newer *Inputs)
		stays  bool
	}{
		"deleted":                       {func(_, _ *Inputs) {}, false},
		"with the API server down":      {func(stale, newer *Inputs) { stale.API, newer.API = false, false }, true},
		"with an older ledger there":    {func(_, newer *Inputs) { newer.Revision.Versions[0]-- }, true},
		"with a mistyped key there":     {func(_, newer *Inputs) { newer.Vague = true }, false},
		"from before etcd was restored": {func(_, newer *Inputs) { newer.API = false }, true},
		"invalid there":                 {func(stale, newer *Inputs) { newer.Withheld = stale.VIPs }, true},
		"never read whole there":        {func(_, newer *Inputs) { newer.Whole = false }, true},
		"from another ConfigMap":        {func(_, newer *Inputs) { newer.Revision.Sources++ }, true},
		"from this node's file":         {func(stale, _ *Inputs) { stale.VIPs[0].InCluster = false }, true},
	} {
		stale, newer := newNode(vip), newNode()
		newer.read(10, 11)
		c.change(&stale.in, &newer.in)
		stale.hear(newer.run(time.Second).Heartbeat)
		if got := stale.run(time.Second).Eligible[group]; got != c.stays {
			t.Errorf("%s: eligible is %t", name, got)
		}
	}
}

func TestADeletionIsRememberedUntilTheNodeCanCheck(t *testing.T) {
	stale, newer := newNode(vip), newNode()
	newer.read(10, 11)
	stale.in.API = false
	stale.hear(newer.run(time.Second).Heartbeat)
	stale.run(time.Second)
	if stale.in.PeerStates = nil; stale.run(time.Minute).Eligible[group] {
		t.Error("it revives the group once the peer has gone")
	}
	if stale.in.API = true; !stale.run(time.Second).Eligible[group] {
		t.Error("it does not go by the API server")
	}
}

// churn writes to the ledger every 4 s. The node reads each write a moment before its peer.
func churn(n, other *stepper, own, others uint64) (act Actions) {
	for version := uint64(11); version < 20; version++ {
		n.read(version, own)
		n.run(200 * time.Millisecond)
		other.read(version, others)
		n.hear(other.run(time.Second).Heartbeat)
		act = n.run(3800 * time.Millisecond)
	}
	return act
}

func TestWritesToTheLedgerHideNoFault(t *testing.T) {
	n := newNode(vip, vip.Next())
	n.in.VIPs[1].Forwarding = model.Failed
	if act := churn(n, newNode(vip, vip.Next()), 10, 10); !act.Heartbeat.Links[0].Lacks[50] {
		t.Errorf("a node that cannot forward for a VIP says %+v", act.Heartbeat)
	}
	n = newNode(vip)
	n.in.Vague, n.in.Whole = true, false
	if act := churn(n, newNode(vip, vip.Next()), 0, 10); !act.Heartbeat.Links[0].Lacks[50] {
		t.Errorf("a node that has never read the ConfigMap says %+v", act.Heartbeat)
	}
}

func TestANodeIsDemotedOnlyIfItTakesLongToCatchUp(t *testing.T) {
	n, newer := newNode(vip), newNode(vip)
	for version := uint64(10); version < 14; version++ { // always one behind
		n.read(10, version)
		newer.read(10, version+1)
		n.hear(newer.run(time.Second).Heartbeat)
		if !n.run(cutOffAfter - time.Second).Eligible[group] {
			t.Fatal("a node that catches up has yielded")
		}
	}
	if act := n.run(2 * time.Second); act.Eligible[group] || act.Heartbeat.Demotion != model.CutOff {
		t.Errorf("got %+v", act)
	}
}

func TestANodeThatIsNotSelectedIsReadyButDoesNotSpeak(t *testing.T) {
	n := newNode(vip)
	if act := n.run(time.Second); !act.Speaks {
		t.Error("a lone node does not speak")
	}
	n.in.Excluded = "not selected"
	if act := n.step(); act.Speaks || !act.Settled || act.Eligible[group] {
		t.Errorf("got %+v", act)
	}
}

func TestStepLeavesItsStateAlone(t *testing.T) {
	n := newNode(vip)
	n.in.Probe = true
	for i := range 30 {
		_, first := Step(n.state, n.in, n.now)
		if again := n.step(); !reflect.DeepEqual(first, again) {
			t.Fatalf("step %d gave %+v, then %+v", i, first, again)
		}
	}
}

func TestLease(t *testing.T) {
	for held, want := range map[Held][2]LeaseAction{
		{Wanted: true, Master: true}:               {Renew, Renew},
		{Wanted: true, Master: true, Leased: true}: {Leave, Renew},
		{Wanted: true, Leased: true}:               {Remove, Remove},
		{Wanted: true}:                             {Leave, Leave},
		{Wanted: true, StrayFor: strayAfter}:       {Remove, Remove},
		{}:                                         {Remove, Remove},
	} {
		if got := [2]LeaseAction{Lease(held, false), Lease(held, true)}; got != want {
			t.Errorf("%+v: got %v, want %v", held, got, want)
		}
	}
}

func TestADemotedBackupStaysUntilThereIsAMaster(t *testing.T) {
	n := newNode(vip)
	n.in.Drained = true
	n.hear(newNode(vip).run(time.Second).Heartbeat)
	for state, want := range map[model.VRRPState]bool{model.Backup: true, model.Master: false} {
		if n.in.PeerStates[0].Last.Links[0].Groups[50] = state; n.run(time.Second).Eligible[group] != want {
			t.Errorf("beside a %s, it is eligible: %t", state, !want)
		}
	}
}
