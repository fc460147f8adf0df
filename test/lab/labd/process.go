package main

import (
	"bytes"
	"fmt"
	"os/exec"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/lbctl/lbctl/test/lab/wire"
)

type process struct {
	cmd  *exec.Cmd
	done chan struct{}

	mu     sync.Mutex
	output bytes.Buffer
}

func (p *process) Write(text []byte) (int, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.output.Write(text)
}

func (p *process) signal(number syscall.Signal) { _ = p.cmd.Process.Signal(number) } // fails if it has ended

func (p *process) state() wire.Process {
	state := wire.Process{PID: p.cmd.Process.Pid}
	select {
	case <-p.done:
		state.Exited, state.Code = true, p.cmd.ProcessState.ExitCode()
	default:
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	state.Output = p.output.String()
	return state
}

func start(s wire.Script) (*process, error) {
	p := &process{cmd: exec.Command("/bin/sh", "-ec", s.Text), done: make(chan struct{})}
	if s.Container {
		p.cmd.Args[2] = "mount -n -t proc proc /proc\n" + s.Text
		p.cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWPID | syscall.CLONE_NEWNS}
	}
	p.cmd.Stdin, p.cmd.Stdout, p.cmd.Stderr, p.cmd.WaitDelay = strings.NewReader(s.Stdin), p, p, time.Second
	if err := on(s.Host, p.cmd.Start); err != nil {
		return nil, err
	}
	go func() {
		_ = p.cmd.Wait() // state has the exit code
		close(p.done)
	}()
	return p, nil
}

// Run runs a script to its end, or for two minutes.
func (m *Machine) Run(s wire.Script, result *wire.Process) error {
	p, err := start(s)
	if err != nil {
		return err
	}
	defer time.AfterFunc(2*time.Minute, func() { p.signal(syscall.SIGKILL) }).Stop()
	<-p.done
	*result = p.state()
	return nil
}

// Start starts a script, which runs until it is signalled or the next Reset.
func (m *Machine) Start(s wire.Script, result *wire.Process) error {
	p, err := start(s)
	if err != nil {
		return err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.processes[p.cmd.Process.Pid] = p
	*result = p.state()
	return nil
}

// Signal signals a started script and returns its state. Signal 0 only asks.
func (m *Machine) Signal(s wire.Signal, result *wire.Process) error {
	m.mu.Lock()
	p := m.processes[s.PID]
	m.mu.Unlock()
	if p == nil {
		return fmt.Errorf("the lab did not start process %d", s.PID)
	}
	p.signal(syscall.Signal(s.Number))
	*result = p.state()
	return nil
}
