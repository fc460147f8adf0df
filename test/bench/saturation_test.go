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

// TestSaturated has a second, gentler client, since an emulator can hardly serve the first even at rest.
func TestSaturated(t *testing.T) {
	for _, pace := range []time.Duration{10 * time.Millisecond, 100 * time.Millisecond} {
		t.Run(pace.String(), func(t *testing.T) { saturated(t, pace) })
	}
}

func saturated(t *testing.T, pace time.Duration) {
	t.Helper()
	l, _ := serving(t)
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
	name := fmt.Sprintf("saturated for %g minutes, a connection every %d ms", saturate.Minutes(), pace.Milliseconds())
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
	inCgroups := func(format string, args ...any) {
		l.Switch("unshare --mount sh -e <<'END'\nmount -t cgroup2 none /sys/fs/cgroup; cd /sys/fs/cgroup\n%s\nEND", fmt.Sprintf(format, args...))
	}
	inCgroups("echo +cpu >cgroup.subtree_control; mkdir lbctl-bench; echo +cpu >lbctl-bench/cgroup.subtree_control")
	l.T.Cleanup(func() {
		inCgroups("for pid in $(cat lbctl-bench/*/cgroup.procs); do echo $pid >cgroup.procs || true; done; rmdir lbctl-bench/*/ lbctl-bench")
	})
	for pid, thousandths := range requests {
		inCgroups("mkdir lbctl-bench/%d; cd lbctl-bench/%[1]d; echo %d >cpu.weight; for pid in $(pgrep --ns %[1]d --nslist pid); do echo $pid >cgroup.procs || true; done; grep -q . cgroup.procs", pid, max(1, thousandths/10))
	}
}
