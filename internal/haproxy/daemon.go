package haproxy

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"maps"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// A HAProxy that dies this soon after a restart is left down for a moment, so that
// the node yields rather than resetting its clients again and again.
const crashLoop = 10 * time.Second

var errRefused = errors.New("HAProxy refuses the config")

// Options configures a Daemon.
type Options struct {
	// Dir is a folder for the Daemon alone. New empties it.
	Dir string
	// Confine has HAProxy give up root, and sight of the files.
	Confine bool
	// AccessLog, if set, gets a line for each request.
	AccessLog io.Writer
	// DrainTimeout is how long a server that is no longer listed keeps its connections.
	DrainTimeout time.Duration
	Logger       *slog.Logger
	// OnLoad runs after each start and reload.
	OnLoad func()
	// OnExit runs when HAProxy has died or hung. The next Apply starts it again.
	OnExit func(error)
}

// Daemon runs HAProxy while there is a listener. It is not safe for concurrent use.
type Daemon struct {
	Options
	wanted       map[netip.Addr][]Listener
	running      map[netip.Addr][]Listener // the shapes in the current process
	certificates map[string]certificate    // by the user's path
	bundles      map[string][]string
	unlisted     map[string]unlisted // by Backend.ID
	current      *process
	retired      []*process
	loads        int
	restarted    time.Time
}

// New prepares a Daemon, and ends any HAProxy that the last one in Dir left behind.
func New(o Options) (*Daemon, error) {
	sockets, _ := filepath.Glob(filepath.Join(o.Dir, "*.sock")) // the pattern is good
	for _, socket := range sockets {
		endOwnerOf(socket)
	}
	d := &Daemon{Options: o, wanted: map[netip.Addr][]Listener{}, certificates: map[string]certificate{}, bundles: map[string][]string{}, unlisted: map[string]unlisted{}}
	return d, os.RemoveAll(o.Dir)
}

func endOwnerOf(socket string) {
	fd, err := unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return
	}
	defer func() { _ = unix.Close(fd) }()
	if unix.Connect(fd, &unix.SockaddrUnix{Name: socket}) == nil {
		if owner, err := unix.GetsockoptUcred(fd, unix.SOL_SOCKET, unix.SO_PEERCRED); err == nil && owner.Pid > 1 {
			_ = unix.Kill(int(owner.Pid), unix.SIGKILL)
		}
	}
}

// Result is how one address fared in an Apply.
type Result struct {
	// Listening are its ports that are served, which some may be beside an error.
	Listening []netip.AddrPort
	// Changes counts the servers that were changed through the runtime API.
	Changes int
	Err     error
}

// Apply replaces the listeners of some addresses, and leaves the others as they are.
// It compares with what HAProxy has, so repeating it repairs and finishes draining.
func (d *Daemon) Apply(changes map[netip.Addr][]Listener) map[netip.Addr]*Result {
	results, reshaped := map[netip.Addr]*Result{}, map[netip.Addr][]Listener{}
	for addr, listeners := range changes {
		if len(listeners) == 0 && d.wanted[addr] == nil && d.running[addr] == nil {
			continue
		}
		before := d.wanted[addr]
		results[addr] = &Result{}
		if d.wanted[addr], results[addr].Err = d.admit(listeners); d.wanted[addr] == nil {
			delete(d.wanted, addr)
		}
		if !reflect.DeepEqual(shape(d.wanted[addr]), d.running[addr]) {
			reshaped[addr] = before
		}
	}
	if len(results) == 0 {
		return nil
	}
	err := d.load(len(reshaped) > 0)
	if errors.Is(err, errRefused) && d.revertRefused(reshaped, results) {
		err = d.load(d.differs())
	}
	d.follow(results)
	for addr, r := range results {
		if !reflect.DeepEqual(shape(d.wanted[addr]), d.running[addr]) {
			r.Err = errors.Join(r.Err, err)
		}
		for _, l := range d.running[addr] {
			r.Listening = append(r.Listening, l.Address)
		}
	}
	return results
}

