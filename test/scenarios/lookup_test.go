//go:build lab

package scenarios

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/lbctl/lbctl/test/lab"
)

const dns = vip + ":53"

// awaitSurvival waits until each node says that a failover would cost the VIP no connection.
func awaitSurvival(l *lab.Lab, addr string, nodes ...*lab.Node) {
	l.T.Helper()
	for _, n := range nodes {
		n.Await("test $(cat /proc/sys/net/ipv4/vs/sloppy_tcp) = 0 && lbctl explain %s | grep 'failover  *ok'", addr)
	}
}

// The new holder remembers closed connections to its own pod, from the same ports.
func TestConnectionsFromReusedPortsOutliveAMove(t *testing.T) {
	l := forwarding(t, lab.Options{Nodes: 2})
	service := l.Service("web", l.Pods, lab.HTTP)
	l.Configure(lab.Data{vip: "web:DSR"})
	l.StartAgents()
	awaitSurvival(l, web, l.Nodes...)
	holder := l.Holder(vip)
	connectTo := func(pods []*lab.Pod) lab.Connections {
		service.SetEndpoints(pods...)
		l.Client.Answers(web+"/who", lab.Sees(client, pods...)...)
		return l.ConnectFromFixedPorts(web, 30)
	}
	other := l.Others(holder)[0]
	connectTo(podsOff(l, other)).Close()
	other.Await("lbctl move %s", vip)
	open := connectTo(l.Pods)
	equal(t, "some now end on the other node", open.To(podsOff(l, holder)...).Len() > 0, true)
	holder.Await("lbctl move %s", vip)
	open.Use()
}

func TestConnectionsOutliveChangesOfPodsAndNodes(t *testing.T) {
	l := forwarding(t, lab.Options{})
	l.AddUsualRules()
	service := l.Service("web", l.Pods, lab.HTTP, dnsPort)
	l.Configure(lab.Data{vip: "web", "lbctl.yaml": "method: DSR\n" + vips(entry(vip6))})
	l.StartAgents()
	awaitDirect(2*2*2, l.Nodes...)
	awaitSurvival(l, web, l.Nodes...)
	tcp := l.Connect(web, 24).Listening(4).And(l.Connect(web6, 24))
	open, idle := tcp.And(l.Flows(dns, 12)), l.Connect(web, 30)

	// No pod that has a connection takes new ones, so no hash can find them.
	old := slices.Clone(l.Pods)
	for i, p := range old {
		p.Terminating, l.Pods[i] = true, p.Node.AddPod()
	}
	service.SetEndpoints(slices.Concat(old, l.Pods)...)
	l.Client.Answers(web+"/who", lab.Sees(client, l.Pods...)...)
	open.Use()

	first := l.Holder(vip)
	joiner := l.AddNode()
	joiner.StartAgent()
	joiner.Await("lbctl move %s", vip)
	open.Use()
	equal(t, "the joiner has looked them up", joiner.Metric(`lbctl_lookups_total{result="found"}`) >= 24, true)

	// While a pod's node has no agent, it gets the connections that no other node has.
	quiet := l.Others(first)[0]
	quiet.StopAgent()
	l.Others(first)[1].Await("lbctl move %s", vip)
	tcp.Use()
	quiet.ResumeAgent()

	victim := l.Holder(vip)
	victim.Unplug()
	living := slices.DeleteFunc(slices.Clone(old), func(p *lab.Pod) bool { return p.Node == victim })
	open.And(idle).To(living...).Use()
	idle.To(old[victim.Number-1]).AreReset()
}

