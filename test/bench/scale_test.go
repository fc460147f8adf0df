//go:build lab

package bench

import (
	"fmt"
	"net/netip"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/lbctl/lbctl/test/bench/figure"
	"github.com/lbctl/lbctl/test/lab"
)

// last is the VIP that keepalived gets to last in its group. It has real pods.
const last = "198.18.255.1"

// scale is two nodes and a Fleet. The first node is measured; the second is its
// neighbour, or runs a baseline.
type scale struct {
	*lab.Lab
	t           *testing.T
	fleet       *lab.Fleet
	node, other *lab.Node
}

func newScale(t *testing.T) *scale {
	t.Helper()
	group = "scale"
	l := lab.New(t, lab.Options{Nodes: 2})
	l.Service("web", l.Pods[:1], lab.HTTP)
	return &scale{l, t, l.NewFleet(), l.Nodes[0], l.Nodes[1]}
}

// configure lists that many Services of the fleet, and web.
func (s *scale) configure(n int) {
	data := s.fleet.Data(n)
	data[last] = "web"
	s.Configure(data)
}

// start returns how long the agent took to program the whole table, and waits until it holds the VIPs.
func (s *scale) start(n *lab.Node) time.Duration {
	took := timed(func() {
		n.StartAgent("--node-selector", "kubernetes.io/os")
		n.AwaitEntry(netip.MustParseAddrPort(last+":80"), netip.MustParseAddr(s.Pods[0].IPv4))
	})
	n.AwaitReady()
	s.Holder(last)
	return took
}

// latency is the median time, in ms, that a change to one of the first Services takes.
func (s *scale) latency(services int, n *lab.Node, pause time.Duration) float64 {
	var times []float64
	for i := range 11 {
		time.Sleep(pause) // the pace of the load
		times = append(times, float64(s.fleet.Change(i*7%services, n))/1e6)
	}
	return figure.Median(times)
}

const quiet = 150 * time.Millisecond

// usage returns the agent's resident memory in MiB, and its and keepalived's seconds of CPU.
func (s *scale) usage() (memory, agent, keepalived float64) {
	out := s.node.Agent().Sh(`awk '/VmRSS/ { print $2 / 1024 }' /proc/1/status; awk '{ print ($14 + $15) / 100 }' /proc/1/stat /proc/$(cat /run/lbctl/keepalived/vrrp.pid)/stat`)
	if _, err := fmt.Sscan(out, &memory, &agent, &keepalived); err != nil {
		s.t.Fatal(out, err)
	}
	return memory, agent, keepalived
}

// idle returns the agent's median share of a core.
func (s *scale) idle(name string, memoryTarget float64) (share float64) {
	const length = 8 * time.Second // two of the longest drift intervals
	time.Sleep(2 * length)         // for what follows a start
	for range *rounds {
		_, agentBefore, keepalivedBefore := s.usage()
		start := time.Now()
		time.Sleep(length)
		memory, agent, keepalived := s.usage()
		percent := 100 / time.Since(start).Seconds()
		record(name+": agent's memory", "MiB", memoryTarget, memory)
		share = figure.Median(record(name+": idle agent, of an emulated core", "%", noTarget, percent*(agent-agentBefore)).Values)
		record(name+": keepalived beside it", "%", noTarget, percent*(keepalived-keepalivedBefore))
	}
	return share
}

func TestScale(t *testing.T) {
	s := newScale(t)
	s.configure(0)
	s.start(s.node)
	s.idle("1 VIP", 30)
	s.fleet.Grow(10, false)
	s.configure(10)
	s.node.AwaitEntry(s.fleet.Port(9), s.fleet.Endpoint(9, 0))
	s.AwaitStanding(s.fleet.Port(9).Addr().String(), s.node)
	withTen := s.latency(10, s.node, quiet)
	s.node.StopAgent()

	s.fleet.Grow(1000, false)
	s.configure(1000)
	s.other.Sh("ipvsadm -A -t %s", s.fleet.Port(0))
	floor := s.other.Start("exec floor /run/kubeconfig s0 %s", s.fleet.Port(0).Addr())
	s.fleet.Change(0, s.other)
	var least float64
	for range *rounds {
		least = figure.Median(record("endpoint change to kernel: a bare watcher", "ms", noTarget, s.latency(1, s.other, quiet)).Values)
	}
	floor.Stop(syscall.SIGKILL)
	s.starts()

	idle := s.idle("1,000 VIPs", 60)
	for range *rounds {
		record("endpoint change to kernel, against the bare watcher", "times", 1.5, s.latency(1000, s.node, quiet)/least)
	}
	var backToBack float64
	for range *rounds {
		backToBack = figure.Median(record("endpoint changes back to back", "ms", noTarget, s.latency(1000, s.node, 0)).Values)
	}
	record("API: watches since the start", "", noTarget, s.node.Metric(`lbctl_api_requests_total{kind="watch"}`))
	record("API: reads since the start", "", noTarget, s.node.Metric(`lbctl_api_requests_total{kind="read"}`))
	record("API: writes since the start", "", 0, s.node.Metric(`lbctl_api_requests_total{kind="write"}`))
	s.node.StopAgent()
	for range *rounds { // With the agent running, the job would have less than a core.
		record("1,000 VIPs: idle agent at native speed, estimated", "%", 2, idle/s.slowdown())
	}
	s.kubeProxy(backToBack)

	s.fleet.Grow(5000, false)
	s.configure(5000)
	s.start(s.node)
	s.idle("5,000 Services on 1,000 VIPs", noTarget)
	for range *rounds {
		record("endpoint change at 5,000 Services, against 10", "times", 1.5, s.latency(1000, s.node, quiet)/withTen)
	}
}

