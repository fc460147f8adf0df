//go:build lab

package scenarios

import (
	"errors"
	"fmt"
	"net"
	"path/filepath"
	"slices"
	"testing"

	"github.com/lbctl/lbctl/test/lab"
)

func entry(addr string) string { return fmt.Sprintf("address: %q, services: [web]", addr) }

func TestElection(t *testing.T) {
	inModes(t, native, []mode{multicast, unicast, ipv6, ipv6Unicast}, 3, election)
}

func TestElectionWithForwarding(t *testing.T) { inModes(t, forwarding, opposites, 3, election) }

// election walks one cluster through a mode's life, to share its start-up.
func election(t lab.T, l *lab.Lab, m mode) {
	for _, n := range l.Nodes {
		n.WriteConfig("")
	}
	l.Serve(m.vip, append(m.flags, "--config", lab.ConfigFile)...)
	address := func(n int) string { return fmt.Sprintf(m.other, n) }

	otherVIPsComeAndGo(t, l, m.vip, address)
	newVIPReachesOneNodeFirst(l, m.vip, address)
	holderVanishesAndReturns(t, l, m.vip)
	holderStopsAndReturns(t, l, m.vip)
}

func otherVIPsComeAndGo(t lab.T, l *lab.Lab, vip string, address func(int) string) {
	t.Helper()
	// These keep every group in being, so that any VRRP change is one too many.
	var lasting []string
	for n := 10; n < 30; n++ {
		lasting = append(lasting, entry(address(n)))
	}
	l.Configure(full(lasting...))
	for n := 10; n < 30; n++ {
		l.Holder(address(n))
	}
	for _, n := range l.Nodes {
		n.Await("test $(grep -cE '^ +(192.0.2.|2001:db8::)[12][0-9]/' /run/lbctl/keepalived/keepalived.conf) = 20")
		n.AwaitReady()
	}
	open := l.Connect(net.JoinHostPort(vip, "80"), 100)
	transitions, watch := l.Metric("lbctl_vrrp_transitions_total"), l.WatchHolders(vip)

	for n := 30; n < 36; n += 2 {
		l.Configure(full(append(lasting, entry(address(n)), entry(address(n+1)))...))
		l.Served(address(n))
		open.Use()
		l.Configure(full(lasting...))
		l.Unheld(address(n))
		open.Use()
	}
	stayed(t, watch())
	equal(t, "VRRP transitions", l.Metric("lbctl_vrrp_transitions_total"), transitions)
	l.Configure(full(entry(vip)))
	l.Unheld(address(29))
}

func newVIPReachesOneNodeFirst(l *lab.Lab, vip string, address func(int) string) {
	l.T.Helper()
	// Some fall into the group that has a master, and some start new groups.
	var added, entries []string
	for n := 40; n < 52; n++ {
		added, entries = append(added, address(n)), append(entries, entry(address(n)))
	}
	watch := l.WatchHolders(append(added, vip)...)
	traffic := l.Steady(net.JoinHostPort(vip, "80"))

	early := l.Others(l.Holder(vip))[0]
	early.WriteConfig(vips(entries...))
	l.AwaitEligible(added[0], early)
	l.Eventually(early.Name+" holds a new group", func() error {
		if !slices.ContainsFunc(added, func(addr string) bool { return slices.Contains(l.Holders(addr), early) }) {
			return errors.New("it holds none")
		}
		return nil
	})
	early.AwaitAdverts()
	for _, n := range l.Others(early) {
		n.WriteConfig(vips(entries...))
	}
	l.AwaitEligible(added[0])
	for _, addr := range added {
		l.Served(addr)
	}
	watch()
	traffic.StopClean()
}

func holderVanishesAndReturns(t lab.T, l *lab.Lab, vip string) {
	t.Helper()
	first := l.Holder(vip)
	first.Unplug()
	second := l.Served(vip)
	first.AwaitPenalty(true)
	second.AwaitPenalty(false)

	first.Plug() // the one that won before
	equal(t, "holder after the return", l.Holder(vip), second)
	l.Served(vip)
	first.AwaitPenalty(false)
	equal(t, "holder once the priority is back", l.Holder(vip), second)
}

