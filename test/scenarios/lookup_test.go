//go:build lab

package scenarios

import (
	"fmt"
	"slices"
	"testing"

	"github.com/lbctl/lbctl/test/lab"
)

const dns = vip + ":53"

// awaitSurvival waits until each node says that a failover would cost web no connection.
func awaitSurvival(l *lab.Lab, nodes ...*lab.Node) {
	l.T.Helper()
	for _, n := range nodes {
		n.Await("test $(cat /proc/sys/net/ipv4/vs/sloppy_tcp) = 0 && lbctl explain %s | grep 'failover  *ok'", web)
	}
}

// The new holder remembers closed connections to its own pod, from the same ports.
func TestConnectionsFromReusedPortsOutliveAMove(t *testing.T) {
	l := forwarding(t, lab.Options{Nodes: 2})
	service := l.Service("web", l.Pods, lab.HTTP)
	l.Configure(lab.Data{vip: "web:DSR"})
	l.StartAgents()
	awaitSurvival(l, l.Nodes...)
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
	awaitSurvival(l, l.Nodes...)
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

func TestANodeForgetsTheConnectionsThatWereResetInItsAbsence(t *testing.T) {
	l := forwarding(t, lab.Options{Nodes: 2})
	survivor, victim := l.Nodes[0], l.Nodes[1]
	l.Service("web", l.Pods, lab.HTTP)
	l.Configure(full(dsr(vip), dsr(vip6)))
	l.StartAgents()
	awaitDirect(2, l.Nodes...)
	survivor.Await("lbctl move %s", vip)
	open := l.Connect(web, 20).And(l.Connect(web6, 20))
	open.To(l.Pods[0]).Close() // The victim may come back as the holder, and would count them.
	open = open.To(l.Pods[1])
	const count = "ipvsadm -Lnc | grep -c ESTABLISHED || true"
	l.Pods[1].Sh("nft 'table inet no-keepalives { chain out { type filter hook output priority 0; tcp flags == ack drop; }; }'")
	victim.Prints(count, fmt.Sprintln(open.Len()))
	victim.Unplug()
	open.AreReset()
	victim.Plug()
	victim.Prints(count, "0\n")
}

// The client uses the ports again while the node is being told of their resets.
func TestANodeForgetsNoConnectionThatIsNew(t *testing.T) {
	l := forwarding(t, lab.Options{})
	router, victim := l.AddTopOfRack(""), l.Nodes[1]
	l.Pods = append(l.Pods, victim.AddPod(), victim.AddPod())
	l.Service("routed", l.Pods, lab.HTTP)
	l.Configure(lab.Data{"lbctl.yaml": slowBFD + vips(byBGP(routed)+", method: DSR, services: routed")})
	l.StartAgents()
	awaitDirect(2, victim)
	for range 3 {
		router.Routes(routed, l.Nodes...)
		open := l.ConnectFromFixedPorts(routed+":80", 100)
		victim.Unplug()
		open.To(podsOn(l, victim)...).AreReset()
		open.Close()
		victim.Plug()
		open = l.ConnectFromFixedPorts(routed+":80", 100)
		victim.Await("! ipvsadm -Lnc | grep CLOSE")
		open.Use()
		open.Close()
	}
}

// The holder has looked them up after their pod left the Service.
func TestConnectionsToADrainingPodAreResetWhenItsNodeDies(t *testing.T) {
	l := forwarding(t, lab.Options{Nodes: 2})
	survivor, victim := l.Nodes[0], l.Nodes[1]
	service := l.Service("web", l.Pods[1:], lab.HTTP)
	l.Configure(full(dsr(vip)))
	l.StartAgents("--drain-timeout", "1h")
	victim.Await("lbctl move %s", vip)
	open, unready := l.Connect(web, 10), victim.AddPod()
	unready.Unready = true
	service.SetEndpoints(l.Pods[0], unready)
	l.Client.Answers(web+"/who", lab.Sees(client, l.Pods[0])...)
	survivor.Await("lbctl move %s", vip)
	open.Use()
	victim.Unplug()
	open.AreReset()
}

// The holder has looked the flows up while their node knew of other pods than it did.
func TestANodeForgetsTheFlowsToALaggingNodeThatDies(t *testing.T) {
	l := forwarding(t, lab.Options{Nodes: 2})
	survivor, victim := l.Nodes[0], l.Nodes[1]
	service := l.Service("web", l.Pods[1:], dnsPort)
	l.Configure(full(dsr(vip)))
	l.StartAgents()
	awaitDirect(1, survivor)
	l.SendTo(victim, vip)
	flows := l.Flows(dns, 4)
	victim.CutFromAPI(true)
	victim.AwaitLog("APIUnreachable")
	service.SetEndpoints(append(l.Pods, victim.AddPod())...)
	survivor.Await("ipvsadm -Sn | grep -- '-r %s:' && ! ipvsadm -Ln -u %s | grep 'Route *1'", l.Pods[0].IPv4, dns)
	l.SendTo(survivor, vip)
	flows.Use()
	victim.Unplug()
	flows.AreAnswered(l.Pods[0])
}

// The client's TTL makes its packets pass for those of a holder that is out of date.
func TestANodeForgetsWhatItsSecondTierHasPassedOn(t *testing.T) {
	l := forwarding(t, lab.Options{Nodes: 2})
	survivor, victim, friend := l.Nodes[0], l.Nodes[1], l.AddHost("friend", 201)
	l.Service("web", l.Pods[1:], lab.HTTP)
	l.Configure(full(dsr(vip)))
	l.StartAgents()
	awaitDirect(1, survivor)
	sendTo(friend, survivor)
	friend.Start(`echo 192 >/proc/sys/net/ipv4/ip_default_ttl
		exec python3 -c 'import signal, socket; s = socket.create_connection(("%s", 80)); signal.pause()'`, vip)
	const count = "ipvsadm -Lnc | grep -c 'ESTABLISHED 192.0.2.201' || true"
	survivor.Prints(count, "1\n")
	victim.Unplug()
	survivor.Prints(count, "0\n")
}

const syn, ack = 0x02, 0x10

// flood sends more packets than may wait for an agent, from a first port on and with some TCP flags, as if a holder had passed them on.
const flood = `python3 - <<END
import socket, struct
s = socket.socket(socket.AF_INET, socket.SOCK_RAW, socket.IPPROTO_TCP)
s.setsockopt(socket.IPPROTO_IP, socket.IP_TTL, 192)
for port in range(%[1]d, %[1]d + 9000):
    s.sendto(struct.pack("!HHIIBBHHH", port, 80, 1, 1, 0x50, %[2]d, 1000, 0, 0), ("192.0.2.10", 0))
END`

func TestAFloodOfUnknownPacketsIsBounded(t *testing.T) {
	l := forwarding(t, lab.Options{Nodes: 2})
	l.Service("web", l.Pods, lab.HTTP)
	l.Configure(full(dsr(vip)))
	l.StartAgents()
	awaitSurvival(l, l.Nodes...)
	open, holder := l.Connect(web, 10), l.Holder(vip)
	other, stranger := l.Others(holder)[0], l.AddHost("stranger", 201)
	transitions := l.Metric("lbctl_vrrp_transitions_total")
	stranger.Sh(flood, 30000, syn)
	open.Use()
	equal(t, "packets that new connections have sent to an agent", holder.Sh("awk '{print $8}' /proc/net/netfilter/nfnetlink_queue"), "0\n")
	equal(t, "VRRP transitions", l.Metric("lbctl_vrrp_transitions_total"), transitions)

	sendTo(stranger, other)
	resume := other.Agent().Pause()
	stranger.Sh(flood, 20000, ack)
	other.Prints("awk '{print $3, $6}' /proc/net/netfilter/nfnetlink_queue", "8192 808\n") // waiting, and dropped
	open.Use()
	resume()
	other.Prints("awk '{print $3}' /proc/net/netfilter/nfnetlink_queue", "0\n")
	open.Use()

	// An emulator may be too slow to reach a port's rate, so that is lowered. What is past it draws no reset.
	const port = "ip lbctl-lookup rates { " + vip + " . tcp . 80"
	const counts = "awk '{print $8}' /proc/net/netfilter/nfnetlink_queue; nstat -asz TcpOutRsts | awk '/Rsts/ {print $2}'"
	defer other.Agent().Pause()()
	other.Sh("nft 'delete element %s }; add element %[1]s limit rate 1/day burst 5 packets }'", port)
	var queued, resets int
	_, err := fmt.Sscan(other.Sh("%s", counts), &queued, &resets)
	equal(t, "error", err, nil)
	stranger.Sh(flood, 40000, ack)
	other.Prints(counts, fmt.Sprintf("%d\n%d\n", queued+5, resets))
	open.Use()
}

// insist sends on one UDP flow until it has an answer, and prints how many datagrams that took.
const insist = `python3 - <<END
import select, socket
s = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
s.connect(("192.0.2.10", 53))
for sent in range(1000, 1000000, 1000):
    for _ in range(1000):
        s.send(b"who")
    if select.select([s], [], [], 0)[0]:
        print(sent > 200000, file=open("/run/answered", "w"))
        break
END`

func TestAFloodOfNewFlowsGoesByTheHash(t *testing.T) {
	l := forwarding(t, lab.Options{Nodes: 2})
	l.Service("web", l.Pods, lab.HTTP).Patch(affinity)
	l.Service("dns", l.Pods, dnsPort)
	l.Configure(full("address: " + vip + ", services: [web, dns], method: DSR"))
	l.StartAgents()
	awaitSurvival(l, l.Nodes...)
	other, stranger := l.Others(l.Holder(vip))[0], l.AddHost("stranger", 201)
	transitions := l.Metric("lbctl_vrrp_transitions_total")
	stranger.Sh(flood, 30000, syn)
	l.Client.Answers(web+"/client", client)
	equal(t, "VRRP transitions", l.Metric("lbctl_vrrp_transitions_total"), transitions)

	// With the agent paused, only a packet that is past a limit gets to IPVS.
	sendTo(stranger, other)
	defer other.Agent().Pause()()

	stranger.Sh(flood, 20000, syn)
	other.Sh("test $(awk '{print $3}' /proc/net/netfilter/nfnetlink_queue) -ge 2048 && ipvsadm -Lnc | grep -q 192.0.2.201:2")
	stranger.Start(insist)
	stranger.Prints("cat /run/answered", "True\n")
}

func TestConnectionsThatEndOnTheHolderAreResetByTheNext(t *testing.T) {
	const tcpProxy, httpProxy = "192.0.2.13", "192.0.2.14"
	l := forwarding(t, lab.Options{Nodes: 2})
	victim := l.Nodes[0]
	l.Service("web", l.Pods[1:], lab.HTTP)
	l.Configure(full(entry(vip), proxied(tcpProxy), entry(httpProxy)+", method: HTTP"))
	l.StartAgents("--vrrp-groups", "1")
	victim.Await("lbctl move %s", vip)
	var open lab.Connections
	for _, addr := range []string{vip, tcpProxy, httpProxy} {
		l.Client.Reaches(addr+":80", l.Pods[1])
		open = open.And(l.Connect(addr+":80", 5))
	}
	victim.Unplug()
	l.Holder(vip, victim)
	open.AreReset()
}
