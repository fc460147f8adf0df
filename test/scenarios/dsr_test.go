//go:build lab

package scenarios

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/lbctl/lbctl/test/lab"
	"github.com/lbctl/lbctl/test/lab/wire"
)

const client, client6 = "192.0.2.200", "2001:db8::f:fe"

var dnsPort = lab.Port{Protocol: "UDP", Number: 53, Target: wire.UDPPort}

func dsr(addr string) string { return entry(addr) + ", method: DSR" }

// awaitDirect waits until the nodes' first tiers route that many backends directly.
func awaitDirect(count int, nodes ...*lab.Node) {
	for _, n := range nodes {
		n.Await("test $(ipvsadm -Sn | grep -c '^-a -[^f].* -g -w 1') = %d", count)
	}
}

func TestDSR(t *testing.T) {
	t.Parallel()
	for _, network := range []string{"routed", "overlay"} {
		t.Run(network, func(t *testing.T) {
			l := forwarding(t, lab.Options{})
			if l.AddUsualRules(); network == "overlay" {
				l.UseOverlay()
			}
			far := l.AddFarClient()
			l.Service("web", l.Pods, lab.HTTP, dnsPort)
			l.Configure(lab.Data{vip: "default/web:DSR", "lbctl.yaml": vips(dsr(vip6))})
			l.StartAgents("--tunnels=false")
			awaitDirect(2*2*2, l.Nodes...)  // pods elsewhere, ports, families
			for _, n := range l.Nodes[1:] { // Calico comes first, and accepts what it knows.
				n.Sh("for tool in iptables ip6tables; do $tool -t mangle -I PREROUTING -m conntrack --ctstate RELATED,ESTABLISHED -m comment --comment cali:lab -j ACCEPT; done")
			}

			for target, addr := range map[string]string{web: client, web6: client6} {
				l.Client.Answers(target+"/who", lab.Sees(addr, l.Pods...)...)
				l.Client.Answers("udp/"+strings.Replace(target, ":80", ":53/who", 1), lab.Sees(addr, l.Pods...)...)
				for _, pod := range l.Pods { // on the holder and off it, and each among its own backends
					pod.Reaches(target, l.Pods...)
					pod.Node.Reaches(target, l.Pods...)
				}
				far.Transfers(target, 10_000_000, l.Pods...)
			}
			nftReadsAll(l.Nodes[0])
			connectionsOutliveTheHolder(l)
			if network == "overlay" {
				strictRPFilterIsNamed(l)
			}
		})
	}
}

func connectionsOutliveTheHolder(l *lab.Lab) {
	l.T.Helper()
	both := []lab.Connections{l.Connect(web, 30).Listening(6), l.Connect(web6, 30)}
	first := l.Holder(vip)
	first.Sh("lbctl drain; lbctl undrain")
	for _, open := range both {
		open.Use()
	}
	second := l.Holder(vip, first)
	second.Unplug()
	for _, open := range both {
		open.To(podsOff(l, second)...).Use()
		open.Close()
	}
	l.Client.Answers(web+"/who", lab.Sees(client, podsOff(l, second)...)...)
	second.Plug()
	l.Client.Answers(web+"/who", lab.Sees(client, l.Pods...)...)
}

func strictRPFilterIsNamed(l *lab.Lab) {
	l.T.Helper()
	holder := l.Holder(vip)
	strict := l.Others(holder)[0]
	strict.Sh("echo 1 >/proc/sys/net/ipv4/conf/overlay/rp_filter")
	strict.AwaitLog("StrictRPFilter", "net.ipv4.conf.overlay.rp_filter=2")
	holder.AwaitMetric(`lbctl_problems{code="ReachedByNAT"}`, 2)
	l.Client.Answers(web+"/who", append(lab.Sees(client, podsOff(l, strict)...), lab.Sees(fmt.Sprintf("10.244.%d.0", holder.Number), l.Pods[strict.Number-1])...)...)
}