// revertRefused gives the addresses whose own listeners HAProxy refuses their earlier ones, and reports whether there was any.
func (d *Daemon) revertRefused(earlier map[netip.Addr][]Listener, results map[netip.Addr]*Result) (reverted bool) {
	for addr, listeners := range earlier {
		if d.wanted[addr] == nil {
			continue
		}
		if _, err := d.validate(Global{Socket: "/unused"}, d.wanted[addr]); errors.Is(err, errRefused) {
			results[addr].Err, reverted = errors.Join(results[addr].Err, err), true
			if d.wanted[addr] = listeners; listeners == nil {
				delete(d.wanted, addr)
			}
		}
	}
	return reverted
}

func (d *Daemon) differs() bool {
	return !maps.EqualFunc(d.wanted, d.running, func(wanted, running []Listener) bool { return reflect.DeepEqual(shape(wanted), running) })
}

// admit leaves out what would make HAProxy refuse its whole config.
func (d *Daemon) admit(listeners []Listener) (good []Listener, err error) {
	if len(listeners) == 0 {
		return nil, nil
	}
	if _, err := exec.LookPath("haproxy"); err != nil {
		return nil, errors.New("haproxy is not on PATH: install HAProxy 2.6 or later, or use lbctl's image")
	}
	if err := os.MkdirAll(d.jail(), 0o755); err != nil {
		return nil, err
	}
	for _, l := range listeners {
		paths, fatal := l.Certificates, d.canBind(l.Address)
		l.Certificates = nil
		for _, path := range paths {
			name, fault := d.certificate(path)
			if err = errors.Join(err, fault); name != "" {
				l.Certificates = append(l.Certificates, name)
			}
		}
		if len(l.Certificates) > 0 && fatal == nil {
			dir, bundleErr := d.bundle(l.Certificates)
			l.Certificates, fatal = []string{dir}, bundleErr
		}
		if err = errors.Join(err, fatal); fatal == nil && (len(paths) == 0 || len(l.Certificates) > 0) {
			good = append(good, l)
		}
	}
	return good, err
}

func (d *Daemon) canBind(addr netip.AddrPort) error {
	if d.current != nil && slices.ContainsFunc(d.running[addr.Addr()], func(l Listener) bool { return l.Address == addr }) {
		return nil
	}
	free := net.ListenConfig{Control: func(_, _ string, c syscall.RawConn) error {
		return c.Control(func(fd uintptr) { _ = unix.SetsockoptInt(int(fd), unix.SOL_IP, unix.IP_FREEBIND, 1) })
	}}
	listener, err := free.Listen(context.Background(), map[bool]string{true: "tcp4", false: "tcp6"}[addr.Addr().Is4()], addr.String())
	if err != nil {
		return fmt.Errorf("%w; bind what has that port to the node's own address, or use another port", err)
	}
	return listener.Close()
}

// load starts, reloads or stops HAProxy, if need be.
func (d *Daemon) load(reshaped bool) error {
	d.retired = slices.DeleteFunc(d.retired, (*process).ended)
	if p := d.current; p != nil && p.ended() {
		if d.current, d.running = nil, nil; time.Since(d.restarted) < crashLoop {
			return fmt.Errorf("it keeps dying: %w", p.epitaph())
		}
		d.restarted = time.Now()
	}
	if d.current != nil && !reshaped {
		return nil
	}
	var all []Listener
	shapes := map[netip.Addr][]Listener{}
	for _, addr := range slices.SortedFunc(maps.Keys(d.wanted), netip.Addr.Compare) {
		all, shapes[addr] = append(all, d.wanted[addr]...), shape(d.wanted[addr])
	}
	var next *process
	if len(all) > 0 {
		var err error
		if next, err = d.start(all); err != nil {
			return err
		}
		go next.watch(d.OnExit)
		d.OnLoad()
	}
	if old := d.current; old != nil {
		old.retired.Store(true)
		_ = old.cmd.Process.Signal(syscall.SIGUSR1) // needed only if there is no next
		d.retired = append(d.retired, old)
	}
	d.current, d.running = next, shapes
	clear(d.unlisted)
	d.forgetCertificates(all)
	return nil
}

