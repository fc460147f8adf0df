package haproxy

import (
	"errors"
	"net/netip"
	"os"
	"path/filepath"
	"reflect"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/lbctl/lbctl/internal/model"
)

// A HAProxy that dies this soon after a restart is left down for a moment, so that
// the node yields rather than resetting its clients again and again.
const crashLoop = 10 * time.Second

var errRefused = errors.New("HAProxy refuses the config")

// daemon runs HAProxy while there is a listener. Only stats may run beside its other methods.
type daemon struct {
	Options
	// onExit runs when HAProxy has died or hung. The next apply starts it again.
	onExit       func(error)
	wanted       map[netip.Addr][]model.Listener
	running      map[netip.Addr][]model.Listener // the shapes in the current process
	certificates map[string]certificate          // by the user's path
	bundles      map[string][]string
	unlisted     map[string]unlisted // by Backend.ID
	current      *process
	serving      atomic.Pointer[process] // current, for stats
	retired      []*process              // oldest first
	loads        int
	restarted    time.Time
}

// result is how one address fared in an apply.
type result struct {
	// Listening are its ports that are served, which some may be beside an error.
	Listening []netip.AddrPort
	// Changes counts the servers that were changed through the runtime API.
	Changes int
	Err     error
}

func newDaemon(o Options, onExit func(error)) *daemon {
	return &daemon{
		Options: o, onExit: onExit,
		wanted: map[netip.Addr][]model.Listener{}, certificates: map[string]certificate{}, bundles: map[string][]string{}, unlisted: map[string]unlisted{},
	}
}

// Cleanup removes a Forwarder's folder, and ends any HAProxy that a killed agent left in it.
func Cleanup(dir string) error {
	sockets, _ := filepath.Glob(filepath.Join(dir, "*.sock")) // the pattern is good
	for _, socket := range sockets {
		endOwnerOf(socket)
	}
	return os.RemoveAll(dir)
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

// apply replaces the listeners of some addresses, and leaves the others as they are.
// It compares with what HAProxy has, so repeating it repairs and finishes draining.
func (d *daemon) apply(changes map[netip.Addr][]model.Listener) map[netip.Addr]*result {
	results, reshaped := map[netip.Addr]*result{}, map[netip.Addr][]model.Listener{}
	for addr, listeners := range changes {
		before := d.wanted[addr]
		results[addr] = &result{}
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

// stop ends HAProxy and all its connections.
func (d *daemon) stop() {
	if d.current != nil {
		d.retired = append(d.retired, d.current)
	}
	for _, p := range d.retired {
		p.retired.Store(true)
		p.kill()
	}
	d.current, d.retired, d.running = nil, nil, nil
	d.serving.Store(nil)
}
