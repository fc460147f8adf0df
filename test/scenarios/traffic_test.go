//go:build lab

package scenarios

import (
	"fmt"
	"net"
	"testing"
	"time"

	"github.com/lbctl/lbctl/test/lab"
	"github.com/lbctl/lbctl/test/lab/wire"
)

func TestTwoVIPsOfOnePodFromOnePort(t *testing.T) {
	l := forwarding(t, lab.Options{Nodes: 2})
	pod := l.Pods[:1]
	l.Service("web", pod, lab.HTTP, dnsPort)
	l.Configure(full(entry(vip), entry(sameGroup), dsr("192.0.2.11"), dsr("192.0.2.15"), entry(vip6), entry("2001:db8::11")))
	l.StartAgents()
	l.Nodes[0].Sh("lbctl drain") // so that one node holds all, and not the pod's
	awaitDirect(2*2, l.Nodes[1])
	for _, pair := range [][2]string{{vip, sameGroup}, {"192.0.2.11", "192.0.2.15"}, {vip6, "2001:db8::11"}} {
		for network, port := range map[string]string{"udp": "53", "tcp": "80"} {
			ask := map[string]func(net.Conn, string, time.Duration) (string, error){"udp": wire.Exchange, "tcp": wire.Get}[network]
			targets := []string{net.JoinHostPort(pair[0], port), net.JoinHostPort(pair[1], port)}
			for _, addr := range pair {
				l.Client.Reaches(net.JoinHostPort(addr, "80"), pod...)
			}
			// Each socket is connected, so it takes answers only from the VIP that it has asked.
			conns, err := l.DialFromOnePort(network, targets...)
			equal(t, fmt.Sprint("error in dialling ", network, targets), err, nil)
			for i := range 20 {
				_, err := ask(conns[i%2], "", 20*time.Second)
				equal(t, fmt.Sprint("error in request ", i, " by ", network, " to ", targets[i%2]), err, nil)
			}
			_, _ = conns[0].Close(), conns[1].Close()
		}
	}
}

func TestIdleConnections(t *testing.T) {
	l := forwarding(t, lab.Options{Nodes: 2})
	l.AddUsualRules()
	holder := l.Nodes[1]
	l.Service("web", l.Pods[:1], lab.HTTP)
	l.Configure(full(entry(vip)))
	holder.StartAgent()
	holder.Await("ipvsadm -L --timeout | grep -w 86400")
	holder.Sh("ipvsadm --set 900 0 0")
	holder.Await("ipvsadm -L --timeout | grep -w 86400")
	holder.StopAgent()

	holder.StartAgent("--idle-timeout 3s")
	expires := func(target string, mayResume bool) {
		t.Helper()
		l.Client.Reaches(target, l.Pods[0])
		conn, err := l.Dial("tcp", target)
		equal(t, "dial error", err, nil)
		defer func() { _ = conn.Close() }()
		_, err = wire.Get(conn, "", time.Minute)
		equal(t, "error", err, nil)
		for _, n := range l.Nodes {
			n.Await("! ipvsadm -Lnc | grep ' %s '", conn.LocalAddr())
		}
		if _, err = wire.Get(conn, "", time.Minute); err != nil || !mayResume {
			contains(t, fmt.Sprint(err), "connection reset")
		}
	}
	expires(web, false)
	l.Configure(full(entry(vip), dsr(sameGroup)))
	l.Nodes[0].StartAgent("--idle-timeout 3s")
	awaitDirect(1, holder)
	expires(web, false)
	expires(sameGroup+":80", true) // The pod sees the same client as before, and has not forgotten it.
}

// Those of a Service with publishNotReadyAddresses are on the host network here, to try both at once.
func TestEveryMethodWithUnusualPods(t *testing.T) {
	l := forwarding(t, lab.Options{Nodes: 2})
	pods := []*lab.Pod{l.Nodes[0].AddHostNetworkPod(), l.Nodes[1].AddHostNetworkPod()}
	pods[0].Published, pods[1].Published = true, true
	same := lab.Port{Protocol: "TCP", Number: wire.HTTPPort, Target: wire.HTTPPort}
	l.Service("web", pods, same)
	l.LoadBalancer("local", local, pods[1:], same)
	l.Service("other-port", pods, lab.HTTP)
	l.Configure(lab.Data{
		"lbctl.yaml": lanPool + vips(dsr(vip6)), "192.0.2.20": "web", "192.0.2.21": "web:DSR", "192.0.2.22": "web:DR",
		"192.0.2.23": "other-port:PROXY", "192.0.2.24": "other-port:HTTP", "192.0.2.25": "web:PROXY",
	})
	l.StartAgents()
	for _, target := range []string{"192.0.2.20:8080", "192.0.2.23:80", "192.0.2.24:80"} {
		l.Client.Reaches(target, pods...)
	}
	l.Nodes[0].AwaitLog("ApplyFailed", "192.0.2.25", "8080") // The pod has that port on all addresses.
	l.Client.Answers("192.0.2.21:8080/who", lab.Sees(client, pods...)...)
	l.Client.Answers("192.0.2.22:8080/who", lab.Sees(client, pods...)...)
	l.Client.Answers("["+vip6+"]:8080/who", lab.Sees(client6, pods...)...)
	l.Client.Answers("192.0.2.100:8080/who", lab.Sees(client, pods[1])...)
}
