package lab

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/rpc"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/vishvananda/netns"
	"golang.org/x/sync/semaphore"
)

// WorkDir has a folder for each testbed. It exists only inside the lab.
const WorkDir = "/run/lab"

// A testbed is a network namespace for the client, with a control plane in it and
// links to a labd of its own. Testbeds share nothing, so scenarios run side by side.
type testbed struct {
	name    string
	ipvs    bool // its nodes forward
	network netns.NsHandle
	machine *rpc.Client // labd
	controlPlane
}

// A guest keeps a core busy. Nodes on this machine's kernel mostly wait.
const nativePerCore = 4

var testbeds = struct {
	cores *semaphore.Weighted

	mu    sync.Mutex
	count int
	idle  []*testbed
}{cores: semaphore.NewWeighted(int64(nativePerCore * runtime.NumCPU()))}

// reserve waits until the machine has room, and returns a testbed that is t's alone until t ends.
func reserve(t T, ipvs bool) (*testbed, error) {
	weight := int64(1)
	if ipvs && useGuest() {
		weight = nativePerCore
	}
	if err := testbeds.cores.Acquire(background, weight); err != nil {
		return nil, err
	}
	t.Cleanup(func() { testbeds.cores.Release(weight) })

	b := takeTestbed(ipvs)
	if b.machine == nil {
		if err := b.boot(); err != nil {
			return nil, fmt.Errorf("the lab did not start: %w", err)
		}
	}
	began := time.Now()
	t.Cleanup(func() {
		t.Logf("ran for %s on %s", time.Since(began).Round(time.Second), b.name) // go test counts the wait too
		testbeds.mu.Lock()
		defer testbeds.mu.Unlock()
		testbeds.idle = append(testbeds.idle, b)
	})
	return b, nil
}

// takeTestbed returns an idle one, or else one that has yet to boot.
func takeTestbed(ipvs bool) *testbed {
	testbeds.mu.Lock()
	defer testbeds.mu.Unlock()
	if i := slices.IndexFunc(testbeds.idle, func(b *testbed) bool { return b.ipvs == ipvs }); i >= 0 {
		b := testbeds.idle[i]
		testbeds.idle = slices.Delete(testbeds.idle, i, i+1)
		return b
	}
	testbeds.count++
	return &testbed{name: fmt.Sprint("testbed", testbeds.count), ipvs: ipvs}
}

// path returns that of one of the testbed's files.
func (b *testbed) path(name string) string { return filepath.Join(WorkDir, b.name, name) }

// Command returns a command that runs on the client's side, where kubectl has the rights of an admin.
func (b *testbed) Command(program string, args ...string) *exec.Cmd {
	return exec.Command("nsenter", append([]string{"--net=/run/netns/" + b.name,
		"env", "KUBECONFIG=" + b.path("kubeconfig"), "HOME=" + b.path(""), program}, args...)...)
}

// Dial opens a connection from the client.
func (b *testbed) Dial(network, address string) (conn net.Conn, err error) {
	err = b.asClient(func() error {
		conn, err = net.DialTimeout(network, address, patience)
		return err
	})
	return conn, err
}

// Transport makes requests from the client, and believes any certificate.
func (b *testbed) Transport() *http.Transport {
	return &http.Transport{
		DialContext:     func(_ context.Context, network, address string) (net.Conn, error) { return b.Dial(network, address) },
		TLSClientConfig: &tls.Config{InsecureSkipVerify: true},
	}
}

// asClient runs do on a thread in the client's network namespace.
func (b *testbed) asClient(do func() error) error {
	runtime.LockOSThread()
	home, err := netns.Get()
	if err != nil {
		return err
	}
	defer func() { _ = home.Close() }()
	if err = netns.Set(b.network); err == nil {
		err = do()
	}
	if stuck := netns.Set(home); stuck != nil {
		return errors.Join(err, stuck) // still locked, so no other goroutine gets the thread
	}
	runtime.UnlockOSThread()
	return err
}

// spawn starts a program whose output goes to a log of the given name.
func (b *testbed) spawn(name string, cmd *exec.Cmd) error {
	log, err := os.OpenFile(b.path(name+".log"), os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	cmd.Stdout, cmd.Stderr = log, log
	return errors.Join(cmd.Start(), log.Close())
}

// withLog adds the end of the named log to err, unless err is nil.
func (b *testbed) withLog(name string, err error) error {
	if err == nil {
		return nil
	}
	text, _ := os.ReadFile(b.path(name + ".log"))
	return fmt.Errorf("%s: %w\n%s", name, err, text[max(0, len(text)-4000):])
}

// ip runs ip commands, one a line, on the client's side.
func (b *testbed) ip(commands string) error {
	cmd := b.Command("ip", "-batch", "-")
	cmd.Stdin = strings.NewReader(commands + "\n")
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("ip: %w: %s", err, out)
	}
	return nil
}
