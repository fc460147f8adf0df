package keepalived

import (
	"errors"
	"fmt"
	"os"
	"strconv"

	"golang.org/x/sys/unix"
)

// announcementBuffer has room for two announcements of each of 10,000 addresses.
// It is a limit, and takes no memory until it is used.
const announcementBuffer = 8 << 20

// enlargeBuffers makes room in the sockets by which the VRRP child announces addresses
// to the LAN. It sends all at once, and drops those that do not fit: on a busy node, all
// after the first few hundred. Their clients would wait 5 s for the repeat. keepalived has no
// setting for this, and net.core.wmem_default would change the whole host.
func (p *process) enlargeBuffers() error {
	pid, err := p.child()
	if err != nil {
		return err
	}
	child, err := unix.PidfdOpen(pid, 0)
	if err != nil {
		return fmt.Errorf("pidfd_open: %w", err)
	}
	defer func() { _ = unix.Close(child) }()
	entries, err := os.ReadDir(fmt.Sprintf("/proc/%d/fd", pid))
	for _, entry := range entries {
		theirs, _ := strconv.Atoi(entry.Name()) // all are numbers
		fd, failure := unix.PidfdGetfd(child, theirs, 0)
		if errors.Is(failure, unix.EBADF) { // closed since
			continue
		} else if failure != nil {
			return fmt.Errorf("pidfd_getfd: %w", failure)
		}
		if domain, _ := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_DOMAIN); domain == unix.AF_PACKET {
			err = errors.Join(err, unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_SNDBUFFORCE, announcementBuffer))
		}
		_ = unix.Close(fd) // our copy
	}
	return err
}
