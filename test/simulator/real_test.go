//go:build lab

package simulator

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/lbctl/lbctl/internal/announce/vrrp"
	"github.com/lbctl/lbctl/internal/linux/netnstest"
	"github.com/lbctl/lbctl/pkg/keepalived"
)

func TestMain(m *testing.M) { netnstest.Main(m) }

func TestContractOfKeepalived(t *testing.T) {
	testContract(t, func(t *testing.T, test func(*testing.T, testLAN)) {
		t.Helper()
		t.Parallel()
		test(t, newRealLAN(t))
	})
}

// realLAN has a network namespace for each node, on a bridge of their own.
type realLAN struct {
	t       *testing.T
	bridge  string
	pids    [2]int // of a process in each namespace
	dirs    [2]string
	daemons [2]*keepalived.Daemon
}

var (
	bridges atomic.Int32
	// pathLock guards PATH, by which a Daemon finds the keepalived that enters its namespace.
	pathLock sync.Mutex
)

func newRealLAN(t *testing.T) *realLAN {
	t.Helper()
	l := &realLAN{t: t, bridge: fmt.Sprint("lan", bridges.Add(1))}
	netnstest.IP(t, fmt.Sprintf("link add %s up type bridge mcast_snooping 0", l.bridge))
	for node, addr := range nodeAddresses {
		holder := exec.CommandContext(t.Context(), "sleep", "600")
		holder.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWNET}
		l.must(holder.Start())
		t.Cleanup(func() { _ = holder.Wait() }) // It is killed.
		l.pids[node] = holder.Process.Pid
		netnstest.IP(t, fmt.Sprintf("link add %s up master %s type veth peer name %s netns %d", l.port(node), l.bridge, link, l.pids[node]))
		l.ip(node, "link set lo up")
		l.ip(node, "link set "+link+" up")
		l.ip(node, fmt.Sprintf("address add %s/24 dev %s", addr, link))
		l.startDaemon(node)
	}
	return l
}

func (l *realLAN) startDaemon(node int) {
	dir, err := os.MkdirTemp("", "contract") // The test's name is not fit for keepalived's config.
	l.must(err)
	l.t.Cleanup(func() { l.must(os.RemoveAll(dir)) })
	l.dirs[node] = filepath.Join(dir, "run")

	pathLock.Lock()
	defer pathLock.Unlock()
	path := os.Getenv("PATH")
	script := fmt.Sprintf("#!/bin/sh\nPATH='%s:/usr/sbin' exec nsenter -t %d -n keepalived \"$@\"\n", path, l.pids[node])
	// A file that this process had open for writing could be inherited by a child, and then not be run.
	write := exec.Command("install", "-m", "700", "/dev/stdin", filepath.Join(dir, "keepalived"))
	write.Stdin = strings.NewReader(script)
	l.must(write.Run())
	l.must(os.Setenv("PATH", dir+":"+path))
	l.daemons[node], err = keepalived.New(keepalived.Options{Dir: l.dirs[node], Logger: slog.New(slog.DiscardHandler), OnChange: func() {}, OnExit: func(error) {}})
	l.must(errors.Join(err, os.Setenv("PATH", path)))
	l.t.Cleanup(l.daemons[node].Stop)
}

func (l *realLAN) must(err error) {
	l.t.Helper()
	if err != nil {
		l.t.Fatal(err)
	}
}

func (l *realLAN) ip(node int, command string) {
	l.t.Helper()
	if out, err := exec.Command("nsenter", append([]string{"-t", fmt.Sprint(l.pids[node]), "-n", "ip"}, strings.Fields(command)...)...).CombinedOutput(); err != nil {
		l.t.Fatalf("ip %s: %v: %s", command, err, out)
	}
}

func (l *realLAN) port(node int) string        { return fmt.Sprint(l.bridge, "-", node) }
func (l *realLAN) daemon(node int) vrrp.Daemon { return l.daemons[node] }

func (l *realLAN) has(node int, addr netip.Addr) bool {
	routes, err := os.ReadFile(fmt.Sprintf("/proc/%d/net/fib_trie", l.pids[node]))
	l.must(err)
	return bytes.Contains(routes, []byte("-- "+addr.String()+"\n"))
}

func (l *realLAN) cut(on bool) {
	netnstest.IP(l.t, "link set "+l.port(low)+map[bool]string{true: " nomaster", false: " master " + l.bridge}[on])
}

func (l *realLAN) setCarrier(node int, up bool) {
	netnstest.IP(l.t, "link set "+l.port(node)+map[bool]string{true: " up", false: " down"}[up])
}

func (l *realLAN) deleteAddress(node int, addr netip.Addr) {
	l.ip(node, fmt.Sprintf("address delete %s/32 dev %s", addr, link))
}

func (l *realLAN) kill(node int) {
	text, err := os.ReadFile(filepath.Join(l.dirs[node], "vrrp.pid"))
	l.must(err)
	pid, err := strconv.Atoi(strings.TrimSpace(string(text)))
	l.must(err)
	l.must(syscall.Kill(pid, syscall.SIGKILL))
}

func (l *realLAN) await(done func() bool) bool {
	return wait.PollUntilContextTimeout(l.t.Context(), 20*ms, patience, true, func(context.Context) (bool, error) { return done(), nil }) == nil
}