func TestLocalConnectionsOutliveTheirVIPsMove(t *testing.T) {
	l := withPools(t, forwarding, 2, lanPool)
	old := l.Pods[0]
	service := l.LoadBalancer("web", localOnly, l.Pods[:1], lab.HTTP, dnsPort)
	addr := service.Await("Allocated")[0]
	l.Client.Answers(addr+":80/who", lab.Sees(client, old)...)
	tcp := l.Connect(addr+":80", 20)
	open := tcp.And(l.Flows(addr+":53", 4))
	awaitDirect(2, l.Nodes[1])

	old.Terminating = true
	service.SetEndpoints(l.Pods...)
	l.Client.Answers(addr+":80/who", lab.Sees(client, l.Pods[1])...)
	open.Use()
	old.Unready = true
	service.SetEndpoints(l.Pods...)
	l.Nodes[1].Await("! ipvsadm -Ln -u %s:53 | grep %s", addr, old.IPv4)
	tcp.Use()

	// The holder has passed these on, and now their node dies.
	old.Node.Unplug()
	tcp.AreReset()
}

// The edges hold the VIPs and have no pod. The worker is behind a router, and only forwards.
func TestDSRThroughATunnel(t *testing.T) {
	l := forwarding(t, lab.Options{})
	edges, worker, pod := l.Nodes[:2], l.Nodes[2], l.Pods[2]
	l.AddUsualRules()
	far, router := l.AddFarClient(), worker.PutBehindARouter()
	l.Kubectl("label", "node", "node1", "node2", "role=edge")
	l.Service("web", l.Pods[2:], lab.HTTP, dnsPort)
	local := l.LoadBalancer("local", localOnly, l.Pods[2:], lab.HTTP)
	l.Configure(lab.Data{"lbctl.yaml": lanPool + vips(dsr(vip), dsr(vip6))})
	l.StartAgents("--announce-selector", "role=edge")
	for _, n := range edges {
		n.Await("test $(ipvsadm -Ln | grep -c 'Tunnel *1') = 5")
	}
	for target, addr := range map[string]string{web: client, web6: client6, "udp/" + dns: client, local.Await("Allocated")[0] + ":80": client} {
		l.Client.Answers(target+"/who", lab.Sees(addr, pod)...)
	}
	first := l.Holder(vip, worker)
	says(l, onNode(first, "lbctl explain "+web), 0, `backend +ok .*by a tunnel`, `failover +ok`)
	says(l, onNode(worker, "lbctl status"), 0, `^`+vip+` +`+first.Name)

	// As behind ECMP, the routers' errors about big packets come to a node that has not seen the connection.
	other := edges[2-first.Number]
	other.Sh("echo 1 >/proc/sys/net/ipv4/conf/all/arp_ignore; ip route add local %s dev lo", vip)
	far.Router.Sh("ip rule add ipproto icmp table 5; ip route add %s via %s table 5", vip, other.IPv4)
	for _, target := range []string{web, web6} {
		far.Transfers(target, 1_000_000, pod)
	}
	equal(t, "errors were looked up", other.Metric(`lbctl_lookups_total{result="found"}`) > 0, true)
	other.Sh("ip route delete local %s dev lo", vip)
	neighbour := l.AddHost("neighbour", 201)
	for _, target := range []string{web, web6} { // These packets fill the LAN's MTU, and leave no room for the wrapping.
		contains(t, neighbour.Sh("head -c 300000 /dev/zero | curl -gsS -m 100 -H Expect: --data-binary @- http://%s/", target), "300000")
	}

	// A machine that is no node cannot use the tunnel.
	neighbour.Sh("ip link add tunnel up type ipip remote %s; ip route add %s dev tunnel src 192.0.2.201", worker.IPv4, vip)
	neighbour.NeverGets(web, 3)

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

// forgedACKs sends more packets of unknown connections than may wait for an agent, as if a holder had passed them on.
const forgedACKs = `python3 - <<END
import socket, struct
s = socket.socket(socket.AF_INET, socket.SOCK_RAW, socket.IPPROTO_TCP)
s.setsockopt(socket.IPPROTO_IP, socket.IP_TTL, 192)
for port in range(20000, 29000):
    s.sendto(struct.pack("!HHIIBBHHH", port, 80, 1, 1, 0x50, 0x10, 1000, 0, 0), ("192.0.2.10", 0))
END`

func TestAFloodOfUnknownPacketsIsBounded(t *testing.T) {
	l := forwarding(t, lab.Options{Nodes: 2})
	l.Service("web", l.Pods, lab.HTTP)
	l.Configure(full(dsr(vip)))
	l.StartAgents()
	awaitSurvival(l, web, l.Nodes...)
	open, holder := l.Connect(web, 10), l.Holder(vip)
	other, stranger := l.Others(holder)[0], l.AddHost("stranger", 201)
	sendTo(stranger, other)
	resume := other.Agent().Pause()
	stranger.Sh(forgedACKs)
	other.Prints("awk '{print $3, $6}' /proc/net/netfilter/nfnetlink_queue", "8192 808\n") // waiting, and dropped
	open.Use()
	resume()
	other.Prints("awk '{print $3}' /proc/net/netfilter/nfnetlink_queue", "0\n")
	open.Use()
}

var historyRounds = flag.Int("history.rounds", 12, "how many rounds TestConnectionsOutliveAnyHistory has")

// Each round changes the pods, opens connections, and ends in a fault. A pod dies only with its node.
func TestConnectionsOutliveAnyHistory(t *testing.T) {
	const most = 1000
	l := forwarding(t, lab.Options{})
	router := l.AddTopOfRack("")
	for range 3 {
		for _, n := range l.Nodes {
			l.Pods = append(l.Pods, n.AddPod())
		}
	}
	service := l.Service("web", l.Pods, lab.HTTP)
	l.Configure(lab.Data{"lbctl.yaml": "bgp: {asn: 64512, peers: {address: 192.0.2.250, asn: 64513, bfd: {interval: 1s}}}\n" + vips(dsr(vip), byBGP(routed)+", method: DSR, services: web")})
	l.StartAgents("--drain-timeout", "24h")
	var open lab.Connections
	for round := range *historyRounds {
		random := rand.New(rand.NewPCG(uint64(round), 0))
		listed, ready := []*lab.Pod{}, []string{}
		for i, p := range l.Pods {
			state := random.IntN(6)
			if i == round%len(l.Pods) {
				state = 5
			}
			if p.Terminating, p.Unready = state == 1, state == 2; state > 0 {
				listed = append(listed, p)
			}
			if state > 2 {
				ready = append(ready, p.IPv4)
			}
		}
		service.SetEndpoints(listed...)
		slices.Sort(ready)
		for _, n := range l.Nodes { // Only the pods on the node itself are reached by NAT.
			n.Prints(fmt.Sprintf(`ipvsadm -Ln -t %s | awk '$4 == 1 && ($3 == "Route" || /10.244.%d./) {sub(/:.*/, "", $2); print $2}' | LC_ALL=C sort`, web, n.Number), strings.Join(ready, "\n")+"\n")
		}
		router.Routes(routed, l.Nodes...)
		for open.Len() < most {
			open = open.And(l.Connect(web, 20)).And(l.Connect(routed+":80", 20))
		}

		victim, fault := l.Nodes[random.IntN(len(l.Nodes))], random.IntN(5)
		if fault < 2 {
			victim = l.Holder(vip)
		}
		t.Logf("round %d: fault %d on %s, with %d of %d listed pods ready", round, fault, victim, len(ready), len(listed))
		switch fault {
		case 0, 2:
			victim.Unplug()
			open.To(slices.DeleteFunc(slices.Clone(l.Pods), func(p *lab.Pod) bool { return p.Node != victim })...).Close()
			open = open.To(podsOff(l, victim)...)
			open.Use()
			victim.Plug()
		case 1:
			victim.Sh("lbctl drain || true; lbctl undrain")
		case 3:
			victim.StopAgent()
			victim.ResumeAgent()
		case 4:
			router.Sh("echo %d >/proc/sys/net/ipv4/fib_multipath_hash_fields", 16+random.IntN(16)) // the client's port, and some other fields
		}
		open.Use()
		open = open.CloseFirst(80)
	}
}
