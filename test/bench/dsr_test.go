//go:build lab

package bench

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/lbctl/lbctl/test/lab"
)

func morePods(l *lab.Lab, each int) (pods []*lab.Pod) {
	for range each {
		for _, n := range l.Nodes {
			pods = append(pods, n.AddPod())
		}
	}
	return pods
}

// scaling is a Service of 9 pods on 3 nodes, which can grow to 18.
type scaling struct {
	*lab.Lab
	service *lab.Service
	spare   []*lab.Pod
	target  string
	// await waits until all nodes can serve the target.
	await func()
}

func newScaling(t *testing.T, target string) *scaling {
	t.Helper()
	group = "dsr"
	l := lab.New(t, lab.Options{})
	l.Pods = append(l.Pods, morePods(l, 2)...)
	return &scaling{Lab: l, spare: morePods(l, 3), service: l.Service("web", l.Pods, lab.HTTP), target: target}
}

func (s *scaling) use(pods []*lab.Pod) {
	s.service.SetEndpoints(pods...)
	s.await()
	for _, n := range s.Nodes {
		n.Await("test $(ipvsadm -Ln -t %s | grep -c 'Route *1') = %d && test $(ipvsadm -Sn | grep -c ^-a) = %d", s.target, len(pods)*2/3, 3*len(pods))
	}
}

func (s *scaling) connect() lab.Connections {
	s.use(s.Pods)
	return s.Connect(s.target, 1000).Listening(30)
}

// growAndDie doubles the pods, and has a node die while 30 connections wait for an answer. moved waits for the end of the gap.
func (s *scaling) growAndDie(name string, victim func() *lab.Node, moved func(from *lab.Node)) {
	idle, busy := s.connect(), s.Connect(s.target, 45)
	defer idle.And(busy).Close()
	s.use(slices.Concat(s.Pods, s.spare))
	dead := victim()
	living := slices.DeleteFunc(slices.Clone(s.Pods), func(p *lab.Pod) bool { return p.Node == dead })
	dead.Unplug()
	defer dead.Plug()

	waiting, lost := busy.To(living...), make(chan float64)
	go func() { lost <- waiting.Broken() }()
	moved(dead)
	before, lostOfBusy := waiting.Retransmissions(), 0.0
	recordTime(name+": longest stall beyond the gap", noTarget, timed(func() { lostOfBusy = <-lost }))
	most := 0
	for i, count := range waiting.Retransmissions() {
		most = max(most, count-before[i])
	}
	record(name+": most retransmissions in that", "", 1, float64(most))
	record(name+": lost of those whose pod lives", "%", 0, max(lostOfBusy, idle.To(living...).Broken()))
}

func TestDSRConnections(t *testing.T) {
	s := newScaling(t, web)
	s.Configure(lab.Data{vip: "web:DSR"})
	s.StartAgents("--drain-timeout", "2s")
	s.await = func() {
		for _, n := range s.Nodes {
			n.AwaitPenalty(false)
		}
	}
	for range *rounds {
		open := s.connect()
		first, one := s.Holder(vip), s.Connect(web, 30)
		first.Sh("lbctl drain; lbctl undrain")
		s.Holder(vip, first)
		recordTime("DSR, after a move: 30 idle connections have all had an answer", noTarget, timed(one.Use))
		recordTime("the same, once the holder knows them", noTarget, timed(one.Use))
		one.Close()
		record("DSR, drain: connections lost", "%", 0, open.Broken())
		for _, n := range s.Nodes {
			n.StopAgent()
			n.ResumeAgent()
		}
		record("DSR, each agent restarted: connections lost", "%", 0, open.Lost())
		s.growAndDie("DSR, holder dies after 9 to 18 pods", func() *lab.Node { return s.Holder(vip) }, func(*lab.Node) { s.Holder(vip) })
	}
}

func TestDSRConnectionsByBGP(t *testing.T) {
	s := newScaling(t, routed+":80")
	router := s.AddTopOfRack("")
	s.Configure(byBGP("true", "{address: "+routed+", services: web, method: DSR, announce: bgp}"))
	s.StartAgents("--drain-timeout", "2s")
	s.await = func() {
		router.Routes(routed, s.Nodes...)
		router.AwaitBFD(len(s.Nodes))
	}
	// Routes looks too seldom, and would miss the stall.
	rerouted := func(dead *lab.Node) { stamped(router.Host, untilHopGone(dead))() }
	for round := range *rounds {
		s.growAndDie("DSR by BGP, a node dies after 9 to 18 pods", func() *lab.Node { return s.Nodes[round%3] }, rerouted)
	}
}