func (d *Daemon) start(listeners []Listener) (p *process, err error) {
	d.loads++
	global := Global{Socket: filepath.Join(d.Dir, fmt.Sprintf("admin-%d.sock", d.loads)), AccessLog: d.AccessLog != nil}
	if d.Confine {
		global.Jail = d.jail()
	}
	checked, err := d.validate(global, listeners)
	if err != nil {
		return nil, err
	}
	config := filepath.Join(d.Dir, "haproxy.cfg")
	if err := os.Rename(checked, config); err != nil {
		return nil, err
	}
	cmd := d.command("-db", "-f", config)
	if old := d.current; old != nil {
		cmd.Args = append(cmd.Args, "-x", old.socket, "-sf", fmt.Sprint(old.cmd.Process.Pid))
		old.retired.Store(true) // It may end before the new one answers.
		defer func() { old.retired.Store(err == nil) }()
	}
	cmd.Stdout = d.AccessLog
	return start(cmd, global.Socket, d.Logger)
}

// validate returns the path of a config that HAProxy has accepted.
func (d *Daemon) validate(global Global, listeners []Listener) (string, error) {
	text, err := Render(global, listeners)
	path := filepath.Join(d.Dir, "haproxy.cfg.next")
	if err == nil {
		err = os.WriteFile(path, text, 0o600)
	}
	if err != nil {
		return "", err
	}
	if out, err := d.command("-c", "-f", path).CombinedOutput(); err != nil {
		alerts := slices.DeleteFunc(strings.Split(string(out), "\n"), func(line string) bool { return strings.HasPrefix(line, "[NOTICE]") })
		return "", fmt.Errorf("%w (%w): %.400s", errRefused, err, strings.Join(strings.Fields(strings.Join(alerts, " ")), " "))
	}
	return path, nil
}

func (d *Daemon) jail() string { return filepath.Join(d.Dir, "jail") }

func (d *Daemon) command(args ...string) *exec.Cmd {
	cmd := exec.Command("haproxy", args...)
	cmd.Dir, cmd.Env = d.jail(), []string{}
	return cmd
}

// follow brings the servers of the results' addresses up to date. After a reload
// that failed, it still does so for the backends that HAProxy has.
func (d *Daemon) follow(results map[netip.Addr]*Result) {
	work, only := map[*Result][]backend{}, ""
	for addr, r := range results {
		known := map[string]bool{}
		for _, b := range backendsOf(d.running[addr]) {
			known[b.ID] = true
		}
		if backends := slices.DeleteFunc(backendsOf(d.wanted[addr]), func(b backend) bool { return !known[b.ID] }); len(backends) > 0 {
			if work[r], only = backends, ""; len(work) == 1 && len(backends) == 1 {
				only = backends[0].Name()
			}
		}
	}
	if len(work) == 0 {
		return
	}
	have, err := d.current.readServers(only)
	for r, backends := range work {
		if r.Err = errors.Join(r.Err, err); err != nil {
			continue
		}
		for _, b := range backends {
			changes, err := d.sync(b.Backend, have[b.Name()])
			r.Changes, r.Err = r.Changes+changes, errors.Join(r.Err, err)
		}
	}
}

// Stop ends HAProxy and all its connections.
func (d *Daemon) Stop() {
	if d.current != nil {
		d.retired = append(d.retired, d.current)
	}
	for _, p := range d.retired {
		p.retired.Store(true)
		p.kill()
	}
	d.current, d.retired, d.running = nil, nil, nil
}
