//go:build lab

package bench

import (
	"flag"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/lbctl/lbctl/test/lab"
)

var churn = flag.Int("churn", 10_000, "how many Services TestChurn creates and deletes")

func TestChurn(t *testing.T) {
	group = "churn"
	const batch = 250
	l := lab.New(t, lab.Options{Nodes: 1})
	node, fleet := l.Nodes[0], l.NewFleet()
	l.Configure(lab.Data{"lbctl.yaml": "pools: [{name: lan, routed: true, addresses: " + servicePool + "}]"})
	l.StartAgents()
	l.LoadBalancer("web", "spec: {ipFamilyPolicy: SingleStack}", l.Pods, lab.HTTP).Await("Allocated")
	created := 0
	round := func(size int) {
		fleet.ComeAndGo(created, size, func() { node.Prints("grep -c ^TCP /proc/net/ip_vs", fmt.Sprintln(1+size)) })
		created += size
		node.Prints("grep -c ^TCP /proc/net/ip_vs", "1\n")
	}
	usage := func() map[string]float64 {
		// The allocator remembers its writes for a minute, and forgets them at its next change.
		time.Sleep(time.Minute)
		round(1)
		time.Sleep(10 * time.Second) // for the last removals
		var objects float64
		_, _ = fmt.Sscan(node.Sh("{ ipvsadm -Sn; ipset save; nft list ruleset; ip -o address; ip route show table all; ip rule; ip -6 rule; } | wc -l"), &objects)
		return map[string]float64{
			"memory, in MiB": node.Metric("process_resident_memory_bytes") / (1 << 20), "goroutines": node.Metric("go_goroutines"),
			"descriptors": node.Metric("process_open_fds"), "objects in the kernel": objects,
			// The agent collects its garbage when that has grown to half of what is live.
			"memory that is live, in MiB": node.Metric("go_memstats_next_gc_bytes") / 1.5 / (1 << 20),
		}
	}
	round(batch)
	before := usage()
	for range *churn / batch {
		round(batch)
	}
	after := usage()
	for _, name := range []string{"memory, in MiB", "memory that is live, in MiB", "goroutines", "descriptors", "objects in the kernel"} {
		record(fmt.Sprintf("%d Services come and go: change of %s", *churn, name), "", map[bool]float64{true: noTarget}[strings.HasPrefix(name, "memory")], after[name]-before[name])
	}
}
