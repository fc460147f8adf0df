//go:build lab

package scenarios

import (
	"testing"

	"github.com/lbctl/lbctl/test/lab"
)

// The client stands in for a router that rehashes. The first node does not see the connections end, and keeps its entries.
func TestAReusedPortGoesInNoCircle(t *testing.T) {
	t.Parallel()
	for _, way := range []string{"direct", "tunnel"} {
		t.Run(way, func(t *testing.T) {
			l := forwarding(t, lab.Options{Nodes: 2})
			if way == "tunnel" {
				l.UseWireGuard()
			}
			first, second := l.Nodes[0], l.Nodes[1]
			old, next := l.Pods[1], second.AddPod()
			service := l.Service("web", []*lab.Pod{old}, lab.HTTP, dnsPort)
			l.Configure(full(dsr(vip), dsr(vip6)))
			l.StartAgents()
			awaitWayFrom := func(n *lab.Node) { n.Await("test $(ipvsadm -Sn | grep -c '^-a -[^f].* -[gi] -w 1') = 4") }
			connect := func() lab.Connections { return l.ConnectFromFixedPorts(web, 8).And(l.ConnectFromFixedPorts(web6, 8)) }
			awaitWayFrom(first)
			awaitSurvival(l, l.Nodes...)
			for _, n := range l.Nodes { // The holder would look for the client from vip6, and the answer could go to the other node.
				n.Await("ping -c 1 -W 1 %s", client6)
			}
			l.SendTo(first, vip, vip6)
			open, flows := connect(), l.Flows(dns, 12)
			l.SendTo(second, vip, vip6)
			open.And(flows).Use()
			open.Close()

			service.SetEndpoints(l.Pods...)
			awaitWayFrom(second)
			connect().Use()
			equal(t, "some have come back", second.Metric(`lbctl_lookups_total{result="circled"}`) > 0, true)
			service.SetEndpoints(l.Pods[0], next)
			flows.AreAnswered(l.Pods[0], next)
			nftReadsAll(second)
		})
	}
}
