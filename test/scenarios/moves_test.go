//go:build lab

package scenarios

import (
	"fmt"
	"testing"

	"github.com/lbctl/lbctl/test/lab"
)

func TestDrainAndCordon(t *testing.T) {
	l := native(t, lab.Options{})
	l.Serve(vip)
	first, watch := l.Holder(vip), l.WatchHolders(vip)
	contains(t, first.Sh("lbctl drain"), "holds no VIP")
	second := l.Holder(vip, first)
	l.Served(vip)

	// A drain outlasts a restart.
	first.StopAgent()
	first.ResumeAgent()
	l.Kubectl("cordon", second.Name)
	third := l.Holder(vip, first, second)
	l.Served(vip)

	// With two nodes cordoned and the third dead, the VIP is still held.
	l.Kubectl("cordon", first.Name)
	first.Sh("lbctl undrain")
	third.Unplug()
	l.Served(vip)
	watch()
	third.Plug()
	l.Holder(vip, first, second)

	// And a node that stops hands over to a cordoned one.
	third.StopAgent()
	l.Holder(vip, third)
	l.Kubectl("uncordon", first.Name)
	l.Holder(vip, second, third)
	l.Served(vip)
}

func groupsHeld(l *lab.Lab) (most int) {
	held := map[*lab.Node]int{}
	for _, addr := range oneInEachGroup {
		holder := l.Holder(addr)
		held[holder]++
		most = max(most, held[holder])
	}
	return most
}

func TestRebalance(t *testing.T) {
	l := native(t, lab.Options{})
	l.Service("web", l.Pods, lab.HTTP)
	l.Configure(allToWeb(oneInEachGroup...))
	l.StartAgents()
	for _, n := range l.Nodes[1:] {
		n.StopAgent()
	}
	for _, n := range l.Nodes[1:] {
		n.ResumeAgent()
	}
	equal(t, "most groups on one node after restarts", groupsHeld(l), 4)

	l.Eventually("the groups are spread", func() error {
		out := l.Nodes[1].Sh("lbctl rebalance")
		if most := groupsHeld(l); most != 2 {
			return fmt.Errorf("one node has %d after: %s", most, out)
		}
		return nil
	})
	for _, addr := range oneInEachGroup {
		l.Served(addr)
	}
	contains(t, l.Nodes[2].Sh("lbctl rebalance"), "already spread")
}

func TestRolloutOfOtherGroups(t *testing.T) {
	t.Parallel()
	// Without the probe, the heartbeat must manage alone.
	for _, probe := range []string{"--probe-addresses=true", "--probe-addresses=false"} {
		t.Run(probe, func(t *testing.T) {
			l := native(t, lab.Options{})
			l.Service("web", l.Pods, lab.HTTP)
			l.Configure(allToWeb(oneInEachGroup...))
			l.StartAgents(probe)
			groupsHeld(l)
			watch := l.WatchHolders(oneInEachGroup...)

			for _, n := range l.Nodes {
				n.StopAgent()
				n.StartAgent(probe, "--vrrp-groups", "3")
				n.AwaitReady()
				for _, addr := range oneInEachGroup {
					l.Served(addr)
				}
			}
			watch()
			l.Nodes[0].AwaitLog("SettingsDiffer")
		})
	}
}

func TestNodeThatLacksAVIPYieldsItsGroup(t *testing.T) {
	l := forwarding(t, lab.Options{Nodes: 2})
	l.Serve(vip)
	first := l.Holder(vip)
	first.Sh("ipvsadm -A -t %s:80", sameGroup) // not lbctl's, so it cannot serve that port
	l.Configure(allToWeb(vip, sameGroup))
	l.Client.Reaches(sameGroup+":80", l.Pods...)
	l.Holder(vip, first)
}
