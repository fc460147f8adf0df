//go:build lab

package bench

import (
	"fmt"
	"net/netip"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/lbctl/lbctl/test/lab"
)

const routed = "203.0.113.10"

func byBGP(bfd string, entries ...string) lab.Data {
	return lab.Data{"lbctl.yaml": "bgp: {asn: 64512, peers: {address: 192.0.2.250, asn: 64513, bfd: " + bfd + "}}\nvips: [" + strings.Join(entries, ",\n") + "]"}
}

// stamped starts a script that ends at some event. The function that it returns waits for that, and says when it was.
func stamped(h *lab.Host, script string) (end func() time.Duration) {
	p := h.Start("%s; date +%%s%%N", script)
	return func() time.Duration {
		nanoseconds, _ := strconv.ParseInt(strings.TrimSpace(p.Wait()), 10, 64)
		return time.Duration(nanoseconds)
	}
}

func until(condition string) string { return "until " + condition + "; do sleep 0.005; done" }

func untilHopGone(n *lab.Node) string {
	return until(fmt.Sprintf("! ip route show %s | grep -q 'via %s '", routed, n.IPv4))
}

func clock() time.Duration { return time.Duration(time.Now().UnixNano()) }

// hopGone returns how long the router keeps a node's next hop after its death.
func hopGone(l *lab.Lab, router *lab.Router, victim *lab.Node) time.Duration {
	router.Routes(routed, l.Nodes...)
	gone := stamped(router.Host, untilHopGone(victim))
	start := clock()
	victim.Unplug()
	defer victim.Plug()
	return gone() - start
}

func TestBGPRoutes(t *testing.T) {
	group = "bgp-routes"
	l := lab.New(t, lab.Options{NoIPVS: true})
	router, entries := l.AddTopOfRack(""), []string{"{address: " + routed + ", announce: bgp}"}
	l.Configure(lab.Data{})
	l.StartAgents()
	for _, c := range []struct{ interval, target time.Duration }{{100, 400}, {30, 200}} {
		l.Configure(byBGP(fmt.Sprintf("{interval: %dms}", c.interval), entries...))
		for round := range *rounds {
			router.Routes(routed, l.Nodes...)
			router.AwaitBFD(len(l.Nodes))
			time.Sleep(2 * time.Second) // BFD comes up at a slow pace, and then changes to the configured one.
			recordTime(fmt.Sprintf("a node dies, BFD 3 x %d ms: its next hop is gone", c.interval), c.target*time.Millisecond, hopGone(l, router, l.Nodes[round%3]))
		}
	}
	for addr, round := netip.MustParseAddr(routed).Next(), 0; round < *rounds; addr, round = addr.Next(), round+1 {
		router.Routes(routed, l.Nodes...)
		time.Sleep(time.Second) // The router delays a change that follows another.
		arrives := stamped(router.Host, until(fmt.Sprintf("ip route show %s | grep -q via", addr)))
		entries = append(entries, fmt.Sprintf("{address: %s, announce: bgp}", addr))
		start := clock()
		l.Configure(byBGP("{interval: 30ms}", entries...))
		recordTime("a new VIP: from the change of the ConfigMap to its route", 200*time.Millisecond, arrives()-start)
	}
}

// MetalLB's own speaker has no BFD. It gets the shortest hold time that BGP allows.
func TestBGPRoutesOfMetalLB(t *testing.T) {
	group = "bgp-routes"
	l := lab.New(t, lab.Options{NoIPVS: true})
	router := l.AddTopOfRack("no neighbor nodes bfd")
	l.StartMetalLBSpeakers()
	l.Apply(`{apiVersion: metallb.io/v1beta1, kind: IPAddressPool, metadata: {name: routed}, spec: {addresses: [203.0.113.10-203.0.113.99]}}
---
{apiVersion: metallb.io/v1beta1, kind: BGPAdvertisement, metadata: {name: all}}
---
{apiVersion: metallb.io/v1beta2, kind: BGPPeer, metadata: {name: tor}, spec: {myASN: 64512, peerASN: 64513, peerAddress: 192.0.2.250, holdTime: 3s}}`)
	l.StartMetalLBController()
	const single = "spec: {ipFamilyPolicy: SingleStack}"
	l.LoadBalancer("web", single, l.Pods, lab.HTTP)
	for addr, round := netip.MustParseAddr(routed).Next(), 0; round < *rounds; addr, round = addr.Next(), round+1 {
		recordTime("MetalLB, hold time 3 s: a dead node's next hop is gone", noTarget, hopGone(l, router, l.Nodes[round%3]))
		router.Routes(routed, l.Nodes...)
		time.Sleep(time.Second)
		arrives, start := stamped(router.Host, until(fmt.Sprintf("ip route show %s | grep -q via", addr))), clock()
		l.LoadBalancer(fmt.Sprint("s", round), single, l.Pods, lab.HTTP)
		recordTime("MetalLB: from a new Service to its route", noTarget, arrives()-start)
	}
}

