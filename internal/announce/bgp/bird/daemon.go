package bird

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/lbctl/lbctl/internal/linux/watchdog"
)

const startTimeout, stopTimeout = 20 * time.Second, 2 * time.Second

// Daemon runs BIRD while it has a peer. Only Feed may run beside its other methods.
type Daemon struct {
	// Dir has the config, with the passwords, and the control socket. Only its owner can enter it.
	Dir    string
	Logger *slog.Logger

	process atomic.Pointer[process]
	config  Config
	loaded  []byte
}

// process is one run of BIRD.
type process struct {
	*os.Process
	watchdog *watchdog.Watchdog
	done     chan struct{}
	state    *os.ProcessState // set before done
}

func (d *Daemon) socket() string     { return filepath.Join(d.Dir, "bird.ctl") }
func (d *Daemon) configFile() string { return filepath.Join(d.Dir, "bird.conf") }

// Apply starts, reconfigures or stops BIRD. forwarding says that the node has gone on
// forwarding since the last run, so that peers with graceful restart may keep its routes.
func (d *Daemon) Apply(c Config, forwarding bool) (changed bool, err error) {
	running := d.process.Load() != nil
	if len(c.Peers) == 0 {
		d.config = c
		d.Stop()
		return running, nil
	}
	text, err := Render(c)
	if err != nil || running && bytes.Equal(text, d.loaded) {
		return false, err
	}
	if err := errors.Join(os.MkdirAll(d.Dir, 0o700), os.WriteFile(d.configFile(), text, 0o600)); err != nil {
		return false, err
	}
	if running {
		_, err = d.ask("configure")
	} else {
		err = d.start(forwarding && c.graceful())
	}
	if err == nil {
		d.config, d.loaded = c, text
	}
	return err == nil, err
}

func (c Config) graceful() bool {
	return slices.ContainsFunc(c.Peers, func(p Peer) bool { return p.GracefulRestart })
}

func (d *Daemon) start(recovering bool) error {
	cmd := exec.Command("bird", "-f", "-c", d.configFile(), "-s", d.socket())
	if recovering {
		cmd.Args = append(cmd.Args, "-R")
	}
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGTERM}
	p, started := &process{done: make(chan struct{})}, make(chan error)
	go p.run(cmd, d.Logger, started)
	if err := <-started; errors.Is(err, exec.ErrNotFound) {
		return fmt.Errorf("%w; install BIRD 2, or use lbctl's image", err)
	} else if err != nil {
		return fmt.Errorf("start BIRD: %w", err)
	}
	d.process.Store(p)
	for deadline := time.Now().Add(startTimeout); time.Now().Before(deadline); {
		select {
		case <-p.done:
			return d.end(nil)
		case <-time.After(5 * time.Millisecond):
		}
		if _, err := ask(d.socket(), "show status"); err == nil {
			return nil
		}
	}
	return d.end(fmt.Errorf("no answer within %s", startTimeout))
}

func (p *process) run(cmd *exec.Cmd, logger *slog.Logger, started chan<- error) {
	runtime.LockOSThread() // Pdeathsig fires when the starting thread ends, so keep the thread.
	// BIRD inherits the priority. Best effort: BFD is then less likely to take a busy node for dead.
	_ = unix.Setpriority(unix.PRIO_PROCESS, unix.Gettid(), -20)
	log, err := cmd.StderrPipe()
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		started <- err
		return
	}
	p.Process = cmd.Process
	if p.watchdog, err = watchdog.Start(p.Pid); err != nil {
		_ = p.Kill()
	} else {
		defer p.watchdog.Close()
	}
	started <- err
	for lines := bufio.NewScanner(log); lines.Scan(); {
		logger.Warn("BIRD says", "line", lines.Text())
	}
	_ = cmd.Wait() // ProcessState tells the same
	watchdog.EndGroup(p.Pid)
	p.state = cmd.ProcessState
	close(p.done)
}

// ask kills a BIRD that does not answer. The next Apply starts another.
func (d *Daemon) ask(command string) ([]string, error) {
	lines, err := ask(d.socket(), command)
	if _, refused := errors.AsType[refusal](err); err != nil && !refused {
		err = d.end(err)
	}
	return lines, err
}

// ErrEnded is in the error of the call that finds BIRD dead or hung.
var ErrEnded = errors.New("BIRD has ended")

func (d *Daemon) end(cause error) error {
	p := d.process.Swap(nil)
	select {
	case <-p.done:
		return fmt.Errorf("%w (%s)", ErrEnded, p.state)
	default:
		_ = p.Kill() // fails only once it has ended
		<-p.done
		return fmt.Errorf("%w: it was killed for not answering (%w)", ErrEnded, cause)
	}
}

// States returns that of each peer, by name.
func (d *Daemon) States() (map[string]State, error) {
	if d.process.Load() == nil {
		return nil, nil
	}
	lines, err := d.ask(`show protocols all "peer_*"`)
	bySymbol, states := parseStates(lines), map[string]State{}
	for _, p := range d.config.Peers {
		states[p.Name] = bySymbol[symbol("peer", p.Name)]
	}
	return states, err
}

// Feed has BIRD stop, and withdraw all routes, unless Feed is called again in time.
func (d *Daemon) Feed(patience time.Duration) {
	if p := d.process.Load(); p != nil {
		p.watchdog.Feed(patience)
	}
}

// Stop ends BIRD. Only peers with graceful restart keep its routes.
func (d *Daemon) Stop() {
	p := d.process.Swap(nil)
	if p == nil {
		return
	}
	_, _ = ask(d.socket(), map[bool]string{false: "down", true: "graceful restart"}[d.config.graceful()]) // or else it is killed
	select {
	case <-p.done:
	case <-time.After(stopTimeout):
		_ = p.Kill()
		<-p.done
	}
	_ = os.Remove(d.configFile())
}
