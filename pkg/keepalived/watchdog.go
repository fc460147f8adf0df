package keepalived

import (
	"fmt"
	"os"
	"os/exec"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// watchdog stops keepalived when this process stalls. keepalived has no such timer, short of
// running a script each second. So a shell in its process group reads lines from a socket, and
// signals the group once a read has timed out.
type watchdog struct {
	ours, theirs *os.File
	patience     time.Duration
}

func startWatchdog(group int) (*watchdog, error) {
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	w := &watchdog{ours: os.NewFile(uintptr(pair[0]), "watchdog"), theirs: os.NewFile(uintptr(pair[1]), "watchdog")}
	cmd := exec.Command("/bin/sh", "-c", "while read -r line; do :; done; kill 0", "watchdog")
	cmd.Stdin, cmd.SysProcAttr = w.theirs, &syscall.SysProcAttr{Setpgid: true, Pgid: group}
	if err := cmd.Start(); err != nil {
		w.close()
		return nil, fmt.Errorf("start keepalived's watchdog: %w", err)
	}
	return w, cmd.Process.Release() // It is reaped with the group.
}

// feed starts the timer anew. Its errors mean that keepalived has ended.
func (w *watchdog) feed(patience time.Duration) {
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

func (w *watchdog) close() { _, _ = w.ours.Close(), w.theirs.Close() }

// Feed has keepalived stop, and hand its addresses over, unless Feed is called again in time.
// A keepalived that has never been fed has no such limit. Calls must not overlap.
func (d *Daemon) Feed(patience time.Duration) {
	d.mu.Lock()
	p := d.process
	d.mu.Unlock()
	if p != nil && p.watchdog != nil {
		p.watchdog.feed(patience)
	}
}
