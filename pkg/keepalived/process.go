package keepalived

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"runtime"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/lbctl/lbctl/internal/linux/watchdog"
)

const (
	startTimeout = 20 * time.Second
	// reloadTimeout is short, since a keepalived that hangs then keeps its addresses.
	reloadTimeout = 3 * time.Second
	stopTimeout   = 5 * time.Second
	// keepalived counts as hung after leaving this many pings in a row unanswered.
	pingInterval, pingMisses = 500 * time.Millisecond, 3
)

// process is one run of keepalived: its parent and the VRRP child, in a
// process group of their own.
type process struct {
	files  files
	cmd    *exec.Cmd
	states *states
	// watchdog is nil if it could not be started.
	watchdog *watchdog.Watchdog

	loading  atomic.Bool // it is reading its config, and answers no ping
	stopping atomic.Bool
	killedBy atomic.Pointer[error]
	ended    atomic.Bool
	done     chan struct{} // closed after OnExit
	err      error         // why it ended; set before done
}

func startProcess(binary string, f files, o Options, instances []Instance) (*process, error) {
	// A stale pid file blocks the start if its number has been reused.
	parentPID, childPID := f.path("keepalived.pid"), f.path("vrrp.pid")
	for _, path := range []string{parentPID, childPID} {
		if err := os.Remove(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
	}
	states, err := watchStates(f.FIFO(), o.OnChange)
	if err != nil {
		return nil, err
	}
	states.expect(instances)

	p := &process{files: f, states: states, done: make(chan struct{})}
	p.loading.Store(true)
	p.cmd = exec.Command(binary, "--dont-fork", "--dont-respawn", "--vrrp", "--log-console", "--no-syslog",
		"--use-file", f.path("keepalived.conf"), "--pid", parentPID, "--vrrp_pid", childPID)
	p.cmd.Args = append(p.cmd.Args, pidFlags(version(), f)...)
	p.cmd.Env = []string{"TMPDIR=" + string(f)}
	p.cmd.Stderr = &logWriter{logger: o.Logger}
	p.cmd.WaitDelay = 50 * time.Millisecond // an orphaned child keeps stderr open
	p.cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGTERM}

	started := make(chan error)
	go func() {
		// Pdeathsig fires when the starting thread ends, so keep the thread.
		runtime.LockOSThread()
		// keepalived inherits this thread's priority, and falls back to it
		// during a reload, while its adverts are paused. Best effort: a busy
		// node is then less likely to be taken for dead.
		_ = unix.Setpriority(unix.PRIO_PROCESS, unix.Gettid(), -20)
		err := p.cmd.Start()
		if err != nil {
			started <- err
			return
		}
		if p.watchdog, err = watchdog.Start(p.cmd.Process.Pid); err != nil {
			o.Logger.Warn("keepalived would keep its addresses if this process stalled", "error", err)
		}
		started <- nil
		p.supervise(o.OnExit)
	}()
	if err := <-started; err != nil {
		states.close()
		return nil, fmt.Errorf("start keepalived: %w", err)
	}
	go p.watchForHang()
	return p, nil
}

// supervise waits for keepalived to end and clears up after it.
func (p *process) supervise(onExit func(error)) {
	_ = p.cmd.Wait() // ProcessState tells the same, also for exit status 0
	p.ended.Store(true)
	watchdog.EndGroup(p.cmd.Process.Pid)
	if p.states.close(); p.watchdog != nil {
		p.watchdog.Close()
	}

	if cause := p.killedBy.Load(); cause != nil {
		p.err = *cause
	} else if !p.stopping.Load() {
		p.err = fmt.Errorf("keepalived ended unasked (%s)", p.cmd.ProcessState)
	}
	onExit(p.err)
	close(p.done)
}

// ping asks keepalived to write its statistics file, which takes the event
// loops of both its processes. It reports whether an earlier ping was answered.
func (p *process) ping() (answered bool) {
	answered = os.Remove(p.files.path("keepalived.stats")) == nil
	_ = p.cmd.Process.Signal(syscall.SIGUSR2) // fails only once it has ended
	return answered
}

func (p *process) watchForHang() {
	for misses := 0; misses < pingMisses; {
		select {
		case <-p.done:
			return
		case <-time.After(pingInterval):
		}
		if misses++; p.loading.Load() || p.stopping.Load() || p.ping() {
			misses = 0
		}
	}
	p.kill(errors.New("keepalived hung and was killed"))
}

func (p *process) reload(instances []Instance) error {
	p.loading.Store(true)
	p.states.expect(instances)
	_ = os.Remove(p.files.path("keepalived.stats")) // an answer from before proves nothing
	return p.cmd.Process.Signal(syscall.SIGHUP)
}

// confirm waits until keepalived runs its new config. It has no message for
// that, and says nothing of a master that stays one. But it handles signals in
// order, so answers to pings tell: two, since one may have been under way.
// Pings start once every instance has a state. Earlier, they could be fatal.
func (p *process) confirm(ctx context.Context, limit time.Duration) error {
	timeout := time.After(limit)
	for answers := 0; answers < 2; {
		select {
		case <-time.After(10 * time.Millisecond):
			if p.states.complete() && p.ping() {
				answers++
			}
		case <-timeout:
			p.kill(fmt.Errorf("keepalived did not load its config within %s and was killed", limit))
		case <-p.done:
			return p.err
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	p.loading.Store(false)
	return nil
}

func (p *process) stop() {
	p.stopping.Store(true)
	_ = p.cmd.Process.Signal(syscall.SIGTERM) // fails only once it has ended
	select {
	case <-p.done:
	case <-time.After(stopTimeout):
		p.kill(fmt.Errorf("keepalived did not stop within %s and was killed", stopTimeout))
		<-p.done
	}
}

func (p *process) kill(cause error) {
	p.killedBy.CompareAndSwap(nil, &cause)
	_ = p.cmd.Process.Kill() // supervise kills the child
}

// child returns the process ID of the VRRP child.
func (p *process) child() (int, error) {
	text, err := os.ReadFile(p.files.path("vrrp.pid"))
	if err != nil {
		return 0, err
	}
	return strconv.Atoi(strings.TrimSpace(string(text)))
}