func TestDSRFallsBackToNAT(t *testing.T) {
	l := forwarding(t, lab.Options{})
	holder, routed, plain := l.Nodes[0], l.Nodes[1], l.Nodes[2]
	seen := func(by ...string) {
		t.Helper()
		for i, addr := range by {
			by[i] = lab.Sees(addr, l.Pods[i])[0]
		}
		l.Client.Answers("192.0.2.100:80/who", by...)
	}
	l.Configure(lab.Data{"lbctl.yaml": lanPool})
	service := l.LoadBalancer("web", annotated("lbctl.io/method: dsr"), l.Pods, lab.HTTP)
	holder.StartAgent("--tunnels=false")
	seen(client, holder.IPv4, holder.IPv4)
	holder.AwaitLog("ReachedByNAT", "the pods on "+plain.Name)
	routed.StartAgent()
	seen(client, client, holder.IPv4)

	// A router sends each packet by its own destination, which is back to the holder.
	l.AddHost("router", 202).Sh("echo 1 >/proc/sys/net/ipv4/ip_forward; echo 0 | tee /proc/sys/net/ipv4/conf/*/send_redirects; ip route add 10.244.2.0/24 via %s", routed.IPv4)
	holder.Sh("ip route replace 10.244.2.0/24 via 192.0.2.202")
	seen(client, holder.IPv4, holder.IPv4)
	holder.RestoreRoutes()
	seen(client, client, holder.IPv4)

	// A slip in the annotation changes nothing.
	open := l.Connect("192.0.2.100:80", 10)
	service.Patch(`{"metadata": {"annotations": {"lbctl.io/method": "DRS"}}}`)
	service.Await("InvalidRequest")
	seen(client, client, holder.IPv4)
	open.Use()

	// A node that has lost sight of its pods is passed by.
	routed.CutFromAPI(true)
	routed.AwaitLog("APIUnreachable")
	l.Pods[1] = routed.AddPod()
	service.SetEndpoints(l.Pods...)
	seen(client, holder.IPv4, holder.IPv4)
}

// sendTo has a host send all of the VIP's packets to one node.
func sendTo(h *lab.Host, n *lab.Node) {
	h.Sh("ip neighbour replace %s lladdr %s dev eth0", vip, lab.MAC(n.Number))
}

func TestDSRNeitherLoopsNorLeaks(t *testing.T) {
	l := forwarding(t, lab.Options{Nodes: 2})
	friend, stranger := l.AddHost("friend", 201), l.AddHost("stranger", 202)
	l.Service("web", l.Pods, lab.HTTP)
	l.Configure(full(dsr(vip) + ", sourceRanges: 192.0.2.201"))
	l.StartAgents()
	awaitDirect(1, l.Nodes...)

	// Straight to the node that is no holder, also with the TTL of a node's own packets.
	other := l.Others(l.Holder(vip))[0]
	other.Listen(2222)
	for _, ttl := range []int{192, 64} {
		for _, h := range []*lab.Host{friend, stranger} {
			h.Sh("echo %d >/proc/sys/net/ipv4/ip_default_ttl", ttl)
			sendTo(h, other)
		}
		_, err := friend.Tally(web, 2)
		equal(t, "the error of a client in range", err, nil)
		stranger.Fails(web, "timeout")
		friend.Fails(vip+":2222", "timeout")
	}

	// With the agents stopped, each node is told that the only pod is on the other.
	for i, n := range l.Nodes {
		n.StopAgent()
		n.Sh(`ipvsadm -Sn | sed '/ %s:/d; s/-g -w 0/-m -w 1/' >/run/table; ipvsadm -C; ipvsadm -R </run/table
			ipvsadm -Ln -t %s | grep Route`, l.Pods[i].IPv4, web)
	}
	for _, holder := range l.Nodes { // first one holder, then two
		holder.Sh("ip address add %s/32 dev eth0", vip)
		for i, n := range l.Nodes {
			sendTo(friend, n)
			friend.Reaches(web, l.Pods[i]) // passed on once, and sent back by NAT
		}
	}

	// A node that takes nothing in sends it all back, but not for long.
	const dropped = "iptables -t mangle -S LBCTL-RELAY -v | grep 'twice already' | grep %s -- '-c 0 0'"
	l.Nodes[0].Sh(dropped, "")
	l.Nodes[1].Sh("ip address delete %s/32 dev eth0; ip rule delete table 109000000; iptables -I FORWARD -j ACCEPT", vip)
	sendTo(friend, l.Nodes[0])
	friend.Fails(web, "timeout")
	l.Nodes[0].Sh(dropped, "-v")
}

