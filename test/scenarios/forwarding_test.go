//go:build lab

package scenarios

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/lbctl/lbctl/test/lab"
	"github.com/lbctl/lbctl/test/lab/wire"
)

func TestPodsAndServiceComeAndGo(t *testing.T) {
	inModes(t, forwarding, opposites, 3, func(t lab.T, l *lab.Lab, m mode) {
		vip, web := m.vip, m.port("80")
		service := l.Serve(vip, m.flags...)
		loads, watch := l.Metric("lbctl_keepalived_loads_total"), l.WatchHolders(vip)

		for _, n := range []int{1, 3, 1} {
			service.SetEndpoints(l.Pods[:n]...)
			l.Client.Reaches(web, l.Pods[:n]...)
		}
		service.SetEndpoints()
		l.Client.Fails(web, "refused")

		l.Kubectl("delete", "service", "web")
		l.Holder(vip).Await("! ipvsadm -Ln | grep -F %s", web)
		l.Holder(vip).AwaitLog("ServiceMissing", "default/web")
		l.Service("web", l.Pods, lab.HTTP)
		l.Client.Reaches(web, l.Pods...)

		stayed(t, watch())
		equal(t, "keepalived loads", l.Metric("lbctl_keepalived_loads_total"), loads)
	})
}

func TestDownloadOutlivesItsPod(t *testing.T) {
	inModes(t, forwarding, opposites, 3, func(_ lab.T, l *lab.Lab, m mode) {
		web, service := m.port("80"), l.Serve(m.vip, m.flags...)
		old, idle, holder := l.Pods[0], l.Pods[1], l.Holder(m.vip)
		entry := func(p *lab.Pod) string { return fmt.Sprintf("ipvsadm -Ln | grep -F '%s:8080'", m.of(p.IPv4, p.IPv6)) }
		service.SetEndpoints(old)
		l.Client.Reaches(web, old)
		download := l.Connect(web, 1).Listening(1)
		holder.Await("%s | grep -E 'Masq +1 +1 '", entry(old))

		old.Terminating = true
		service.SetEndpoints(l.Pods...)
		holder.Await("%s | grep -E 'Masq +0 +1 '", entry(old))
		l.Client.Reaches(web, l.Pods[1:]...)

		// Two pods go at once. When the one with no connection has left the table, the other is still in it.
		service.SetEndpoints(l.Pods[2])
		holder.Await("! %s", entry(idle))
		download.Use()
		holder.Sh("%s | grep -E 'Masq +0 +1 '", entry(old))
		download.Close()
		holder.Await("! %s", entry(old))
	})
}

func TestProtocolsPortsAndServices(t *testing.T) {
	l := forwarding(t, lab.Options{Nodes: 2})
	udp := lab.Port{Protocol: "UDP", Number: 53, Target: wire.UDPPort}
	service := l.Service("web", l.Pods, lab.HTTP, lab.Port{Protocol: "TCP", Number: 81, Target: wire.OtherPort})
	dns := l.Service("dns", l.Pods, udp, lab.Port{Protocol: "SCTP", Number: 99, Target: wire.SCTPPort})
	l.Service("rival", l.Pods[:1], lab.HTTP)
	l.Configure(lab.Data{vip: "web, default/dns:nat\r\nrival\n", "lbctl.yaml": vips("address: '2001:db8::10', services: [web, dns]")})
	l.StartAgents()
	outsider := l.AddHost("outsider", 201) // the client's own kernel may lack SCTP

	for _, host := range []string{vip, "[" + vip6 + "]"} {
		l.Client.Reaches(host+":80", l.Pods...)
		l.Client.Answers(host+":81", lab.Greetings(wire.OtherPort, l.Pods...)...)
		l.Client.Answers("udp/"+host+":53", lab.Greetings(wire.UDPPort, l.Pods...)...)
		outsider.Answers("sctp/"+host+":99", lab.Greetings(wire.SCTPPort, l.Pods...)...)
	}
	l.Nodes[0].AwaitLog("PortClash", "default/rival", web)

	// A named target port can be another number on another pod.
	service.SetEndpoints(l.Pods[0])
	service.Ports = []lab.Port{{Protocol: "TCP", Number: 80, Target: wire.OtherPort}}
	service.SetSlice("second", l.Pods[1])
	l.Client.Answers(web, l.Pods[0].Name, wire.Greeting(l.Pods[1].Name, wire.OtherPort))

	// A busy UDP flow leaves a terminating pod.
	flow, err := l.Dial("udp", vip+":53")
	equal(t, "dial error", err, nil)
	defer func() { _ = flow.Close() }()
	for i, pod := range l.Pods {
		pod.Terminating, l.Pods[1-i].Terminating = false, true
		dns.SetEndpoints(l.Pods...)
		l.Eventually("the flow is on "+pod.Name, func() error {
			answer, err := wire.Exchange(flow, "", time.Second)
			if err == nil && answer != wire.Greeting(pod.Name, wire.UDPPort) {
				err = errors.New("it is on " + answer)
			}
			return err
		})
	}
}

