package lan

import (
	"errors"
	"net/netip"
	"time"

	"golang.org/x/sys/unix"
)

// Handshake reports whether a TCP port answers in time, and whether that is a refusal. It holds back the last
// ACK and sends a reset in its place, so the program there sees nothing. It asks the kernel for the result:
// with a deadline of package net, a stall of this process would pass for silence.
func Handshake(to netip.AddrPort, timeout time.Duration) (answers, refuses bool) {
	var (
		domain                = unix.AF_INET6
		address unix.Sockaddr = &unix.SockaddrInet6{Addr: to.Addr().As16(), Port: int(to.Port())}
	)
	if to.Addr().Is4() {
		domain, address = unix.AF_INET, &unix.SockaddrInet4{Addr: to.Addr().As4(), Port: int(to.Port())}
	}
	fd, err := unix.Socket(domain, unix.SOCK_STREAM|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return true, false // That says nothing of the port.
	}
	defer func() { _ = unix.Close(fd) }()
	_ = unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_QUICKACK, 0) // Both are best effort.
	_ = unix.SetsockoptLinger(fd, unix.SOL_SOCKET, unix.SO_LINGER, &unix.Linger{Onoff: 1})
	if err = unix.Connect(fd, address); errors.Is(err, unix.EINPROGRESS) {
		for deadline, failure := time.Now().Add(timeout), error(unix.EINTR); errors.Is(failure, unix.EINTR); {
			_, failure = unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLOUT}}, int(max(0, time.Until(deadline).Milliseconds())))
		}
		err = unix.Connect(fd, address) // Asked again, it tells how the first has ended.
	}
	refuses = errors.Is(err, unix.ECONNREFUSED)
	return err == nil || errors.Is(err, unix.EISCONN) || refuses, refuses
}
