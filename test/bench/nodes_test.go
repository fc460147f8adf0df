//go:build lab

package bench

import (
	"flag"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/lbctl/lbctl/test/bench/figure"
	"github.com/lbctl/lbctl/test/lab"
)

var manyNodes = flag.Int("nodes", 100, "how many TestManyNodes has, up to 150")

// costs returns each agent's share of a core in percent, and its UDP packets a second, in rising order.
func costs(l *lab.Lab) (cpu, packets []float64) {
	const length = 20 * time.Second
	read := func() (counts [][2]float64, at time.Time) {
		script := ""
		for _, n := range l.Nodes {
			script += fmt.Sprintf(`awk 'FILENAME ~ /schedstat/ { ns += $1 } /^Udp: [0-9]/ { out = $5 } END { printf "%%.0f %%s\n", ns, out }' /proc/%d/task/*/schedstat /proc/%[1]d/net/snmp;`, n.Agent().PID)
		}
		for line := range strings.Lines(l.Switch("%s", script)) {
			var c [2]float64
			_, _ = fmt.Sscan(line, &c[0], &c[1])
			counts = append(counts, c)
		}
		return counts, time.Now()
	}
	before, began := read()
	time.Sleep(length)
	after, ended := read()
	for i, seconds := 0, ended.Sub(began).Seconds(); i < len(after); i++ {
		cpu, packets = append(cpu, (after[i][0]-before[i][0])/1e7/seconds), append(packets, (after[i][1]-before[i][1])/seconds)
	}
	slices.Sort(cpu)
	slices.Sort(packets)
	return cpu, packets
}

func TestManyNodes(t *testing.T) {
	group = "nodes"
	const vip, web = "192.0.2.160", "192.0.2.160:80"
	l := lab.New(t, lab.Options{NoIPVS: true})
	l.Configure(lab.Data{vip: "", "192.0.2.161": "", "192.0.2.162": "", "192.0.2.163": ""})
	measure := func(name string) (typical float64) {
		l.Served(vip)
		time.Sleep(10 * time.Second) // for what follows a start
		cpu, packets := costs(l)
		record(name+": the median agent, of a core", "%", noTarget, figure.Median(cpu))
		record(name+": the busiest agent, of a core", "%", noTarget, cpu[len(cpu)-1])
		sum := 0.0
		for _, sent := range packets {
			sum += sent
		}
		record(name+": heartbeats of all", "a second", noTarget, sum)
		return figure.Median(cpu)
	}
	l.StartAgents()
	few := measure("3 nodes")
	for len(l.Nodes) < *manyNodes {
		l.AddNode()
	}
	l.PinNeighbours()
	for _, n := range l.Nodes[3:] {
		n.StartAgent()
		if n.Number%5 == 0 {
			n.AwaitReady()
		}
	}
	l.AwaitEligible(vip)
	name := fmt.Sprint(*manyNodes, " nodes")
	record(name+": the median agent, against 3 nodes", "times", 2, measure(name)/few)

	drained := l.Holder(vip)
	recordTime(name+", drain: longest gap", noTarget, l.Measure(web, func() { drained.Sh("lbctl drain") }).Gap)
	measure(name + ", one drained")
	for range *rounds {
		recordTime(name+", holder dies: longest gap", noTarget, l.Measure(web, l.Holder(vip).Unplug).Gap)
	}
}

func TestFastSetting(t *testing.T) {
	group = "nodes"
	l := lab.New(t, lab.Options{NoIPVS: true})
	l.Serve(vip, "--vrrp-interval 30ms")
	for range *rounds {
		rest(l)
		victim := l.Holder(vip)
		recordTime("3 nodes, --vrrp-interval 30ms, holder dies: longest gap", 150*time.Millisecond, l.Measure(web, victim.Unplug).Gap)
		victim.Plug()
	}
}