func TestAffinityAndSchedulers(t *testing.T) {
	l, node := alone(t)
	pods := []*lab.Pod{l.Pods[0], node.AddPod(), node.AddPod()}
	l.Service("web", pods, lab.HTTP)
	l.Client.Reaches(web, pods...)

	l.Kubectl("patch", "service", "web", "-p", `{"spec": {"sessionAffinity": "ClientIP", "sessionAffinityConfig": {"clientIP": {"timeoutSeconds": 77}}}}`)
	node.Await("ipvsadm -Ln | grep '%s rr persistent 77'", web)
	tally, err := l.Client.Tally(web, 12)
	equal(t, "error", err, nil)
	equal(t, "pods that answered a sticky client", len(tally), 1)

	l.Kubectl("patch", "service", "web", "-p", `{"spec": {"sessionAffinity": "None"}}`)
	l.Client.Reaches(web, pods...)

	for _, scheduler := range []string{"wrr", "wlc", "lc", "sh", "mh", "dh", "sed", "nq", "fo", "ovf", "lblc", "lblcr"} {
		l.Configure(full("address: 192.0.2.10, services: [web], scheduler: " + scheduler))
		node.Await("ipvsadm -Ln | grep -w '%s %s'", web, scheduler)
		_, err := l.Client.Tally(web, 3)
		equal(t, "error with "+scheduler, err, nil)
	}
	equal(t, "drift repairs", node.Metric("lbctl_drift_repairs_total"), 0)
}

func TestVIPAnswersFromInsideTheCluster(t *testing.T) {
	inModes(t, forwarding, opposites, 3, func(_ lab.T, l *lab.Lab, m mode) {
		l.Service("web", l.Pods, lab.HTTP)
		var onNodes []string // backends on the nodes themselves, as host-network pods are
		for _, n := range l.Nodes {
			n.Listen(7000)
			onNodes = append(onNodes, "'"+m.of(n.IPv4, n.IPv6)+":7000'")
		}
		l.Configure(full(entry(m.vip) + ", ports: [{port: 70, backends: [" + strings.Join(onNodes, ", ") + "]}]"))
		l.StartAgents(m.flags...)

		clients := []*lab.Host{l.Client}
		for _, pod := range l.Pods { // Each pod is among its own backends.
			clients = append(clients, pod.Node.Host, pod.Host)
		}
		for _, from := range clients {
			from.Reaches(m.port("80"), l.Pods...)
			from.Answers(m.port("70"), "node1:7000", "node2:7000", "node3:7000")
		}
	})
}

func TestOtherPortsAreClosed(t *testing.T) {
	t.Parallel()
	for _, backend := range []string{"nft", "legacy"} {
		t.Run(backend, func(t *testing.T) {
			inModes(t, forwarding, opposites, 1, func(_ lab.T, l *lab.Lab, m mode) { otherPortsAreClosed(l, m, backend) })
		})
	}
}

func otherPortsAreClosed(l *lab.Lab, m mode, backend string) {
	node, intruder := l.Nodes[0], l.Nodes[0].AddPod()
	own, iptables := m.of(node.IPv4, node.IPv6), map[bool]string{false: "iptables-", true: "ip6tables-"}[m.ipv6Only]+backend
	if backend == "legacy" {
		node.UseLegacyIPTables()
	}
	node.Listen(2222)
	dnat := func(port int) {
		node.Sh("%s -t nat -I PREROUTING -m addrtype --dst-type LOCAL -p tcp --dport %d -j DNAT --to-destination %s:8080", iptables, port, m.of(intruder.IPv4, intruder.IPv6))
	}
	dnat(30080)
	dnat(80)
	node.Sh("%s -I FORWARD -m conntrack --ctstate DNAT -j ACCEPT", iptables)
	l.Serve(m.vip, m.flags...)
	node.AwaitLog("lbctl started", "iptables="+backend)

	// All three work on the node's own address, and none on the VIP.
	l.Client.Answers(own+":2222", "node1:2222")
	l.Client.Reaches(own+":30080", intruder)
	l.Client.Reaches(own+":80", intruder)
	l.Client.Fails(m.port("2222"), "timeout")
	l.Client.Fails(m.port("30080"), "timeout")
	l.Client.Reaches(m.port("80"), l.Pods...)

	// Nor does a rule that jumps the queue later keep the port.
	dnat(80)
	l.Client.Reaches(m.port("80"), l.Pods...)
	node.AwaitLog("repaired drift", "LBCTL-NO-DNAT")

	l.Configure(full("address: '" + m.vip + "'"))
	l.Client.Answers(m.port("2222"), "node1:2222")
}

func TestPingAndPathMTU(t *testing.T) {
	l := forwarding(t, lab.Options{Nodes: 2})
	l.Service("web", l.Pods, lab.HTTP)
	l.Configure(full("address: 192.0.2.10, services: [web]", "address: '2001:db8::10', services: [web]"))
	l.StartAgents()

	far := l.AddFarClient()
	for addr, target := range map[string]string{vip: web, vip6: web6} {
		far.Await("ping -c1 -W1 %s", addr)
		far.Reaches(target, l.Pods...)
		far.Transfers(target, 1_000_000, l.Pods...)
	}
}
