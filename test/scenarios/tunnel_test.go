//go:build lab

package scenarios

import (
	"fmt"
	"testing"

	"github.com/lbctl/lbctl/test/lab"
)

// The edges hold the VIPs and have no pod. The worker is behind a router, and only forwards.
func TestDSRThroughATunnel(t *testing.T) {
	l := forwarding(t, lab.Options{})
	edges, worker, pod := l.Nodes[:2], l.Nodes[2], l.Pods[2]
	l.AddUsualRules()
	far, router := l.AddFarClient(), worker.PutBehindARouter()
	l.Kubectl("label", "node", "node1", "node2", "role=edge")
	service := l.Service("web", l.Pods[2:], lab.HTTP, dnsPort)
	local := l.LoadBalancer("local", localOnly, l.Pods[2:], lab.HTTP)
	l.Configure(lab.Data{"lbctl.yaml": lanPool + vips(dsr(vip), dsr(vip6))})
	l.StartAgents("--announce-selector", "role=edge")
	isTunnelled := func() {
		for _, n := range edges {
			n.Await("test $(ipvsadm -Ln | grep -c 'Tunnel *1') = 8") // five ports, and the second tiers of those with TCP
		}
	}
	isTunnelled()
	for target, addr := range map[string]string{web: client, web6: client6, "udp/" + dns: client, local.Await("Allocated")[0] + ":80": client} {
		l.Client.Answers(target+"/who", lab.Sees(addr, pod)...)
	}
	first := l.Holder(vip, worker)
	says(l, onNode(first, "lbctl explain "+web), 0, `backend +ok .*by a tunnel`, `failover +ok`)
	says(l, onNode(worker, "lbctl status"), 0, `^`+vip+` +`+first.Name)

	// As behind ECMP, the routers' errors about big packets come to a node that has not seen the connection.
	other := edges[2-first.Number]
	other.Sh("echo 1 >/proc/sys/net/ipv4/conf/all/arp_ignore; ip route add local %s dev lo", vip)
	other6 := edges[2-l.Holder(vip6, worker).Number]
	other6.Sh("ip route add local %s dev lo", vip6)
	far.Router.Sh("ip rule add ipproto icmp table 5; ip route add %s via %s table 5", vip, other.IPv4)
	far.Router.Sh("ip -6 rule add ipproto ipv6-icmp table 5; ip route add %s via %s table 5", vip6, other6.IPv6)
	for target, n := range map[string]*lab.Node{web: other, web6: other6} {
		const found = `lbctl_lookups_total{result="found"}`
		before := n.Metric(found)
		far.Transfers(target, 1_000_000, pod)
		equal(t, "errors were looked up for "+target, n.Metric(found) > before, true)
	}
	other.Sh("ip route delete local %s dev lo", vip)
	other6.Sh("ip route delete local %s dev lo", vip6)
	neighbour := l.AddHost("neighbour", 201)
	for _, target := range []string{web, web6} { // These packets fill the LAN's MTU, and leave no room for the wrapping.
		contains(t, neighbour.Sh("head -c 300000 /dev/zero | curl -gsS -m 100 -H Expect: --data-binary @- http://%s/", target), "300000")
	}

	// A machine that is no node cannot use the tunnel.
	neighbour.Sh("ip link add tunnel up type ipip remote %s; ip route add %s dev tunnel src 192.0.2.201", worker.IPv4, vip)
	neighbour.NeverGets(web, 3)
	// One of its own goes on working.
	worker.Sh("ip link add own up type ipip remote 192.0.2.201; ip address add 10.9.8.1 dev own")
	neighbour.Sh("ip route add 10.9.8.1 dev tunnel src 192.0.2.201")
	neighbour.Await("ping -c 1 -W 1 10.9.8.1")
	worker.Sh("ip link delete own")

	// The worker's last pod has left the Service, so no probe says how to reach it.
	draining := l.Connect(web, 10)
	service.SetEndpoints(l.Pods[0])
	l.Client.Answers(web+"/who", lab.Sees(client, l.Pods[0])...)
	other.Await("lbctl move %s", vip)
	draining.Use()
	first.Await("lbctl move %s", vip)
	service.SetEndpoints(pod)
	isTunnelled()

	open := l.Connect(web, 10).And(l.Connect(web6, 10)).And(l.Flows(dns, 4))
	first.Unplug()
	open.Use()

	router.Sh("iptables -I FORWARD -s %s -j DROP", vip)
	other.AwaitLog("ReachedByNAT", vip, "with the VIP as its source")
	l.Client.Answers(web+"/who", lab.Sees(other.IPv4, pod)...)
	says(l, onNode(other, "lbctl explain "+web), 0, fmt.Sprint(`failover +out .*`, worker))

	// A CNI's own IP in IP comes first.
	worker.Sh("ip address add 10.9.9.1/32 dev tunl0; ip link set tunl0 up")
	neighbour.Sh("ip route add 10.9.9.1 dev tunnel src 192.0.2.201")
	neighbour.Await("ping -c 1 -W 1 10.9.9.1")
	worker.Sh("ip link set tunl0 down")
	worker.Await("ip link show lbctl-t4")

	worker.StopAgent()
	worker.Sh("lbctl cleanup --state-dir %s; ! (ip link; nft list tables; ipvsadm -L --daemon) | grep -E 'lbctl|backup'", lab.StateDir)
}

