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
// peer, or runs a baseline.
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
	n.AwaitReadyWithin(5 * time.Minute) // 5,000 Services can take an emulated agent over a minute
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
	changes := func(services int, n *lab.Node, pause time.Duration) []float64 {
		return repeat(func() float64 { return s.latency(services, n, pause) })
	}
	s.endKubeProxy("1 Service", s.other.StartKubeProxy("--proxy-mode nftables"))
	s.configure(0)
	s.start(s.node)
	s.idle("1 VIP", 30)
	s.fleet.Grow(10, false)
	s.configure(10)
	s.node.AwaitEntry(s.fleet.Port(9), s.fleet.Endpoint(9, 0))
	s.AwaitEligible(s.fleet.Port(9).Addr().String(), s.node)
	withTen := recordAll("endpoint change to kernel: 10 Services", "ms", noTarget, changes(10, s.node, quiet), 1)
	s.node.StopAgent()

	s.fleet.Grow(1000, false)
	s.configure(1000)
	s.other.Sh("ipvsadm -A -t %s", s.fleet.Port(0))
	floor := s.other.Start("exec floor /run/kubeconfig s0 %s", s.fleet.Port(0).Addr())
	s.fleet.Change(0, s.other)
	least := recordAll("endpoint change to kernel: a bare watcher", "ms", noTarget, changes(1, s.other, quiet), 1)
	floor.Stop(syscall.SIGKILL)
	start := s.starts()

	idle := s.idle("1,000 VIPs", 60)
	recordAll("endpoint change to kernel, against the bare watcher", "times", 1.5, changes(1000, s.node, quiet), least)
	backToBack := recordAll("endpoint changes back to back", "ms", noTarget, changes(1000, s.node, 0), 1)
	record("API: watches since the start", "", noTarget, s.node.Metric(`lbctl_api_requests_total{kind="watch"}`))
	record("API: reads since the start", "", noTarget, s.node.Metric(`lbctl_api_requests_total{kind="read"}`))
	record("API: writes since the start", "", 0, s.node.Metric(`lbctl_api_requests_total{kind="write"}`))
	s.node.StopAgent()
	for range *rounds { // With the agent running, the job would have less than a core.
		record("1,000 VIPs: idle agent at native speed, estimated", "%", 2, idle/s.slowdown())
	}
	s.kubeProxy(start, backToBack)

	s.fleet.Grow(5000, false)
	s.configure(5000)
	s.start(s.node)
	s.idle("5,000 Services on 1,000 VIPs", noTarget)
	recordAll("endpoint change at 5,000 Services, against 10", "times", 1.5, changes(1000, s.node, quiet), withTen)
}

// slowdown compares one job in the lab with the same outside it, which tells what a share of a core there is worth.
func (s *scale) slowdown() float64 {
	const job = `seq 6000 | awk 'BEGIN { print "vips:" } { print "- address: 10.1." int($1 / 250) "." $1 % 250 }' >/run/many; for n in 1 2 3 4 5 6; do lbctl check /run/many >/dev/null; done`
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

// starts measures cold ones and a restart, and leaves the agent running. It returns the median of the former.
func (s *scale) starts() time.Duration {
	var cold []float64
	var table strings.Builder
	for i := range s.fleet.Size {
		fmt.Fprintf(&table, "-A -t %s -s rr\n", s.fleet.Port(i))
		for k := range 10 {
			fmt.Fprintf(&table, "-a -t %s -r %s:8080 -m -w 1\n", s.fleet.Port(i), s.fleet.Endpoint(i, k))
		}
	}
	s.other.WriteFile("/run/table", table.String())
	for range min(*rounds, 3) {
		s.other.Sh("ipvsadm -C")
		s.node.Sh("lbctl cleanup --state-dir %s", lab.StateDir)
		restore := timed(func() { s.other.Sh("ipvsadm -R </run/table") })
		recordTime("start to all programmed: ipvsadm -R", noTarget, restore)
		cold = append(cold, float64(s.start(s.node)))
		record("start to all programmed, against ipvsadm -R", "times", 1.5, cold[len(cold)-1]/float64(restore))
		s.node.StopAgent()
	}
	s.other.Sh("ipvsadm -C")
	s.start(s.node)
	record("restart with the table in place: IPVS writes", "", 0, s.node.Metric("lbctl_ipvs_writes_total"))
	return time.Duration(figure.Median(cold))
}

// kubeProxy measures that in nftables mode, on the other node.
func (s *scale) kubeProxy(start time.Duration, backToBack float64) {
	pods := []*lab.Pod{s.Pods[1], s.other.AddPod()}
	service := s.Service("proxied", pods[:1], lab.HTTP)
	target := service.Get().Spec.ClusterIP + ":80"
	var proxy *lab.Process
	took := timed(func() {
		proxy = s.other.StartKubeProxy("--proxy-mode nftables")
		s.Pods[1].Reaches(target, pods[0])
	})
	recordTime("start to all programmed: kube-proxy", noTarget, took)
	record("start to all programmed, of kube-proxy's time", "%", noTarget, 100*float64(start)/float64(took))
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
	theirs := recordAll("endpoint changes back to back: kube-proxy", "ms", noTarget, times, 1)
	record("endpoint changes back to back, of kube-proxy's time", "%", 2, 100*backToBack/theirs)
	s.endKubeProxy("1,000 Services", proxy)
}

// endKubeProxy records its memory, and removes it with its rules.
func (s *scale) endKubeProxy(name string, proxy *lab.Process) {
	var memory float64
	if _, err := fmt.Sscan(proxy.Sh(`awk '/VmRSS/ { print $2 / 1024 }' /proc/1/status`), &memory); err != nil {
		s.t.Fatal(err)
	}
	record(name+": kube-proxy's memory", "MiB", noTarget, memory)
	proxy.Stop(syscall.SIGKILL)
	s.other.Sh("for family in ip ip6; do nft add table $family kube-proxy; nft delete table $family kube-proxy; done")
}
