//go:build lab

package scenarios

import (
	"testing"

	"github.com/lbctl/lbctl/test/lab"
	"github.com/lbctl/lbctl/test/lab/wire"
)

const local = "spec: {externalTrafficPolicy: Local, ipFamilyPolicy: RequireDualStack}"

func TestBesideCalico(t *testing.T) {
	const guarded = "192.0.2.11"
	l := forwarding(t, lab.Options{Nodes: 2})
	stranger := l.AddHost("stranger", 202)
	l.AddUsualRules()
	l.LoadBalancer("local", local, l.Pods[:1], lab.HTTP, dnsPort)
	l.Service("web", l.Pods, lab.HTTP, dnsPort)
	l.Configure(lab.Data{"lbctl.yaml": lanPool + vips(dsr(vip), dsr(vip6), entry(guarded)+", sourceRanges: "+client)})
	l.StartAgents()
	awaitDirect(2*2, l.Nodes[0])
	awaitDirect(2*2*2, l.Nodes[1]) // With no pod of the local Service, it passes that on too.
	l.AwaitEligible("192.0.2.100")
	l.ImitateCalico(client, client6)

	// The policy holds for each method that keeps the client's address.
	for _, c := range []struct {
		host, from string
		pods       []*lab.Pod
	}{{vip, client, l.Pods}, {"[" + vip6 + "]", client6, l.Pods}, {"192.0.2.100", client, l.Pods[:1]}, {"[2001:db8::101]", client6, l.Pods[:1]}} {
		for _, target := range []string{c.host + ":80/who", "udp/" + c.host + ":53/who"} {
			l.Client.Answers(target, lab.Sees(c.from, c.pods...)...)
			stranger.NeverGets(target, 6)
		}
	}
	_, err := l.Client.Tally(web, 30)
	equal(t, "error with DSR", err, nil)
	for _, pod := range l.Pods { // Calico sets a bit on their packets, and accepts them.
		pod.Reaches(web, l.Pods...)
		pod.Node.Reaches(web, l.Pods...)
	}

	// Its pre-DNAT accept opens nothing.
	for _, n := range l.Nodes {
		n.Listen(2222)
		n.Sh("iptables -t nat -A PREROUTING -m addrtype --dst-type LOCAL -p tcp --dport 30080 -j DNAT --to-destination %s:2222", n.IPv4)
		l.Client.Answers(n.IPv4+":30080", n.Name+":2222")
	}
	l.Client.Reaches(guarded+":80", l.Pods...)
	stranger.NeverGets(guarded+":80", 2)
	l.Client.NeverGets(guarded+":2222", 2)
	l.Client.NeverGets(guarded+":30080", 2)
	says(l, onNode(l.Nodes[0], "lbctl doctor"), 0, `^CNI +ok +Calico, with NetworkPolicy by Calico`, `^method DSR +ok`, `^method DR +limited +clients pass`)

	// The links are repaired. Without them the stranger gets in, and with DR that is reported.
	node := l.Nodes[0]
	node.Sh("ip link delete lbctl-in")
	node.AwaitLog("repaired drift", "link lbctl-out")
	stranger.NeverGets("192.0.2.100:80", 2)
	node.StopAgent()
	l.Service("same-port", l.Pods, lab.Port{Protocol: "TCP", Number: wire.HTTPPort, Target: wire.HTTPPort})
	l.Configure(lab.Data{"192.0.2.12": "same-port:DR", "lbctl.yaml": lanPool + vips(dsr(vip))})
	node.StartAgent("--recirculate=false")
	stranger.Reaches("192.0.2.100:80", l.Pods[0])
	says(l, onNode(node, "lbctl doctor"), 2, `^PolicyBypassed DR.*use DSR`, `^method Local +limited +clients pass`)
	awaitDirect(2+2, node) // With DR, that includes a node's own pod.
	awaitDirect(2+2+2*2, l.Nodes[1])

	// A neighbour that does break the path breaks the probes too.
	holder := l.Holder(vip)
	holder.Sh("iptables -t mangle -I OUTPUT -d %s -m comment --comment cali:lab -j MARK --set-xmark 0x100000/0x100000", vip)
	holder.Await("! ipvsadm -Ln -t %s | grep Route", web)
	holder.Await("ipvsadm -Ln -t %s | grep Tunnel", web)
	l.Client.Answers(web+"/who", lab.Sees(client, l.Pods...)...)
}

