//go:build lab

package bench

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"strconv"
	"syscall"
	"testing"
	"time"

	"github.com/lbctl/lbctl/test/lab"
)

// An emulated agent needs about the chart's request even at rest, so it is also tried at native speed.
func TestSaturated(t *testing.T) {
	t.Run("forwarding", func(t *testing.T) { saturated(lab.New(t, lab.Options{}), "") })
	t.Run("native", func(t *testing.T) { saturated(lab.New(t, lab.Options{NoIPVS: true}), "at native speed, ") })
}

func saturated(l *lab.Lab, where string) {
	const pace = 10 * time.Millisecond
	group = "failures"
	l.Serve(vip)
	rest(l)
	transitions := l.Metric("lbctl_vrrp_transitions_total")
	burner := l.Nodes[0].Start("for n in $(seq $((2 * $(nproc)))); do sh -c 'while :; do :; done' & done; wait")
	shareCPU(l, burner)
	traffic := l.Client.Traffic(web, pace, 900*time.Millisecond)
	time.Sleep(*saturate)
	report := traffic.Stop()
	burner.Stop(syscall.SIGKILL)

	condemned := 0.0
	for _, n := range l.Nodes {
		if n.Logged("NodeDead") {
			condemned++
		}
	}
	name := where + fmt.Sprintf("saturated for %g minutes, a connection every %d ms", saturate.Minutes(), pace.Milliseconds())
	record(name+": VRRP transitions", "", 0, l.Metric("lbctl_vrrp_transitions_total")-transitions)
	record(name+": agents that took a node for dead", "", 0, condemned)
	record(name+": failed connections", "", noTarget, float64(len(report.Failed)))
}

// shareCPU puts each agent in a cgroup with the chart's request, as a kubelet would. The burner's has the rest of the machine.
func shareCPU(l *lab.Lab, burner *lab.Process) {
	values, err := os.ReadFile(filepath.Join(lab.Root(), "deploy/helm/lbctl/values.yaml"))
	found := regexp.MustCompile(`requests: \{cpu: (\d+)m`).FindSubmatch(values)
	if found == nil {
		l.T.Fatalf("the chart has no request for CPU (%v)", err)
	}
	request, _ := strconv.Atoi(string(found[1])) // the pattern has made sure
	requests := map[int]int{burner.PID: 1000*runtime.NumCPU() - request*len(l.Nodes)}
	for _, n := range l.Nodes {
		requests[n.Agent().PID] = request
	}
	// Version 1 of cgroups has the weight in cpu.shares, and version 2 in cpu.weight.
	inCgroups := func(format string, args ...any) {
		l.Switch(`unshare --mount sh -e <<'END'
			if [ -e /sys/fs/cgroup/cpu/cpu.shares ]; then cd /sys/fs/cgroup/cpu; weight=cpu.shares unit=1
			else mount -t cgroup2 none /sys/fs/cgroup; cd /sys/fs/cgroup; weight=cpu.weight unit=10; fi
			%s
END`, fmt.Sprintf(format, args...))
	}
	inCgroups("mkdir -p lbctl-bench; [ $unit = 1 ] || for dir in . lbctl-bench; do echo +cpu >$dir/cgroup.subtree_control; done")
	l.T.Cleanup(func() {
		inCgroups("for pid in $(cat lbctl-bench/*/cgroup.procs); do echo $pid >cgroup.procs || true; done; rmdir lbctl-bench/*/ lbctl-bench")
	})
	for pid, thousandths := range requests {
		inCgroups("mkdir -p lbctl-bench/%d; cd lbctl-bench/%[1]d; echo $((%d / unit)) >$weight; for pid in $(pgrep --ns %[1]d --nslist pid); do echo $pid >cgroup.procs || true; done; grep -q . cgroup.procs", pid, thousandths)
	}
}
