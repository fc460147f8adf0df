package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"
)

// TestMain lets the test binary stand in for lbctl.
func TestMain(m *testing.M) {
	if filepath.Base(os.Args[0]) == "lbctl" {
		main()
		return
	}
	m.Run()
}

func lbctlProcess(t *testing.T, args ...string) *exec.Cmd {
	t.Helper()
	self, err := os.Executable()
	if err != nil {
		t.Fatal(err)
	}
	ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second) // then it is killed
	t.Cleanup(cancel)
	cmd := exec.CommandContext(ctx, self, args...)
	cmd.Args[0] = "lbctl"
	return cmd
}

func TestSignalsEndACommandThatWaitsForInput(t *testing.T) {
	// A child inherits a signal that is ignored, as SIGINT is in a shell's background job, but not one that is caught.
	_, stop := signal.NotifyContext(t.Context(), syscall.SIGINT)
	defer stop()
	for _, command := range []string{"check -", "plan -f -", "doctor -f - --run-dir " + t.TempDir()} {
		for _, sig := range []syscall.Signal{syscall.SIGINT, syscall.SIGTERM} {
			cmd := lbctlProcess(t, strings.Fields(command)...)
			stdin, err := cmd.StdinPipe()
			if err != nil || cmd.Start() != nil {
				t.Fatal("cannot start", command, err)
			}
			// This is more than a pipe holds, so the command is reading by the time it is written.
			if _, err := stdin.Write(make([]byte, 1<<20)); err != nil {
				t.Fatal(err)
			}
			if err := cmd.Process.Signal(sig); err != nil {
				t.Fatal(err)
			}
			if got := fmt.Sprint(cmd.Wait()); got != "signal: "+sig.String() {
				t.Fatalf("%s, once %v: ended with %s", command, sig, got)
			}
		}
	}
}

func TestASignalEndsAWatchWithoutAnError(t *testing.T) {
	dir := t.TempDir()
	listener, err := net.Listen("unix", filepath.Join(dir, "control.sock"))
	if err != nil {
		t.Fatal(err)
	}
	agent := &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write([]byte("{}")) })}
	go func() { _ = agent.Serve(listener) }()
	defer func() { _ = agent.Close() }()

	cmd := lbctlProcess(t, "status", "--watch", "--run-dir", dir)
	stdout, err := cmd.StdoutPipe()
	if err != nil || cmd.Start() != nil {
		t.Fatal("cannot start", err)
	}
	if _, err := stdout.Read(make([]byte, 1)); err != nil {
		t.Fatal(err)
	}
	if err := errors.Join(cmd.Process.Signal(syscall.SIGTERM), cmd.Wait()); err != nil {
		t.Error(err)
	}
}
