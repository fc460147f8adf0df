//go:build lab

package scenarios

import (
	"fmt"
	"testing"

	"github.com/lbctl/lbctl/test/lab"
	"github.com/lbctl/lbctl/test/lab/wire"
)

func TestPoolsHaveTheirOwnNodes(t *testing.T) {
	const inRack, inDMZ, nowhere = "192.0.2.100", "203.0.113.8", "192.0.2.101"
	l := native(t, lab.Options{Nodes: 4})
	rack, dmz := l.Nodes[:2], l.Nodes[2:]
	for _, n := range dmz {
		n.Sh("ip link set eth1 down; ip link set eth1 name dmz0; ip link set dmz0 up")
	}
	l.Kubectl("label", "node", rack[0].Name, rack[1].Name, "rack=a")
	l.Configure(lab.Data{"lbctl.yaml": fmt.Sprintf(`
pools:
  - {name: rack, addresses: %s, nodeSelectors: rack=a}
  - {name: dmz, addresses: %s, interface: dmz0, routed: true, nodes: [%s, %s]}
  - {name: typo, addresses: %s, nodeSelectors: rack=z}`, inRack, inDMZ, dmz[0], dmz[1], nowhere)})
	l.StartAgents()
	for pool, addr := range map[string]string{"rack": inRack, "dmz": inDMZ, "typo": nowhere} {
		given(t, l.LoadBalancer(pool, annotated("lbctl.io/pool: "+pool), l.Pods, lab.HTTP), addr)
	}
	router := l.AddHost("router", 9) // The DMZ's pool is in no node's subnet.
	router.Sh("ip route add 203.0.113.0/24 dev eth1")
	router.Answers(inDMZ+":80", wire.Greeting(l.Holder(inDMZ, rack...).Name, 80))
	l.AwaitEligible(inRack, rack...)
	l.AwaitEligible(inDMZ, dmz...)
	dmz[0].AwaitLog("NoHolder", nowhere)
	l.Kubectl("delete", "service", "typo")
	for _, n := range l.Nodes {
		n.Await("lbctl status")
	}

	// A label counts at once, and a pool's last node has no stand-in.
	first := l.Holder(inRack, dmz...)
	l.Kubectl("label", "node", first.Name, "rack-")
	second := l.Holder(inRack, first, dmz[0], dmz[1])
	second.Unplug()
	first.AwaitLog("NoHolder", inRack)
	equal(t, "holders with the rack down", len(l.Holders(inRack)), 0)

	l.Holder(inDMZ).Unplug()
	router.Answers(inDMZ+":80", wire.Greeting(l.Holder(inDMZ, rack...).Name, 80))
}

func TestPreferredNodes(t *testing.T) {
	const stays, returns = "192.0.2.100", "192.0.2.101"
	l := withPools(t, native, 3, fmt.Sprintf(`
pools:
  - {name: stays, addresses: %s, preferredNodes: node2}
  - {name: returns, addresses: %s, preferredNodes: node2, failBack: true}`, stays, returns))
	preferred := l.Nodes[1]
	for i, addr := range []string{stays, returns} {
		given(t, l.LoadBalancer(fmt.Sprint("web", i), singleOnly, l.Pods, lab.HTTP), addr)
		equal(t, "the first holder", l.Served(addr), preferred)
		l.AwaitEligible(addr)
	}
	preferred.StopAgent()
	standIn := l.Holder(stays, preferred)
	l.Holder(returns, preferred)

	preferred.ResumeAgent()
	l.Holder(returns, l.Others(preferred)...)
	equal(t, "the holder with no fail-back", l.Served(stays), standIn)
	standIn.Sh("lbctl rebalance")
	equal(t, "the holder after a rebalance", l.Served(stays), preferred)
}
