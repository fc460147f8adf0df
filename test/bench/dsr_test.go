//go:build lab

package bench

import (
	"flag"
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

func TestDSRConnections(t *testing.T) {
	group = "dsr"
	l := lab.New(t, lab.Options{})
	l.Pods = append(l.Pods, morePods(l, 2)...)
	spare := morePods(l, 3)
	service := l.Service("web", l.Pods, lab.HTTP)
	l.Configure(lab.Data{vip: "web:DSR"})
	l.StartAgents("--drain-timeout", "2s")
	use := func(pods []*lab.Pod) {
		service.SetEndpoints(pods...)
		for _, n := range l.Nodes {
			n.Await("grep -qx 0 /run/lbctl/keepalived/penalty && test $(ipvsadm -Ln -t %s | grep -c 'Route *1') = %d && test $(ipvsadm -Sn | grep -c ^-a) = %d", web, len(pods)*2/3, 3*len(pods))
		}
	}
	connect := func() lab.Connections {
		use(l.Pods)
		return l.Connect(web, 1000).Listening(30)
	}
	holderDies := func(open lab.Connections) float64 {
		defer open.Close()
		victim := l.Holder(vip)
		victim.Unplug()
		defer victim.Plug()
		l.Holder(vip)
		return open.To(slices.DeleteFunc(slices.Clone(l.Pods), func(p *lab.Pod) bool { return p.Node == victim })...).Lost()
	}

	for range *rounds {
		open := connect()
		first, one := l.Holder(vip), l.Connect(web, 30)
		first.Sh("lbctl drain; lbctl undrain")
		l.Holder(vip, first)
		recordTime("DSR, after a move: 30 idle connections have all had an answer", noTarget, timed(one.Use))
		recordTime("the same, once the holder knows them", noTarget, timed(one.Use))
		one.Close()
		record("DSR, drain: connections lost", "%", 0, open.Lost())

		open = connect()
		for _, n := range l.Nodes {
			n.StopAgent()
			n.ResumeAgent()
		}
		record("DSR, each agent restarted: connections lost", "%", 0, open.Lost())

		open = connect()
		use(slices.Concat(l.Pods, spare))
		record("DSR, holder dies after 9 to 18 pods: lost of those whose pod lives", "%", 0, holderDies(open))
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

// Each of two nodes is an installation of its own, with one pod.
func TestDSRAgainstTheFirstRelease(t *testing.T) {
	group = "dsr"
	l := lab.New(t, lab.Options{Nodes: 2})
	l.Nodes[1].Program = l.Released()
	l.Configure(nil)
	for i, n := range l.Nodes {
		l.Kubectl("label", "node", n.Name, "name="+n.Name)
		l.Service(n.Name, l.Pods[i:i+1], lab.HTTP)
		n.WriteConfig(fmt.Sprintf("vips: [{address: 192.0.2.1%d, services: %s, method: DSR}]", i, n))
		n.StartAgent("--config", lab.ConfigFile, "--node-selector", "name="+n.Name, fmt.Sprint("--vrid=", 10+10*i))
		l.Client.Answers(fmt.Sprintf("192.0.2.1%d:80/client", i), "192.0.2.200")
	}
	ratios := compare(l, web, "192.0.2.11:80")
	for _, kind := range []string{"new connections", "throughput"} {
		for _, ratio := range ratios[kind] {
			recordShare("DSR: "+kind+", of the first release's", 90, ratio)
		}
	}
}

var manyConnections = flag.Int("connections", 100_000, "how many TestAJoinerServesManyConnections opens")

func TestAJoinerServesManyConnections(t *testing.T) {
	group = "dsr"
	const perPort, atOnce = 10_000, 500
	l := lab.New(t, lab.Options{Nodes: 2})
	l.Switch("sysctl -w net.netfilter.nf_conntrack_max=1000000 fs.file-max=1000000; prlimit --pid 1 --nofile=1000000:1000000")
	var ports []lab.Port
	for i := range (*manyConnections + perPort - 1) / perPort {
		ports = append(ports, lab.Port{Protocol: "TCP", Number: int32(80 + i), Target: lab.HTTP.Target})
	}
	l.Service("web", l.Pods, ports...)
	l.Configure(lab.Data{vip: "web:DSR"})
	l.StartAgents("--vrrp-interval=1s") // The load takes all that the emulator has.
	l.Client.Answers(web+"/client", "192.0.2.200")
	var batches []lab.Connections
	for i := 0; i < *manyConnections; i += atOnce {
		batches = append(batches, l.Connect(fmt.Sprint(vip, ":", 80+i/perPort), atOnce))
	}
	joiner := l.AddNode()
	joiner.StartAgent("--vrrp-interval=1s")
	joiner.Await("lbctl move %s", vip)
	before, lost, name := joiner.Metric("process_resident_memory_bytes"), 0.0, fmt.Sprint(*manyConnections, " connections move to a new node: ")
	for _, batch := range batches {
		lost += batch.Broken() / float64(len(batches))
	}
	record(name+"lost", "%", 0, lost)
	record(name+"its agent grows by", "MiB", noTarget, (joiner.Metric("process_resident_memory_bytes")-before)/(1<<20))
	var bytes float64
	_, _ = fmt.Sscan(joiner.Sh(`awk -v ipvs=$(grep -c . /proc/net/ip_vs_conn) -v tracked=$(conntrack -C) '$1 == "ip_vs_conn" {sum += ipvs * $4} $1 == "nf_conntrack" {sum += tracked * $4} END {print sum}' /proc/slabinfo`), &bytes)
	record(name+"its kernel's entries take", "MiB", noTarget, bytes/(1<<20))
}