func TestDSRBehindARouter(t *testing.T) {
	group = "dsr"
	l := lab.New(t, lab.Options{})
	l.Nodes[2].PutBehindARouter()
	l.Kubectl("label", "node", "node1", "node2", "role=edge")
	l.Service("web", l.Pods[2:], lab.HTTP)
	l.Configure(lab.Data{vip: "web:DSR"})
	l.StartAgents("--announce-selector", "role=edge")
	for range *rounds {
		for _, n := range l.Nodes[:2] {
			n.Await("grep -qx 0 /run/lbctl/keepalived/penalty && ipvsadm -Ln | grep -q 'Tunnel *1'")
		}
		open, victim := l.Connect(web, 1000), l.Holder(vip)
		victim.Unplug()
		record("DSR, holder dies, with a router before the pod: connections lost", "%", 0, open.Lost())
		victim.Plug()
	}
}

func TestDSRBehindARouterByBGP(t *testing.T) {
	group = "dsr"
	l := lab.New(t, lab.Options{})
	edges, router := l.Nodes[:2], l.AddTopOfRack("")
	l.Nodes[2].PutBehindARouter()
	l.Kubectl("label", "node", "node1", "node2", "role=edge")
	l.Service("web", l.Pods[2:], lab.HTTP)
	l.Configure(byBGP("true", "{address: "+routed+", services: web, method: DSR, announce: bgp}"))
	l.StartAgents("--announce-selector", "role=edge")
	for round := range *rounds {
		for _, n := range edges {
			n.Await("ipvsadm -Ln | grep -q 'Tunnel *1'")
		}
		router.Routes(routed, edges...)
		router.AwaitBFD(len(edges))
		open := l.Connect(routed+":80", 1000)
		edges[round%2].Unplug()
		record("DSR by BGP, a node dies, with a router before the pod: connections lost", "%", 0, open.Lost())
		edges[round%2].Plug()
	}
}

func TestDSRRollingUpdate(t *testing.T) {
	group = "dsr"
	l := lab.New(t, lab.Options{})
	l.Pods = append(l.Pods, morePods(l, 2)...)
	service := l.Service("web", l.Pods, lab.HTTP)
	l.Configure(lab.Data{vip: "web:DSR"})
	l.StartAgents()
	rest(l)
	for range *rounds {
		rollingUpdate(l, service, "DSR, rolling update", 50*time.Millisecond)
	}
}

// Each two nodes are an installation of their own: one holds the VIP, and the other has the pod.
// The kernels go on alone, since even an idle agent takes much of an emulated core.
func TestDSRCosts(t *testing.T) {
	group = "dsr"
	l := lab.New(t, lab.Options{Nodes: 6})
	l.Nodes[4].Program, l.Nodes[5].Program = l.Released(), l.Released()
	l.Configure(nil)
	var targets []string
	for i := range 3 {
		holder, pod, addr := l.Nodes[2*i], l.Pods[2*i+1], fmt.Sprint("192.0.2.1", i)
		pair := []*lab.Node{holder, pod.Node}
		targets = append(targets, addr+":80")
		l.Kubectl("label", "node", holder.Name, pod.Node.Name, "pair="+holder.Name)
		l.Service(holder.Name, []*lab.Pod{pod}, lab.HTTP)
		for _, n := range pair {
			n.WriteConfig(fmt.Sprintf("vips: [{address: %s, services: %s, method: DSR}]", addr, holder))
			n.StartAgent("--config", lab.ConfigFile, "--node-selector", "pair="+holder.Name, fmt.Sprint("--vrid=", 10+10*i))
		}
		holder.Await("ipvsadm -Ln -t %s | grep 'Route *1'", targets[i])
		l.Client.Answers(targets[i]+"/client", "192.0.2.200")
		for _, n := range slices.Backward(pair) {
			n.StopAgent()
		}
		holder.Sh("ip address add %s dev eth0", addr)
	}
	for _, n := range l.Nodes[2:4] {
		n.Sh("nft delete table ip lbctl-lookup")
	}
	l.ForgetNeighbours()
	for i, baseline := range []string{"that without lookups", "the first release's"} {
		ratios := compare(l, targets[0], targets[1+i])
		for _, kind := range []string{"new connections", "throughput"} {
			for _, ratio := range ratios[kind] {
				recordShare("DSR: "+kind+", of "+baseline, 90, ratio)
			}
		}
	}
}