// slowdown compares one job in the lab with the same outside it, which tells what a share of a core there is worth.
func (s *scale) slowdown() float64 {
	const job = `seq 20000 | awk 'BEGIN { print "vips:" } { print "- address: 10.1." int($1 / 250) "." $1 % 250 }' >/run/many; for n in 1 2; do lbctl check /run/many >/dev/null; done`
	outside := exec.Command("sh", "-ec", "PATH=$PATH:"+lab.Root()+"/bin; "+job)
	native := timed(func() {
		if out, err := outside.CombinedOutput(); err != nil {
			s.t.Fatal(err, string(out))
		}
	})
	factor := float64(timed(func() { s.node.Sh("%s", job) })) / float64(native)
	record("a job in the lab, against native speed", "times", noTarget, factor)
	return factor
}

// starts measures cold ones and a restart, and leaves the agent running.
func (s *scale) starts() {
	var table strings.Builder
	for i := range s.fleet.Size {
		fmt.Fprintf(&table, "-A -t %s -s rr\n", s.fleet.Port(i))
		for k := range 10 {
			fmt.Fprintf(&table, "-a -t %s -r %s:8080 -m -w 1\n", s.fleet.Port(i), s.fleet.Endpoint(i, k))
		}
	}
	s.other.WriteFile("/run/table", table.String())
	for range min(*rounds, 2) {
		s.other.Sh("ipvsadm -C")
		s.node.Sh("lbctl cleanup --state-dir %s", lab.StateDir)
		restore := timed(func() { s.other.Sh("ipvsadm -R </run/table") })
		recordTime("start to all programmed: ipvsadm -R", noTarget, restore)
		record("start to all programmed, against ipvsadm -R", "times", 2.5, float64(s.start(s.node))/float64(restore))
		s.node.StopAgent()
	}
	s.other.Sh("ipvsadm -C")
	s.start(s.node)
	record("restart with the table in place: IPVS writes", "", 0, s.node.Metric("lbctl_ipvs_writes_total"))
}

// kubeProxy measures that in nftables mode, on the other node.
func (s *scale) kubeProxy(backToBack float64) {
	pods := []*lab.Pod{s.Pods[1], s.other.AddPod()}
	service := s.Service("proxied", pods[:1], lab.HTTP)
	target := service.Get().Spec.ClusterIP + ":80"
	var proxy *lab.Process
	recordTime("kube-proxy: start to all programmed", noTarget, timed(func() {
		proxy = s.other.StartKubeProxy("--proxy-mode nftables")
		s.Pods[1].Reaches(target, pods[0])
	}))
	var times []float64
	for i := 1; i <= 5; i++ {
		times = append(times, float64(timed(func() {
			service.SetEndpoints(pods[i%2])
			s.Eventually("kube-proxy has the pod", func() error {
				if got, err := s.Pods[1].Fetch(target, time.Second); got != pods[i%2].Name {
					return fmt.Errorf("got %q (%v)", got, fmt.Sprint(err))
				}
				return nil
			})
		}))/1e6)
	}
	for _, ms := range times {
		record("endpoint changes back to back: kube-proxy", "ms", noTarget, ms)
	}
	record("endpoint changes back to back, of kube-proxy's time", "%", 2, 100*backToBack/figure.Median(times))
	var memory float64
	_, _ = fmt.Sscan(proxy.Sh(`awk '/VmRSS/ { print $2 / 1024 }' /proc/1/status`), &memory)
	record("kube-proxy's memory", "MiB", noTarget, memory)
	proxy.Stop(syscall.SIGKILL)
}
