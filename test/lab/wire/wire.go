// Package wire is what the lab's two halves share: the test process, and labd
// on the kernel that has IPVS.
package wire

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"os"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// Address is where labd takes calls.
const Address = "192.0.2.253:7000"

// The ports of a pod.
const (
	HTTPPort  = 8080
	OtherPort = 9090
	ThirdPort = 9091
	TLSPort   = 8443
	UDPPort   = 5353
	SCTPPort  = 9999
)

// Greeting is what a host answers on a port.
func Greeting(host string, port int) string {
	if port == HTTPPort {
		return host
	}
	return fmt.Sprintf("%s:%d", host, port)
}

// Script is a shell script to run on a host; with no host, beside the switches.
type Script struct {
	Host, Text, Stdin string
	// Container makes the script PID 1 of its own PID namespace.
	Container bool
}

// Process is the state of a script.
type Process struct {
	PID    int
	Output string
	Exited bool
	Code   int
}

// Signal is a signal for a process that labd started.
type Signal struct{ PID, Number int }

// Server is a host's set of servers.
type Server struct {
	Host string
	// Ports are its HTTP ports, if it is not a pod.
	Ports         []int
	Down, Unready bool
}

// Entry is a backend of a TCP service in a host's IPVS table.
type Entry struct {
	Host    string
	Service netip.AddrPort
	Backend netip.Addr
}

// Request is one exchange, from Host to Address.
type Request struct {
	Host, Network, Address, Path string
	Timeout                      time.Duration
}

// Fetch makes the request from the calling thread's network namespace.
func (r Request) Fetch() (string, error) {
	conn, err := r.dial()
	if err != nil {
		return "", err
	}
	defer func() { _ = conn.Close() }()
	if r.Network != "udp" {
		return Get(conn, r.Path, r.Timeout)
	}
	return Exchange(conn, r.Path, r.Timeout)
}

// Exchange sends a datagram and returns the answer.
func Exchange(conn net.Conn, path string, timeout time.Duration) (string, error) {
	_ = conn.SetDeadline(time.Now().Add(timeout))
	if _, err := conn.Write([]byte("/" + path)); err != nil {
		return "", err
	}
	answer := make([]byte, 256)
	n, err := conn.Read(answer)
	return string(answer[:n]), err
}

// Get makes one HTTP request on an open connection, and leaves it open.
func Get(conn net.Conn, path string, timeout time.Duration) (string, error) {
	_ = conn.SetDeadline(time.Now().Add(timeout))
	if _, err := fmt.Fprintf(conn, "GET /%s HTTP/1.1\r\nHost: lab\r\n\r\n", strings.TrimPrefix(path, "/")); err != nil {
		return "", err
	}
	response, err := http.ReadResponse(bufio.NewReader(conn), nil)
	if err != nil {
		return "", err
	}
	defer func() { _ = response.Body.Close() }()
	body, err := io.ReadAll(response.Body)
	text := strings.TrimSpace(string(body))
	if err == nil && response.StatusCode != http.StatusOK {
		err = fmt.Errorf("status %d: %s", response.StatusCode, text)
	}
	return text, err
}

func (r Request) dial() (net.Conn, error) {
	if r.Network != "sctp" {
		return net.DialTimeout(r.Network, r.Address, r.Timeout)
	}
	to, err := net.ResolveTCPAddr("tcp", r.Address)
	if err != nil {
		return nil, err
	}
	file, err := SCTPSocket(func(fd int) error {
		_ = unix.SetsockoptTimeval(fd, unix.SOL_SOCKET, unix.SO_SNDTIMEO, new(unix.NsecToTimeval(int64(r.Timeout))))
		return unix.Connect(fd, &unix.SockaddrInet6{Port: to.Port, Addr: [16]byte(to.IP.To16())})
	})
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	return net.FileConn(file)
}

// SCTPSocket returns a dual-stack SCTP stream socket that prepare has connected
// or bound. Package net can then use it as if it were TCP.
func SCTPSocket(prepare func(fd int) error) (*os.File, error) {
	fd, err := unix.Socket(unix.AF_INET6, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, unix.IPPROTO_SCTP)
	if err != nil {
		return nil, fmt.Errorf("open an SCTP socket: %w", err)
	}
	if err := prepare(fd); err != nil {
		_ = unix.Close(fd)
		return nil, err
	}
	return os.NewFile(uintptr(fd), "sctp"), nil
}