func TestBesideCiliumsHostRouting(t *testing.T) {
	l := forwarding(t, lab.Options{Nodes: 2})
	node := l.Nodes[0]
	for _, pod := range l.Pods {
		pod.ImitateHostRouting()
	}
	l.LoadBalancer("local", local, l.Pods[:1], lab.HTTP)
	l.Service("web", l.Pods, lab.HTTP)
	l.Configure(lab.Data{"lbctl.yaml": lanPool + vips(dsr(vip))})
	l.StartAgents()
	l.Client.Answers("192.0.2.100:80/who", lab.Sees("10.244.1.1", l.Pods[0])...)
	l.Client.Reaches(web, l.Pods...)
	says(l, onNode(node, "lbctl doctor"), 2, `^HostRouting node1.*bpf.hostLegacyRouting`, `^method Local +limited +pods see the node`, `^method NAT +ok`)

	node.Sh("tc qdisc delete dev %s ingress", l.Pods[0].Link())
	node.StopAgent()
	node.ResumeAgent()
	l.Client.Answers("192.0.2.100:80/who", lab.Sees(client, l.Pods[0])...)
}

// talosBus stands in for the socket that a second client can hang.
const talosBus = `mkdir -p /run/dbus; exec /usr/bin/python3 -uSc '
import socket
bus = socket.socket(socket.AF_UNIX)
bus.bind("/run/dbus/system_bus_socket")
bus.listen()
bus.accept()
print("a second client")'`

func TestBesideKubeRouterNetworkdAndTalos(t *testing.T) {
	l := forwarding(t, lab.Options{Nodes: 1})
	node := l.Nodes[0]
	bus := node.Start(talosBus)
	node.Await("test -S /run/dbus/system_bus_socket")
	l.Service("web", l.Pods, lab.HTTP, dnsPort)
	l.Service("busy", l.Pods, lab.Port{Protocol: "TCP", Number: 2222, Target: wire.HTTPPort})
	l.Configure(full(entry(vip), dsr(vip6), "address: "+sameGroup+", services: [busy]"))
	l.StartAgents()
	l.Client.Reaches(web6, l.Pods...)

	says(l, onNode(node, "lbctl doctor"), 0, `^firewalld +ok +does not run`)
	equal(t, "the output of Talos's bus", bus.Output(), "")

	// networkd spares only what is the kernel's.
	equal(t, "what networkd would delete", node.Sh(`for family in -4 -6; do ip -d $family rule; ip -d $family route show table all | grep 'table 1[01]'; done | grep -v 'proto kernel' || true`), "")

	// Its policy controller, which k3s has too, wants to be first. A lost rule shows that lbctl has looked since.
	node.Sh(`for chain in INPUT FORWARD OUTPUT; do iptables -N KUBE-ROUTER-$chain; iptables -I $chain -j KUBE-ROUTER-$chain; done
		iptables -t nat -F LBCTL-SNAT`)
	node.AwaitLog("repaired drift", "LBCTL-SNAT")
	equal(t, "kube-router's jumps in first place", node.Sh("for chain in INPUT FORWARD OUTPUT; do iptables -S $chain 1; done | grep -c KUBE-ROUTER"), "3\n")

	// Its service proxy deletes what it does not know. HAProxy's connections outlast that.
	node.Sh("ip link add kube-dummy-if type veth; ipvsadm -C")
	node.AwaitLog("KubeRouterConflict", "--excluded-cidrs")
	l.Client.Reaches(web, l.Pods...)
	node.Listen(2222) // HAProxy cannot have this port, so its VIP stays with IPVS.
	node.Sh("ipvsadm -C")
	node.AwaitLog("KubeRouterConflict", "HAProxy serves")
	node.Await("! ipvsadm -Ln -t %s", web)
	node.AwaitLog("ApplyFailed", sameGroup)
	l.Client.Reaches(sameGroup+":2222", l.Pods...)
	l.Client.Reaches(web, l.Pods...)
	open := l.Connect(web, 3)
	node.Sh("ipvsadm -C")
	l.Client.Answers("udp/"+vip+":53", lab.Greetings(wire.UDPPort, l.Pods...)...)
	open.Use()
}