// The flows come through a node that has yet to learn that the other's only pod is terminating.
func TestDSRSendsNoFlowBackToAStaleNode(t *testing.T) {
	l := forwarding(t, lab.Options{Nodes: 2})
	stale, informed, friend := l.Nodes[0], l.Nodes[1], l.AddHost("friend", 201)
	service := l.Service("web", l.Pods, dnsPort)
	l.Configure(full(dsr(vip)))
	l.StartAgents()
	awaitDirect(1, l.Nodes...)
	stale.StopAgent()
	l.Pods[1].Terminating = true
	service.SetEndpoints(l.Pods...)
	informed.Await("ipvsadm -Sn | grep -- '-u %s -r %s:.* -w 0'", dns, l.Pods[1].IPv4)
	sendTo(friend, stale)
	_, err := friend.Tally("udp/"+dns, 20)
	equal(t, "the error of a new flow", err, nil)
	friend.Answers("udp/"+dns, lab.Greetings(wire.UDPPort, l.Pods...)...)
}

func TestDSRWithStrictRPFilterOnAnotherLink(t *testing.T) {
	l := forwarding(t, lab.Options{Nodes: 2})
	l.Service("web", l.Pods, lab.HTTP)
	l.Configure(full(dsr(onB)))
	l.StartAgents("--tunnels=false")
	l.Client.Answers(onB+":80/who", lab.Sees("198.51.100.200", l.Pods...)...)
	strict := l.Others(l.Holder(onB))[0]
	strict.Sh("echo 1 >/proc/sys/net/ipv4/conf/eth0/rp_filter")
	strict.AwaitLog("StrictRPFilter", "net.ipv4.conf.eth0.rp_filter=2")
	l.Client.Reaches(onB+":80", l.Pods...)
}

// TestDSRLife has all that NAT does for a VIP's backends, then takes DSR away.
func TestDSRLife(t *testing.T) {
	l := forwarding(t, lab.Options{Nodes: 2})
	const state = "ipvsadm -Sn | sort; iptables-save | grep '^-A' | sort; ipset save | grep ^add | sort; ip rule; ip route show table all | grep 'table 10' | sort"
	node := l.Nodes[0]
	pods := append([]*lab.Pod{l.Nodes[0].AddPod(), l.Nodes[1].AddPod()}, l.Pods...)
	untouched := node.Sh(wholeState)
	service := l.Serve(vip)
	withNAT := node.Sh(state)
	checked := dsr(vip) + ", check: {type: http, path: /ready, interval: 1s, timeout: 5s}"
	l.Configure(full(checked))
	awaitDirect(1, l.Nodes...)

	withDSR := node.Sh(state)
	for _, drift := range []string{"ipvsadm -C; ipset flush", "iptables -t mangle -F; iptables -t raw -F; ip route flush table 109000000; ip rule delete table 109000000"} {
		node.Sh("%s", drift)
		node.Prints(state, withDSR)
	}
	l.Client.Answers(web+"/who", lab.Sees(client, l.Pods...)...)

	open := l.Connect(web, 20)
	for _, n := range l.Nodes {
		n.StopAgent()
		n.ResumeAgent()
		equal(t, "IPVS writes after a restart", n.Metric("lbctl_ipvs_writes_total"), 0)
	}
	open.Use()

	far := podsOff(l, l.Holder(vip))[0]
	near := podsOff(l, far.Node)[0]
	far.SetReady(false)
	l.Client.Reaches(web, near)
	far.SetReady(true)
	l.Client.Reaches(web, l.Pods...)
	far.Terminating = true
	service.SetEndpoints(l.Pods...)
	l.Client.Reaches(web, near)
	open.Use()
	open.Close()
	far.Terminating = false
	service.SetEndpoints(l.Pods...)

	service.SetEndpoints(pods...)
	service.Patch(`{"spec": {"sessionAffinity": "ClientIP"}}`)
	for _, n := range l.Nodes {
		n.Await("ipvsadm -Ln | grep persistent")
	}
	sticky := map[string]bool{}
	for _, n := range l.Nodes { // It holds from either holder.
		n.Sh("lbctl drain; lbctl undrain")
		tally, err := l.Client.Tally(web+"/who", 8)
		equal(t, "error", err, nil)
		for answer := range tally {
			sticky[answer] = true
		}
	}
	equal(t, fmt.Sprint("pods among ", sticky), len(sticky), 1)
	service.Patch(`{"spec": {"sessionAffinity": "None"}}`)
	service.SetEndpoints(l.Pods...)

	l.Configure(full(entry(vip)))
	node.Prints(state, withNAT)
	l.Client.Reaches(web, l.Pods...)
	l.Configure(full(dsr(vip), dsr(vip6)))
	awaitDirect(2, node)
	node.StopAgent()
	node.Sh("rm -r %s; lbctl cleanup --state-dir %[1]s", lab.StateDir) // from the kernel's record alone
	equal(t, "after the cleanup", node.Sh(wholeState), untouched)
}

