//go:build lab

package scenarios

import (
	"fmt"
	"testing"

	"github.com/lbctl/lbctl/test/lab"
	"github.com/lbctl/lbctl/test/lab/wire"
)

func TestDeadNodes(t *testing.T) {
	l := forwarding(t, lab.Options{})
	// Neither of these runs lbctl, and the second never answers a ping.
	plain, shy := l.AddNode(), l.AddNode()
	shy.Sh("echo 1 >/proc/sys/net/ipv4/icmp_echo_ignore_all")
	l.Pods = append(l.Pods, plain.AddPod(), shy.AddPod())
	l.Nodes = l.Nodes[:3]
	l.Service("web", l.Pods, lab.HTTP, lab.Port{Protocol: "UDP", Number: 53, Target: wire.UDPPort})
	l.Configure(allToWeb(vip))
	l.StartAgents()
	l.Client.Reaches(web, l.Pods...)

	for _, victim := range []*lab.Node{plain, l.Others(l.Holder(vip))[0], l.Holder(vip)} {
		victim.Unplug()
		l.Client.Reaches(web, podsOff(l, victim)...)
		l.Client.Answers("udp/"+vip+":53", lab.Greetings(wire.UDPPort, podsOff(l, victim)...)...)
		l.Holder(vip).AwaitLog("NodeDead", victim.Name)
		victim.Plug()
		l.Client.Reaches(web, l.Pods...)
	}

	// An agent that restarts remembers that the dead node used to answer.
	plain.Unplug()
	restarted := l.Nodes[0]
	restarted.StopAgent()
	restarted.ResumeAgent()
	restarted.Reaches(web, podsOff(l, plain)...)
	plain.Plug()

	l.Kubectl("delete", "node", shy.Name)
	l.Client.Reaches(web, podsOff(l, shy)...)

	// If every backend looks dead, the probes are doubted.
	l.Service("web", l.Pods[3:4], lab.HTTP)
	plain.Sh("echo 1 >/proc/sys/net/ipv4/icmp_echo_ignore_all")
	l.Holder(vip).AwaitMetric(`lbctl_problems{code="NodeDead"}`, 1)
	l.Client.Reaches(web, l.Pods[3])
}

func TestAPortThatWaitedForADeadNodeConnectsAtOnce(t *testing.T) {
	l := forwarding(t, lab.Options{Nodes: 1})
	holder, victim := l.Nodes[0], l.AddNode()
	l.Nodes = l.Nodes[:1]
	far, busy := victim.AddPod(), l.AddHost("busy", 201)
	service := l.Service("web", []*lab.Pod{far}, lab.HTTP)
	l.Configure(full(entry(vip), entry(vip6)))
	l.StartAgents("--probe-pods=false")
	const request = "curl -sS --local-port 4000%d --connect-timeout %d http://%s"
	targets := []string{web, web6}
	for _, target := range targets {
		l.Client.Reaches(target, far)
	}
	open := l.Connect(web, 1)

	victim.Sh("for tool in iptables ip6tables; do $tool -I FORWARD -p tcp --syn -j DROP; done")
	for i, target := range targets {
		busy.Sh("! "+request, i, 1, target)
	}
	const waiting = "{ conntrack -L -f ipv4; conntrack -L -f ipv6; } 2>/dev/null | grep SYN_SENT | grep -c 'sport=4000[01] dport=80 ' || true"
	holder.Prints(waiting, "2\n")
	service.SetEndpoints(far, l.Pods[0])
	victim.Unplug()
	holder.Prints(waiting, "0\n")

	repeatNoSYN(busy)
	for i, target := range targets {
		busy.Sh(request, i, 20, target)
	}
	victim.Plug()
	open.Use() // What had an answer is kept.
}

func TestBackendChecks(t *testing.T) {
	l := forwarding(t, lab.Options{Nodes: 1})
	node := l.Nodes[0]
	good, bad := l.Pods[0], node.AddPod()
	both := []*lab.Pod{good, bad}
	l.Service("web", both, lab.HTTP, lab.Port{Protocol: "UDP", Number: 53, Target: wire.UDPPort})
	l.Configure(full(
		entry(vip)+", check: {type: http, path: /ready, interval: 300ms, timeout: 5s, rise: 2, fall: 2}",
		entry("192.0.2.11")+", check: tcp",
		fmt.Sprintf("address: 192.0.2.12, ports: [{port: 8443, backends: [%s, %s]}], check: {type: https, path: /ready, timeout: 5s}", good.IPv4, bad.IPv4)))
	l.StartAgents()
	inTLS := "ipvsadm -Ln -t 192.0.2.12:8443 | grep -E '%s:8443 +Masq +1'"
	l.Client.Reaches(web, both...)
	node.Await(inTLS, bad.IPv4)

	bad.SetReady(false)
	l.Client.Reaches(web, good)
	node.Await("! "+inTLS, bad.IPv4)
	node.AwaitLog("CheckFailing", bad.IPv4, "status 503")
	outsider := l.AddHost("outsider", 201)
	equal(t, "answers over TLS", outsider.Sh("for n in 1 2; do curl -sk https://192.0.2.12:8443; done | uniq"), wire.Greeting(good.Name, wire.TLSPort)+"\n")
	l.Client.Reaches("192.0.2.11:80", both...)
	l.Client.Answers("udp/"+vip+":53", lab.Greetings(wire.UDPPort, both...)...)

	bad.SetReady(true)
	l.Client.Reaches(web, both...)
	bad.Kill()
	l.Client.Reaches("192.0.2.11:80", good)
}

func TestRollingUpdateFailsNoConnection(t *testing.T) {
	l, service := serving(t)
	traffic := l.Steady(web)
	l.RollPods(service, traffic)
	traffic.StopClean()
	l.Client.Reaches(web, l.Pods...)
}
