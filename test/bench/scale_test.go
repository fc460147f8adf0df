//go:build lab

package bench

import (
	"context"
	"fmt"
	"net/netip"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/lbctl/lbctl/pkg/informers"
	"github.com/lbctl/lbctl/pkg/ratelimit"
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

func (s *scale) idle(name string, memoryTarget float64) {
	const length = 10 * time.Second
	time.Sleep(length) // for what follows a start
	_, agentBefore, keepalivedBefore := s.usage()
	time.Sleep(length)
	memory, agent, keepalived := s.usage()
	record(name+": agent's memory", "MiB", memoryTarget, memory)
	record(name+": idle agent, of an emulated core", "%", noTarget, 100*(agent-agentBefore)/length.Seconds())
	record(name+": keepalived beside it", "%", noTarget, 100*(keepalived-keepalivedBefore)/length.Seconds())
}

// takeover returns the median gap when the node that holds all dies.
func (s *scale) takeover() float64 {
	var gaps []float64
	s.Service("web", s.Pods, lab.HTTP)
	for range *rounds {
		victim := s.Holder(last)
		heir := s.Others(victim)[0]
		heir.Await("lbctl drain; lbctl undrain; ! grep -L 1 /run/lbctl/keepalived/eligible-* | grep . && grep -qx 0 /run/lbctl/keepalived/penalty")
		s.Service("web", []*lab.Pod{s.Pods[heir.Number-1]}, lab.HTTP)
		s.Client.Reaches(last+":80", s.Pods[heir.Number-1])
		gaps = append(gaps, float64(s.Measure(last+":80", victim.Unplug).Gap)/1e6)
		victim.Plug()
		s.Holder(last)
	}
	s.Service("web", s.Pods[:1], lab.HTTP)
	return figure.Median(gaps)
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
	least := s.latency(1, s.other, quiet)
	floor.Stop(syscall.SIGKILL)
	s.starts()

	s.idle("1,000 VIPs", 60)
	s.slowdown()
	record("endpoint change to kernel: a bare watcher", "ms", noTarget, least)
	for range *rounds {
		record("endpoint change to kernel, against the bare watcher", "times", 1.5, s.latency(1000, s.node, quiet)/least)
	}
	backToBack := s.latency(1000, s.node, 0)
	record("endpoint changes back to back", "ms", noTarget, backToBack)
	record("API: watches since the start", "", noTarget, s.node.Metric(`lbctl_api_requests_total{kind="watch"}`))
	record("API: reads since the start", "", noTarget, s.node.Metric(`lbctl_api_requests_total{kind="read"}`))
	record("API: writes since the start", "", 0, s.node.Metric(`lbctl_api_requests_total{kind="write"}`))
	s.node.StopAgent()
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
func (s *scale) slowdown() {
	const job = `seq 20000 | awk 'BEGIN { print "vips:" } { print "- address: 10.1." int($1 / 250) "." $1 % 250 }' >/run/many; for n in 1 2; do lbctl check /run/many >/dev/null; done`
	outside := exec.Command("sh", "-ec", "PATH=$PATH:"+lab.Root()+"/bin; "+job)
	native := timed(func() {
		if out, err := outside.CombinedOutput(); err != nil {
			s.t.Fatal(err, string(out))
		}
	})
	record("a job in the lab, against native speed", "times", noTarget, float64(timed(func() { s.node.Sh("%s", job) }))/float64(native))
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
	record("endpoint changes back to back: kube-proxy", "ms", noTarget, figure.Median(times))
	record("endpoint changes back to back, of kube-proxy's time", "%", 2, 100*backToBack/figure.Median(times))
	var memory float64
	_, _ = fmt.Sscan(proxy.Sh(`awk '/VmRSS/ { print $2 / 1024 }' /proc/1/status`), &memory)
	record("kube-proxy's memory", "MiB", noTarget, memory)
	proxy.Stop(syscall.SIGKILL)
}

func TestTakeoverAndStorm(t *testing.T) {
	s := newScale(t)
	s.fleet.Grow(1000, false)
	s.configure(0)
	for _, n := range s.Nodes {
		s.start(n)
	}
	withOne := s.takeover()
	record("takeover of one VIP", "ms", noTarget, withOne)

	s.configure(2)
	s.AwaitStanding(s.fleet.Port(1).Addr().String())
	calm, loads := s.latency(1, s.node, quiet), s.Metric("lbctl_keepalived_loads_total")
	// An emulated agent cannot read the full storm's events as fast as they come.
	rate := s.storm(map[bool]int{false: 1000, true: 50}[lab.Emulated()], func() {
		record("storm: another Service's change, against calm", "times", noTarget, s.latency(1, s.node, quiet)/calm)
		record("storm: takeover, against calm", "times", noTarget, s.takeover()/withOne)
	})
	record("storm: its changes", "a second", noTarget, rate)
	record("storm: keepalived reloads", "", 0, s.Metric("lbctl_keepalived_loads_total")-loads)

	s.configure(1000)
	s.AwaitStanding(s.fleet.Port(999).Addr().String())
	record("takeover of 1,000 VIPs, against one", "times", 1.3, s.takeover()/withOne)

	for _, n := range s.Nodes {
		n.StopAgent()
	}
	s.nativeStorm()
}

// nativeStorm has the full storm meet lbctl's informers and loop at native speed, in this process.
func (s *scale) nativeStorm() {
	config, err := clientcmd.BuildConfigFromFlags("", lab.Kubeconfig)
	if err != nil {
		s.t.Fatal(err)
	}
	client, _ := informers.NewClient(config)
	loop, handled := ratelimit.New[informers.Key](ratelimit.Options{Interval: 5 * time.Millisecond}), make(chan bool, 100)
	if _, err := informers.Watch(s.t.Context(), client, informers.Options{NodeSelector: labels.Everything(), Notify: loop.Add}); err != nil {
		s.t.Fatal(err)
	}
	go loop.Run(s.t.Context(), func(_ context.Context, keys []informers.Key) []informers.Key { //nolint:unparam // Nothing can fail.
		if slices.ContainsFunc(keys, func(k informers.Key) bool { return k.Name.Name == "s0" }) {
			handled <- true
		}
		return nil
	})
	latency := func() (times []float64) {
		for range 21 {
			for time.Sleep(quiet); len(handled) > 0; {
				<-handled
			}
			times = append(times, float64(timed(func() {
				if err := s.fleet.Swap(0, s.fleet.Fresh()); err != nil {
					s.t.Fatal(err)
				}
				<-handled
			}))/1e6)
		}
		return times
	}
	record("at native speed: a change to the loop", "ms", noTarget, figure.Median(latency()))
	rate := s.storm(1000, func() { record("at native speed: the same in a storm", "ms", noTarget, figure.Median(latency())) })
	record("at native speed: that storm's changes", "a second", noTarget, rate)
}

// storm changes one Service's endpoints up to so many times a second, and returns how often it could.
func (s *scale) storm(perSecond int, during func()) (rate float64) {
	var (
		writer sync.WaitGroup
		count  atomic.Int64
	)
	ctx, stop := context.WithTimeout(context.Background(), 10*time.Minute)
	defer stop()
	pace := time.Tick(time.Second / time.Duration(perSecond))
	for range 2 {
		writer.Go(func() {
			for ; ctx.Err() == nil; <-pace {
				if s.fleet.Swap(1, s.fleet.Fresh()) == nil {
					count.Add(1)
				}
			}
		})
	}
	took := timed(during)
	stop()
	writer.Wait()
	return float64(count.Load()) / took.Seconds()
}

// TestUnrelated adds, in two steps of which the second is nine times the first, much that should cost little.
func TestUnrelated(t *testing.T) {
	s := newScale(t)
	s.fleet.Grow(1, false)
	s.configure(1)
	s.start(s.node)
	type cost struct{ memory, start, change float64 }
	measure := func(nodes int) (c cost) {
		s.node.StopAgent()
		s.start(s.node)
		c.memory, c.start, _ = s.usage()
		s.ChurnBystanders(nodes)
		c.change = s.latency(1, s.node, 0)
		return c
	}
	base := measure(0)
	var costs []cost
	for _, step := range [][2]int{{0, 1}, {1, 10}} {
		s.fleet.Grow(2000*step[1], true)
		s.AddBystanders(100*step[0], 100*step[1])
		s.node.AwaitEntry(s.fleet.Port(0), s.fleet.Widen(0, 5*step[0], 5*step[1]))
		costs = append(costs, measure(100*step[1]))
	}
	const name = "20,000 other Services, 1,000 Nodes, 5,000 endpoints"
	record(name+": memory", "MiB", noTarget, costs[1].memory)
	record("the same, against a tenth: added memory", "times", 10, (costs[1].memory-base.memory)/(costs[0].memory-base.memory))
	record("the same, against a tenth: added CPU to start", "times", 10, (costs[1].start-base.start)/(costs[0].start-base.start))
	record("the same, against a tenth: endpoint change", "times", 10, costs[1].change/costs[0].change)
}
