// Package watchdog stops a child when this process stalls.
package watchdog

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// Watchdog is a shell in the child's process group. It reads lines from a socket, and sends
// the group SIGTERM once a read has timed out. Neither keepalived nor BIRD has such a timer.
type Watchdog struct {
	ours, theirs *os.File
	patience     time.Duration
}

// Start starts one that waits for ever until it is first fed. EndGroup reaps it.
func Start(group int) (*Watchdog, error) {
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	w := &Watchdog{ours: os.NewFile(uintptr(pair[0]), "watchdog"), theirs: os.NewFile(uintptr(pair[1]), "watchdog")}
	cmd := exec.Command("/bin/sh", "-c", "while read -r line; do :; done; kill 0", "watchdog")
	cmd.Stdin, cmd.SysProcAttr = w.theirs, &syscall.SysProcAttr{Setpgid: true, Pgid: group}
	if err := cmd.Start(); err != nil {
		w.Close()
		return nil, fmt.Errorf("start a watchdog: %w", err)
	}
	return w, cmd.Process.Release()
}

// Feed starts the timer anew. It ignores errors, which mean that the child has ended.
func (w *Watchdog) Feed(patience time.Duration) {
	if patience != w.patience {
		w.patience = patience
		control(w.theirs, func(fd int) {
			_ = unix.SetsockoptTimeval(fd, unix.SOL_SOCKET, unix.SO_RCVTIMEO, new(unix.NsecToTimeval(int64(patience))))
		})
	}
	control(w.ours, func(fd int) { _ = unix.Sendto(fd, []byte("\n"), unix.MSG_DONTWAIT|unix.MSG_NOSIGNAL, nil) })
}

// control does nothing once the file is closed.
func control(file *os.File, do func(fd int)) {
	if conn, err := file.SyscallConn(); err == nil {
		_ = conn.Control(func(fd uintptr) { do(int(fd)) })
	}
}

// Close ends the shell, which then signals the group.
func (w *Watchdog) Close() { _, _ = w.ours.Close(), w.theirs.Close() }

// EndGroup kills what is left of a group whose leader has been waited for. As PID 1 of a container, this process inherits those and must reap them.
func EndGroup(group int) {
	_ = unix.Kill(-group, unix.SIGKILL) // fails if there are none
	for {
		if _, err := unix.Wait4(-group, nil, 0, nil); err != nil && !errors.Is(err, unix.EINTR) {
			return
		}
	}
}
