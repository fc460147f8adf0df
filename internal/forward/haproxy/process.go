package haproxy

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"os"
	"os/exec"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
)

const (
	askTimeout = 5 * time.Second
	// HAProxy counts as hung after leaving this many pings in a row unanswered.
	pingInterval, pingMisses = 500 * time.Millisecond, 5
)

// process is one run of HAProxy. A reload starts another, which takes over the
// sockets; this one then retires, and ends with its last connection.
type process struct {
	cmd     *exec.Cmd
	socket  string
	started time.Time
	retired atomic.Bool
	done    chan struct{}
	output  output
}

// start returns once the process answers.
func start(cmd *exec.Cmd, socket string, logger *slog.Logger) (*process, error) {
	p := &process{cmd: cmd, socket: socket, started: time.Now(), done: make(chan struct{}), output: output{logger: logger}}
	// In a group of its own, so that Ctrl-C leaves it serving until the handover.
	cmd.Stderr, cmd.SysProcAttr = &p.output, &syscall.SysProcAttr{Setpgid: true}
	if err := cmd.Start(); err != nil {
		return nil, fmt.Errorf("start HAProxy: %w", err)
	}
	go func() {
		_ = cmd.Wait() // ProcessState tells the same
		_ = os.Remove(socket)
		close(p.done)
	}()
	for timeout := time.After(loadTimeout); !p.ping(); {
		select {
		case <-p.done:
			return nil, p.epitaph()
		case <-timeout:
			p.kill()
			return nil, fmt.Errorf("HAProxy did not start within %s", loadTimeout)
		case <-time.After(max(5*time.Millisecond, time.Since(p.started)/20)): // less often if it is short of CPU
		}
	}
	return p, nil
}

// watch calls died if the process ends or hangs before it has retired.
func (p *process) watch(died func(error)) {
	var cause error
	for misses := 0; cause == nil; {
		select {
		case <-p.done:
			cause = p.epitaph()
		case <-time.After(time.Duration(pingMisses-misses) * pingInterval / pingMisses):
			if misses++; p.retired.Load() || p.ping() {
				misses = 0
			} else if misses == pingMisses && !p.retired.Load() {
				p.kill()
				cause = errors.New("HAProxy hung and was killed")
			}
		}
	}
	if !p.retired.Load() {
		died(cause)
	}
}

func (p *process) epitaph() error {
	return fmt.Errorf("HAProxy ended (%s): %s", p.cmd.ProcessState, p.output.lastAlert())
}

func (p *process) ended() bool {
	select {
	case <-p.done:
		return true
	default:
		return false
	}
}

func (p *process) kill() {
	_ = p.cmd.Process.Kill() // fails only once it has ended
	<-p.done
}

func (p *process) ping() bool {
	answer, err := ask(p.socket, "show version", pingInterval)
	return err == nil && answer != ""
}

// ask sends one line of commands to the runtime API.
func ask(socket, commands string, timeout time.Duration) (string, error) {
	conn, err := net.DialTimeout("unix", socket, timeout)
	if err != nil {
		return "", err
	}
	defer func() { _ = conn.Close() }()
	_ = conn.SetDeadline(time.Now().Add(timeout))
	if _, err := io.WriteString(conn, commands+"\n"); err != nil {
		return "", err
	}
	answer, err := io.ReadAll(conn)
	return strings.TrimSpace(string(answer)), err
}

// output passes on what HAProxy prints: alerts as warnings, and the rest at debug level.
type output struct {
	logger *slog.Logger
	mu     sync.Mutex
	alert  string
}

func (o *output) Write(text []byte) (int, error) {
	for line := range strings.Lines(string(text)) {
		level := slog.LevelDebug
		if line = strings.Join(strings.Fields(line), " "); strings.HasPrefix(line, "[ALERT]") && !strings.Contains(line, "has no server available") {
			o.mu.Lock()
			o.alert, level = line, slog.LevelWarn
			o.mu.Unlock()
		}
		o.logger.Log(context.Background(), level, "HAProxy says", "line", line)
	}
	return len(text), nil
}

func (o *output) lastAlert() string {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.alert == "" {
		return "it gave no reason"
	}
	return o.alert
}
