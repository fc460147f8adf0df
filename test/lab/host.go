package lab

import (
	"errors"
	"fmt"
	"strings"
	"syscall"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/lbctl/lbctl/test/lab/wire"
)

// Host is a network namespace with its own /run: a node, a pod or a bystander.
type Host struct {
	lab  *Lab
	Name string
}

// AddHost plugs a machine into LAN A, with the addresses 192.0.2.N and 2001:db8::N.
func (l *Lab) AddHost(name string, n int) *Host {
	l.T.Helper()
	return l.addHost(name, n, "")
}

// addHost runs script on the new host, which saves a call.
func (l *Lab) addHost(name string, n int, script string) *Host {
	l.T.Helper()
	l.Switch(`ip -batch - <<END
		netns add %[1]s
		link add %[1]s-a group 7 master lan-a up type veth peer name eth0 address %[2]s netns %[1]s
		link add %[1]s-b group 7 master lan-b up type veth peer name eth1 netns %[1]s
END`, name, MAC(n))
	addresses := fmt.Sprintf("address add 2001:db8::%d/64 dev eth0", n)
	if !l.ipv6Only {
		addresses += fmt.Sprintf("\naddress add 192.0.2.%d/24 dev eth0\naddress add 198.51.100.%[1]d/24 dev eth1", n)
	}
	h := &Host{l, name}
	h.Sh(`for link in /proc/sys/net/ipv6/conf/*; do echo 0 >$link/accept_dad; echo 1 >$link/keep_addr_on_down; done
		for link in /proc/sys/net/ipv4/conf/*; do echo 0 >$link/rp_filter; done
		ip -batch - <<END
		link set lo up
		link set eth0 up
		link set eth1 up
		%s
END
		%s`, addresses, script)
	return h
}

// MAC returns the MAC address on LAN A of the host with number n.
func MAC(n int) string { return fmt.Sprintf("02:00:00:00:0a:%02x", n) }

func (h *Host) script(format string, args []any) wire.Script {
	return wire.Script{Host: h.Name, Text: fmt.Sprintf("PATH='%s':$PATH\n", binary("")) + fmt.Sprintf(format, args...)}
}

// Try runs a shell script, which stops at its first failing command.
func (h *Host) Try(format string, args ...any) (string, error) {
	return h.lab.run(h.script(format, args))
}

func (b *testbed) run(s wire.Script) (string, error) {
	var p wire.Process
	if err := b.machine.Call("Machine.Run", s, &p); err != nil {
		return "", err
	}
	if p.Code != 0 {
		_, text, _ := strings.Cut(s.Text, "\n")
		return p.Output, fmt.Errorf("on %s: %s\nexit status %d: %s", s.Host, text, p.Code, p.Output)
	}
	return p.Output, nil
}

// Sh runs a script that must succeed, and returns its output.
func (h *Host) Sh(format string, args ...any) string {
	h.lab.T.Helper()
	out, err := h.Try(format, args...)
	h.lab.must(err)
	return out
}

// Await repeats a script until it succeeds.
func (h *Host) Await(format string, args ...any) {
	h.lab.T.Helper()
	h.lab.Eventually("a script succeeds", func() error {
		_, err := h.Try(format, args...)
		return err
	})
}

// Prints repeats a script until that is its output.
func (h *Host) Prints(script, want string) {
	h.lab.T.Helper()
	h.lab.Eventually("a script's output is as wanted", func() error {
		got, err := h.Try("%s", script)
		if err == nil && got != want {
			err = fmt.Errorf("on %s, -want +got:\n%s", h.Name, cmp.Diff(want, got))
		}
		return err
	})
}

// WriteFile replaces a file by rename.
func (h *Host) WriteFile(path, content string) {
	h.lab.T.Helper()
	s := h.script("cat >%[1]s.next; mv %[1]s.next %[1]s", []any{path})
	s.Stdin = content
	_, err := h.lab.run(s)
	h.lab.must(err)
}

// Listen serves HTTP on these ports of all the host's addresses.
func (h *Host) Listen(ports ...int) {
	h.lab.T.Helper()
	h.lab.call("Serve", wire.Server{Host: h.Name, Ports: ports}, new(bool))
}

// StopListening closes the host's listeners and connections.
func (h *Host) StopListening() {
	h.lab.T.Helper()
	h.lab.call("Serve", wire.Server{Host: h.Name, Down: true}, new(bool))
}

// Unplug takes the host off both LANs without a word, as a dead machine goes.
func (h *Host) Unplug() {
	h.lab.T.Helper()
	h.lab.Switch("ip -batch - <<END\nlink set %[1]s-a nomaster\nlink set %[1]s-b nomaster\nEND", h.Name)
}

// Plug undoes Unplug.
func (h *Host) Plug() {
	h.lab.T.Helper()
	h.lab.Switch("ip -batch - <<END\nlink set %[1]s-a master lan-a\nlink set %[1]s-b master lan-b\nEND", h.Name)
}

// Fetch makes one request. A target is ADDRESS:PORT, optionally with "udp/" or
// "sctp/" before it and a path after it.
func (h *Host) Fetch(target string, timeout time.Duration) (answer string, err error) {
	r := wire.Request{Host: h.Name, Network: "tcp", Timeout: timeout}
	if network, rest, _ := strings.Cut(target, "/"); network == "udp" || network == "sctp" {
		r.Network, target = network, rest
	}
	r.Address, r.Path, _ = strings.Cut(target, "/")
	if h == h.lab.Client {
		err = h.lab.asClient(func() error {
			answer, err = r.Fetch()
			return err
		})
		return answer, err
	}
	err = h.lab.machine.Call("Machine.Fetch", r, &answer)
	return answer, err
}

// Process is a long-running script, PID 1 of its own PID namespace.
type Process struct {
	host *Host
	PID  int
}

// Start starts a script as in a container. End it with "exec".
func (h *Host) Start(format string, args ...any) *Process {
	h.lab.T.Helper()
	s := h.script(format, args)
	s.Container = true
	var p wire.Process
	h.lab.call("Start", s, &p)
	return &Process{h, p.PID}
}

func (p *Process) signal(number syscall.Signal) (state wire.Process) {
	p.host.lab.T.Helper()
	p.host.lab.call("Signal", wire.Signal{PID: p.PID, Number: int(number)}, &state)
	return state
}

// Output returns all that the process has printed.
func (p *Process) Output() string { return p.signal(0).Output }

// Stop sends a signal, waits for the end, and returns the exit code.
func (p *Process) Stop(number syscall.Signal) int {
	p.host.lab.T.Helper()
	state := p.signal(number)
	p.host.lab.Eventually("the process ends", func() error {
		if state = p.signal(0); !state.Exited {
			return errors.New("it is running")
		}
		return nil
	})
	return state.Code
}

// Wait waits for the process to end by itself, and returns its output.
func (p *Process) Wait() string {
	p.host.lab.T.Helper()
	p.Stop(0)
	return p.Output()
}

// Pause keeps the process, but not its children, from running until resume is called.
func (p *Process) Pause() (resume func()) {
	p.host.lab.T.Helper()
	p.signal(syscall.SIGSTOP)
	return func() { p.signal(syscall.SIGCONT) }
}

// Sh runs a script among the process's own processes, as "kubectl exec" does.
func (p *Process) Sh(script string) string {
	p.host.lab.T.Helper()
	return p.host.Sh("nsenter --target %d --pid --mount sh -e <<'END'\n%s\nEND", p.PID, script)
}
