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
	"strings"
	"syscall"

	"github.com/vishvananda/netns"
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
	processes []*os.Process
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

func reuseAddress(_, _ string, conn syscall.RawConn) error {
	return conn.Control(func(fd uintptr) { _ = syscall.SetsockoptInt(int(fd), syscall.SOL_SOCKET, syscall.SO_REUSEADDR, 1) })
}

// DialFromOnePort opens a connection from the client to each address, all from the same port.
func (b *testbed) DialFromOnePort(network string, addresses ...string) (conns []net.Conn, err error) {
	dialer := net.Dialer{Timeout: patience, Control: reuseAddress}
	// Binding finds a port that no socket has. Connecting alone may pick one that a closed connection still holds.
	dialer.LocalAddr = map[string]net.Addr{"tcp": &net.TCPAddr{}, "udp": &net.UDPAddr{}}[network]
	err = b.asClient(func() error {
		for _, address := range addresses {
			conn, err := dialer.Dial(network, address)
			if err != nil {
				return err
			}
			conns, dialer.LocalAddr = append(conns, conn), conn.LocalAddr()
		}
		return nil
	})
	return conns, err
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
	if err = cmd.Start(); err == nil {
		b.processes = append(b.processes, cmd.Process)
	}
	return errors.Join(err, log.Close())
}

// stop ends the testbed's programs for good.
func (b *testbed) stop() {
	for _, p := range b.processes {
		_ = p.Kill() // fails if it has ended
	}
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