func holderStopsAndReturns(t lab.T, l *lab.Lab, vip string) {
	t.Helper()
	target, first := net.JoinHostPort(vip, "80"), l.Holder(vip)
	first.StopAgent()
	first.Sh("! ip address | grep -w %s", vip)
	second := l.Holder(vip, first)

	watch, traffic := l.WatchHolders(vip), l.Steady(target)
	first.ResumeAgent()
	first.AwaitLog("VRRP state", "BACKUP")
	first.AwaitAdverts()
	traffic.Settle()
	traffic.StopClean()
	equal(t, "holders since", fmt.Sprint(watch()[vip]), fmt.Sprint([]*lab.Node{second}))
}

func TestPeersFollowTheNodeSelector(t *testing.T) {
	l := native(t, lab.Options{})
	first, second, third := l.Nodes[0], l.Nodes[1], l.Nodes[2]
	for _, n := range l.Nodes {
		n.RunAsPod("lb", "yes")
	}
	l.Kubectl("label", "node", first.Name, "lb=yes")
	watch := l.WatchHolders(vip)
	l.Serve(vip, "--unicast")
	equal(t, "the lone holder", l.Holder(vip), first)
	second.AwaitLog("NotSelected")

	open := l.Connect(web, 10)
	l.Kubectl("label", "node", second.Name, third.Name, "lb=yes")
	for _, n := range l.Others(first) {
		n.AwaitLog("VRRP state", "BACKUP")
	}
	fourth := l.AddNode()
	fourth.RunAsPod("lb", "yes")
	l.Kubectl("label", "node", fourth.Name, "lb=yes")
	fourth.StartAgent("--unicast")
	fourth.AwaitLog("VRRP state", "BACKUP")
	for _, n := range l.Others(first) {
		n.AwaitAdverts()
	}
	open.Use()
	stayed(t, watch())
	for _, n := range l.Others(first) {
		equal(t, n.Name+" was master", n.Logged("MASTER"), false)
	}

	watch = l.WatchHolders(vip)
	l.Kubectl("label", "node", first.Name, "lb-")
	holder := l.Holder(vip, first)
	holder.Await("! grep -x ' *%s' /run/lbctl/keepalived/keepalived.conf", first.IPv4)
	l.Served(vip)
	watch()
}

func TestSeveralLinks(t *testing.T) {
	inModes(t, native, []mode{multicast, unicast}, 2, func(t lab.T, l *lab.Lab, m mode) {
		const nowhere = "192.0.2.11"
		l.Service("web", l.Pods, lab.HTTP)
		l.Configure(full(entry(vip), entry(onB), entry(nowhere)+", interface: eth7"))
		l.StartAgents(m.flags...)
		l.Served(vip)
		l.Served(onB)
		l.Holder(vip).Sh("ip address show dev eth0 | grep -w %s", vip)
		first := l.Holder(onB)
		first.Sh("ip address show dev eth1 | grep -w %s", onB)
		first.AwaitLog("LinkMissing", nowhere, "no interface eth7")
		open, watch := l.Connect(web, 5), l.WatchHolders(vip)

		l.Switch("ip link set %s-b down", first.Name) // no carrier
		second := l.Holder(onB, first)
		l.Served(onB)

		l.Switch("ip link set %s-b up", first.Name)
		second.Sh("ip link delete eth1")
		l.Holder(onB, second)
		second.AwaitLog("LinkMissing", onB, "no interface eth1")
		l.Served(onB)
		equal(t, "holder on LAN B", l.Holder(onB), first)

		open.Use()
		stayed(t, watch())
	})
}

func TestRealKeepalivedAcceptsTheGoldenFiles(t *testing.T) {
	l := native(t, lab.Options{Nodes: 1})
	files, _ := filepath.Glob(filepath.Join(lab.Root(), "pkg/keepalived/testdata/*.conf"))
	if len(files) == 0 {
		t.Fatal("found no golden file")
	}
	for _, file := range files {
		out := l.Nodes[0].Sh("mkdir -p /run/lbctl/keepalived; keepalived --config-test --use-file '%s'", file)
		equal(t, "complaints about "+file, out, "")
	}
}