func TestBGPWithAThousandVIPs(t *testing.T) {
	group = "bgp-routes"
	l := lab.New(t, lab.Options{NoIPVS: true, Nodes: 1})
	node, router := l.Nodes[0], l.AddTopOfRack("")
	var elected, announced []string
	for addr := netip.MustParseAddr("198.18.0.1"); len(elected) < 1000; addr = addr.Next() {
		elected, announced = append(elected, fmt.Sprintf("{address: %s}", addr)), append(announced, fmt.Sprintf("{address: %s, announce: bgp}", addr))
	}
	has := func(n int) string { return fmt.Sprintf("test $(ip route show proto bgp | wc -l) = %d", n) }
	// memory is that of the agent and all its children, in MiB.
	memory := func() float64 {
		time.Sleep(3 * time.Second) // for the garbage of the start
		kib, _ := strconv.ParseFloat(strings.TrimSpace(node.Agent().Sh(`for p in $(pgrep -x 'lbctl|bird|keepalived'); do cat /proc/$p/smaps_rollup; done | awk '/^Pss:/ { sum += $2 } END { print sum }'`)), 64)
		return kib / 1024
	}
	// Both start with a session, and no routes.
	allArrive := func(add func()) time.Duration {
		router.Shows("bgp neighbors 192.0.2.1", "BGP state = Established")
		router.Await("%s", has(0))
		time.Sleep(2 * time.Second)
		arrive, start := stamped(router.Host, until(has(1000))), clock()
		add()
		return arrive() - start
	}
	for range *rounds {
		l.Configure(lab.Data{"lbctl.yaml": "vips: [" + strings.Join(elected, ",\n") + "]"})
		l.StartAgents()
		l.Holder("198.18.3.232")
		layer2 := memory()
		node.StopAgent()

		l.Configure(byBGP("false"))
		l.StartAgents()
		node.Await("cp /run/lbctl/bird/bird.conf /run/empty.conf")
		ours := allArrive(func() { l.Configure(byBGP("false", announced...)) })
		record("1,000 VIPs: memory beyond layer 2's", "MiB", 15, memory()-layer2)
		node.Sh("cp /run/lbctl/bird/bird.conf /run/full.conf")
		node.StopAgent()

		bird := node.Start("exec bird -f -c /run/empty.conf -s /run/alone.ctl")
		alone := allArrive(func() {
			node.Sh(`'%s/bin/tools/bird2/usr/sbin/birdc' -s /run/alone.ctl 'configure "/run/full.conf"'`, lab.Root())
		})
		bird.Stop(syscall.SIGTERM)
		recordTime("1,000 VIPs: from the change of the ConfigMap to all routes", noTarget, ours)
		record("1,000 VIPs: time to all routes, against BIRD alone", "x", 2, float64(ours)/float64(alone))
		node.Sh("lbctl cleanup --state-dir %s", lab.StateDir)
	}
}

func TestBGPClients(t *testing.T) {
	group = "bgp-clients"
	const target = routed + ":80"
	l := lab.New(t, lab.Options{})
	router := l.AddTopOfRack("")
	l.Service("web", l.Pods, lab.HTTP)
	l.Configure(byBGP("true", "{address: "+routed+", services: web, method: DSR, announce: bgp}"))
	l.StartAgents()
	settle := func() {
		router.Routes(routed, l.Nodes...)
		router.AwaitBFD(len(l.Nodes))
		for _, n := range l.Nodes {
			n.Await("test $(ipvsadm -Ln -t %s | grep -c 'Route *1') = 2", target)
		}
	}
	for round := range *rounds {
		victim, living := l.Nodes[round%3], []*lab.Pod{l.Pods[(round+1)%3], l.Pods[(round+2)%3]}
		lost := func(event string, do func()) {
			open := l.Connect(target, 60).To(living...)
			do()
			record("BGP, a node "+event+": open connections to living pods that are lost", "%", 0, open.Lost())
		}
		settle()
		lost("dies", func() {
			recordTime("BGP, a node dies: from the first failed connection to the last", 600*time.Millisecond, l.Measure(target, victim.Unplug).Failing)
		})
		lost("joins", func() {
			victim.Plug()
			settle()
		})
		lost("is drained", func() {
			record("BGP, a node is drained: failed new connections", "", 0, float64(len(l.Measure(target, func() { victim.Sh("lbctl drain") }).Failed)))
		})
		victim.Sh("lbctl undrain")
		settle()
		traffic := l.Steady(target)
		for _, n := range l.Nodes {
			n.StopAgent()
			n.ResumeAgent()
		}
		record("BGP, a rolling update of lbctl: failed new connections", "", 0, float64(len(traffic.Stop().Failed)))
	}
}