func TestDSRRollingUpdateFailsNoConnection(t *testing.T) {
	l := forwarding(t, lab.Options{Nodes: 2})
	service := l.Service("web", l.Pods, lab.HTTP)
	l.Configure(full(dsr(vip)))
	l.StartAgents()
	awaitDirect(1, l.Nodes...)
	traffic := l.Steady(web)
	l.RollPods(service, traffic)
	traffic.StopClean()
}

func TestDSRDropsNoSYNFromAReusedPort(t *testing.T) {
	l := forwarding(t, lab.Options{Nodes: 2})
	service := l.Service("web", l.Pods, lab.HTTP)
	l.Configure(nil)
	l.StartAgents()

	// It has few ports and never repeats a SYN. The pod closes first, which frees the port at once.
	const requests = "curl -sS --fail-early --connect-timeout 20 -H 'Connection: close' --ignore-content-length 'http://%s/[1-40]'"
	busy := l.AddHost("busy", 201)
	busy.Sh(`sysctl -w net.ipv4.ip_local_port_range="40000 40019"`)
	repeatNoSYN(busy)
	for addr, target := range map[string]string{vip: web, vip6: web6} {
		l.Configure(full(dsr(addr)))
		l.Client.Answers(target+"/who", lab.Sees(map[string]string{vip: client, vip6: client6}[addr], l.Pods...)...)
		busy.Sh(requests, target)

		holder := l.Holder(addr)
		far, writes := podsOff(l, holder)[0], holder.Metric("lbctl_ipvs_writes_total")
		far.Terminating = true
		service.SetEndpoints(l.Pods...)
		holder.AwaitMetric("lbctl_ipvs_writes_total", writes+1)
		l.Client.Reaches(target, podsOff(l, far.Node)...)
		busy.Sh(requests, target)

		far.Terminating = false
		service.SetEndpoints(l.Pods...)
	}
}

func TestDR(t *testing.T) {
	l := forwarding(t, lab.Options{Nodes: 2})
	// The backends have the VIPs themselves, and keep quiet about them.
	const carry = "echo 1 >/proc/sys/net/ipv4/conf/all/arp_ignore; echo 2 >/proc/sys/net/ipv4/conf/all/arp_announce; ip address add 192.0.2.10/32 dev lo; ip address add 2001:db8::10/128 dev lo"
	for i, name := range []string{"a", "b"} {
		server := l.AddHost(name, 51+i)
		server.Sh(carry)
		server.Listen(7000)
	}
	for _, pod := range l.Pods {
		pod.Sh("ip address add 192.0.2.10/32 dev lo; echo 2 >/proc/sys/net/ipv4/conf/all/arp_announce")
		pod.Node.Sh("echo 1 >/proc/sys/net/ipv4/conf/all/accept_local; iptables -A FORWARD -s %s -j ACCEPT", vip)
	}
	l.Service("web", l.Pods, lab.Port{Protocol: "TCP", Number: wire.HTTPPort, Target: wire.HTTPPort}, otherPort)
	l.Configure(full(entry(vip)+", method: DR, scheduler: mh, ports: [{port: 7000, backends: [192.0.2.51, 192.0.2.52]}]",
		"address: '2001:db8::10', method: DR, ports: [{port: 7000, backends: ['2001:db8::51', '2001:db8::52']}]"))
	l.StartAgents()
	l.Client.Answers(vip+":7000/who", "a "+client, "b "+client)
	l.Client.Answers("["+vip6+"]:7000/who", "a "+client6, "b "+client6)
	l.Client.Answers(vip+":8080/who", lab.Sees(client, l.Pods...)...)
	for _, n := range l.Nodes {
		n.Answers("["+vip6+"]:7000", "a:7000", "b:7000")
	}
	l.Client.Answers(vip+":81", lab.Greetings(wire.OtherPort, l.Pods...)...)
	l.Nodes[0].AwaitLog("ReachedByNAT", "DR cannot change the port")

	open, first := l.Connect(vip+":7000", 20), l.Holder(vip)
	first.Unplug()
	l.Holder(vip, first)
	open.Use()
	_, err := l.Client.Fetch(vip+":7000", 10*time.Second)
	equal(t, "error after the move", err, nil)
}

// nftReadsAll has nft list a node's rules. firewalld reads them with nft's library, and ends if that aborts.
func nftReadsAll(n *lab.Node) {
	n.Sh("nft list ruleset >/run/ruleset; nft --json list ruleset >/run/ruleset; grep -q lbctl-lookup /run/ruleset")
}
