//go:build lab

package scenarios

import (
	"fmt"
	"net"
	"sync"
	"testing"

	"github.com/lbctl/lbctl/test/lab"
)

func TestHalfDeadHolder(t *testing.T) {
	t.Parallel()
	for _, fault := range []lab.HalfDeath{lab.ReceivesNothing, lab.DropsAllInput, lab.LosesPackets, lab.LosesOnePeer, lab.Stalls, lab.FillsConntrack} {
		t.Run(fault.Name, func(t *testing.T) {
			l := native(t, lab.Options{})
			l.Serve(vip)
			yieldsAndStaysAway(l, vip, fault)
		})
	}
	t.Run("with IPv6 and two nodes", func(t *testing.T) {
		l := native(t, lab.Options{Nodes: 2, IPv6Only: true})
		l.Serve(vip6, "--unicast")
		yieldsAndStaysAway(l, vip6, lab.ReceivesNothing)
	})
	t.Run(lab.LosesPodRoutes.Name, func(t *testing.T) {
		l, _ := serving(t)
		yieldsAndStaysAway(l, vip, lab.LosesPodRoutes)
		aFaultOfAllNodesMovesNothing(l)
	})
}

func yieldsAndStaysAway(l *lab.Lab, addr string, fault lab.HalfDeath) {
	l.T.Helper()
	first := l.Served(addr)
	witness := l.Others(first)[len(l.Nodes)-2]
	traffic, end := l.Steady(net.JoinHostPort(addr, "80")), fault.Start(first)
	if fault.Name == lab.Stalls.Name { // It can say so only afterwards.
		l.Holder(addr, first)
		first.Await("! pgrep --ns %d --nslist pid --runstates R,S -x keepalived", first.Agent().PID)
		l.Served(addr)
		end()
		end = func() {}
	}
	says(l, onNode(witness, "lbctl status"), 2, "^NodeUnhealthy "+first.Name+".*"+fault.Says)
	if l.Holder(addr, first); fault.Name == lab.LosesOnePeer.Name { // That peer takes over at once, and then yields too.
		l.Holder(addr, l.Others(witness)...)
	}
	second := l.Served(addr)
	if fault.Name != lab.LosesOnePeer.Name {
		says(l, onNode(first, "lbctl status | grep -c NodeDead"), 1, "^0$")
	}

	traffic.Settle()
	// It is not eligible until it has been well for a while, and then takes nothing back.
	end()
	watch := l.WatchHolders(addr)
	first.Await("grep -qx 0 /run/lbctl/keepalived/eligible-*")
	first.Await("grep -qx 1 /run/lbctl/keepalived/eligible-*")
	first.AwaitAdverts()
	equal(l.T, "the holders since", fmt.Sprint(watch()[addr]), fmt.Sprint([]*lab.Node{second}))
}

func aFaultOfAllNodesMovesNothing(l *lab.Lab) {
	watch := l.WatchHolders(vip)
	// One program does it, so that the fault comes to all at the same moment.
	l.Switch("nft 'table bridge fault { chain pods { type filter hook forward priority 0; ip daddr 10.244.0.0/16 drop; }; }'")
	heal := sync.OnceFunc(func() { l.Switch("nft delete table bridge fault") })
	defer heal()
	for _, n := range l.Nodes {
		n.AwaitMetric(`lbctl_problems{code="NodeUnhealthy"}`, 1)
	}
	// The holder does what it can, and says so.
	holder := l.Holder(vip)
	l.Client.Reaches(web, l.Pods[holder.Number-1])
	says(l, onNode(holder, "lbctl status"), 2, `^192.0.2.10 .* 1/3`, "^PodsUnreachable")
	heal()
	l.Served(vip)
	stayed(l.T, watch())
}

func TestExcludedNodes(t *testing.T) {
	const label, controlPlane = "node.kubernetes.io/exclude-from-external-load-balancers", "192.0.2.11"
	l := native(t, lab.Options{Nodes: 2})
	l.Service("web", l.Pods, lab.HTTP)
	l.Configure(full(entry(vip), "address: "+controlPlane+", services: [default/kubernetes]"))
	l.StartAgents()
	first := l.Served(vip)
	second := l.Others(first)[0]
	second.Sh("lbctl drain; lbctl undrain")
	watch := l.WatchHolders(controlPlane)

	l.Kubectl("label", "node", first.Name, label+"=")
	l.Holder(vip, first)

	// With the label on all, the VIP stays up. A drain outweighs it.
	l.Kubectl("label", "node", second.Name, label+"=")
	first.Await("! grep -x 0 /run/lbctl/keepalived/eligible-*")
	equal(t, "the holder when all have the label", l.Served(vip), second)
	l.Kubectl("label", "node", second.Name, label+"-")
	second.Sh("lbctl drain")
	equal(t, "the holder after a drain", l.Served(vip), first)
	second.Sh("lbctl undrain")
	l.Holder(vip, first)

	l.Kubectl("label", "node", first.Name, label+"-")
	l.Kubectl("patch", "node", second.Name, "--subresource", "status", "-p", `{"status": {"conditions": [{"type": "NetworkUnavailable", "status": "True"}]}}`)
	l.Holder(vip, second)
	stayed(t, watch())
}
