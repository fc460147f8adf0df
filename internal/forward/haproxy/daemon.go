package haproxy

import (
	"errors"
	"io"
	"log/slog"
	"net/netip"
	"os"
	"path/filepath"
	"reflect"
	"time"

	"golang.org/x/sys/unix"

	"github.com/lbctl/lbctl/internal/model"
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
	wanted       map[netip.Addr][]model.Listener
	running      map[netip.Addr][]model.Listener // the shapes in the current process
	certificates map[string]certificate          // by the user's path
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
	d := &Daemon{Options: o, wanted: map[netip.Addr][]model.Listener{}, certificates: map[string]certificate{}, bundles: map[string][]string{}, unlisted: map[string]unlisted{}}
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

// Apply replaces the listeners of some addresses, and leaves the others as they are.
// It compares with what HAProxy has, so repeating it repairs and finishes draining.
func (d *Daemon) Apply(changes map[netip.Addr][]model.Listener) map[netip.Addr]*model.ProxyOutcome {
	results, reshaped := map[netip.Addr]*model.ProxyOutcome{}, map[netip.Addr][]model.Listener{}
	for addr, listeners := range changes {
		if len(listeners) == 0 && d.wanted[addr] == nil && d.running[addr] == nil {
			continue
		}
		before := d.wanted[addr]
		results[addr] = &model.ProxyOutcome{}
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