func TestTheTunnelIsSignedWithTheKey(t *testing.T) {
	l := forwarding(t, lab.Options{Nodes: 2})
	edge, worker := l.Nodes[0], l.Nodes[1]
	worker.PutBehindARouter()
	l.Kubectl("label", "node", edge.Name, "role=edge")
	l.Service("web", l.Pods[1:], lab.HTTP)
	l.Configure(full(dsr(vip), dsr(vip6)))
	l.StartAgents("--announce-selector", "role=edge")
	isTunnelled := func() {
		edge.Await("test $(ipvsadm -Ln | grep -c 'Tunnel *1') = 4") // both tiers of both VIPs
		l.Client.Answers(web+"/client", client)
		l.Client.Answers(web6+"/client", client6)
	}
	isTunnelled()
	open := l.Connect(web, 5).And(l.Connect(web6, 5))

	forger := l.AddHost("forger", 201)
	forger.Sh(`sysctl -w net.ipv4.conf.all.arp_ignore=1 net.ipv4.conf.all.arp_announce=2; ip address add %[1]s dev lo
		ip link add tunnel up type ipip local %[1]s remote %[2]s; ip route add %[3]s dev tunnel src 192.0.2.201`, edge.IPv4, worker.IPv4, vip)
	forger.Answers(web+"/client", "192.0.2.201")

	for _, key := range []string{"the first of the keys", "the second of the keys"} {
		for _, n := range l.Nodes {
			n.StopAgent()
			n.WriteFile("/run/key", key)
			n.StartAgent("--announce-selector role=edge --heartbeat-key-file /run/key")
			n.AwaitReady()
			open.Use()
		}
		worker.Await("! grep until %s/keys.json && test $(ip xfrm state | grep -c 'proto ah') = 2 && nft list table ip lbctl-tunnel | grep 'and signed'", lab.StateDir)
		open.Use()
		forger.NeverGets(web, 3)
		isTunnelled()
	}
	nftReadsAll(worker)
	neighbour := l.AddHost("neighbour", 202)
	for _, target := range []string{web, web6} { // These packets leave no room for the wrapping, nor then for the signature.
		contains(t, neighbour.Sh("head -c 300000 /dev/zero | curl -gsS -m 100 -H Expect: --data-binary @- http://%s/", target), "300000")
	}
	for _, n := range l.Nodes {
		n.StopAgent()
		n.Sh("lbctl cleanup --state-dir %s; ! (ip xfrm state; ip xfrm policy; nft list tables) | grep -E 'proto ah|lbctl'", lab.StateDir)
	}
}

// The worker is on the edge's LAN, and needs no tunnel.
func TestASwitchThatDropsAWorkersRepliesIsFound(t *testing.T) {
	l := forwarding(t, lab.Options{Nodes: 2})
	edge, worker, pod := l.Nodes[0], l.Nodes[1], l.Pods[1]
	l.Kubectl("label", "node", edge.Name, "role=edge")
	l.Service("web", l.Pods[1:], lab.HTTP)
	l.Configure(full(dsr(vip), dsr(vip6)))
	l.StartAgents("--announce-selector", "role=edge")
	podSees := func(ipv4, ipv6 string) {
		l.Client.Answers(web+"/who", lab.Sees(ipv4, pod)...)
		l.Client.Answers(web6+"/who", lab.Sees(ipv6, pod)...)
	}
	podSees(client, client6)
	l.Switch(`nft 'table netdev guard { chain sources { type filter hook ingress device %s-a priority 0; ip saddr %s drop; ip6 saddr %s drop; }; }'`, worker, vip, vip6)
	edge.AwaitLog("ReachedByNAT", vip, "with the VIP as its source")
	podSees(edge.IPv4, edge.IPv6)
	l.Switch("nft delete table netdev guard")
	podSees(client, client6)
}

// WireGuard picks the peer by a packet's destination, so it cannot carry one that is still addressed to the VIP.
func TestDSRBesideWireGuard(t *testing.T) {
	l := forwarding(t, lab.Options{})
	l.AddUsualRules()
	l.UseWireGuard()
	far := l.AddFarClient()
	l.Service("web", l.Pods, lab.HTTP, dnsPort)
	l.Configure(full(dsr(vip), dsr(vip6)))
	l.StartAgents("--vrrp-groups", "1")
	for _, n := range l.Nodes {
		n.Await("test $(ipvsadm -Sn | grep -c '^-a -[^f].* -i -w 1') = %d", 2*2*2) // other nodes, ports, families
	}
	for target, addr := range map[string]string{web: client, web6: client6} {
		l.Client.Answers(target+"/who", lab.Sees(addr, l.Pods...)...)
		l.Pods[0].Reaches(target, l.Pods...) // by NAT, through WireGuard
		far.Transfers(target, 1_000_000, l.Pods...)
	}
	open, victim := l.Connect(web, 20).And(l.Connect(web6, 20)).And(l.Flows(dns, 12)), l.Holder(vip)
	victim.Unplug()
	open.To(podsOff(l, victim)...).Use()
}
