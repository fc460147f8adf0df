package main

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/lbctl/lbctl/test/lab/wire"
)

// server plays a pod, or a daemon on a node. It is no process of its own, and
// speaks just enough HTTP, to spare an emulated CPU.
type server struct {
	name    string
	unready atomic.Bool

	mu      sync.Mutex
	closers map[io.Closer]bool // nil once closed
}

var certificate = sync.OnceValues(func() (*tls.Certificate, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	self := &x509.Certificate{NotAfter: time.Now().Add(24 * time.Hour)}
	der, err := x509.CreateCertificate(rand.Reader, self, self, key.Public(), key)
	return &tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key}, err
})

// Serve starts, changes or stops a host's servers.
func (m *Machine) Serve(want wire.Server, _ *bool) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	s := m.servers[want.Host]
	switch {
	case want.Down && s != nil:
		s.close()
		delete(m.servers, want.Host)
	case s != nil:
		s.unready.Store(want.Unready)
	case !want.Down:
		s = &server{name: want.Host, closers: map[io.Closer]bool{}}
		m.servers[want.Host] = s
		return on(want.Host, func() error { return s.listen(want.Ports) })
	}
	return nil
}

func (s *server) listen(ports []int) error {
	pod := ports == nil
	if pod {
		ports = []int{wire.HTTPPort, wire.OtherPort, wire.ThirdPort, wire.TLSPort}
	}
	for _, port := range ports {
		listener, err := net.Listen("tcp", fmt.Sprint(":", port))
		if err != nil {
			return err
		}
		if port == wire.TLSPort {
			listener = tls.NewListener(listener, &tls.Config{GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return certificate() }})
		}
		s.accept(listener, port)
	}
	if !pod {
		return nil
	}
	if err := s.listenUDP(); err != nil {
		return err
	}
	return s.listenSCTP()
}

func (s *server) listenUDP() error {
	conn, err := net.ListenPacket("udp", fmt.Sprint(":", wire.UDPPort))
	if err != nil {
		return err
	}
	s.track(conn)
	go func() {
		for {
			path := make([]byte, 16)
			n, from, err := conn.ReadFrom(path)
			if err != nil {
				return
			}
			answer := wire.Greeting(s.name, wire.UDPPort)
			if string(path[:n]) == "/who" {
				answer = s.who(from)
			}
			_, _ = conn.WriteTo([]byte(answer), from)
		}
	}()
	return nil
}

func (s *server) listenSCTP() error {
	file, err := wire.SCTPSocket(func(fd int) error {
		if err := unix.Bind(fd, &unix.SockaddrInet6{Port: wire.SCTPPort}); err != nil {
			return err
		}
		return unix.Listen(fd, 16)
	})
	if errors.Is(err, unix.EPROTONOSUPPORT) {
		return nil // Only a scenario that uses SCTP misses it, and that one fails.
	}
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }()
	listener, err := net.FileListener(file)
	if err == nil {
		s.accept(listener, wire.SCTPPort)
	}
	return err
}

func (s *server) accept(listener net.Listener, port int) {
	s.track(listener)
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			go s.answer(conn, port)
		}
	}()
}

func (s *server) track(c io.Closer) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closers == nil {
		_ = c.Close()
		return
	}
	s.closers[c] = true
}

func (s *server) release(c io.Closer) {
	_ = c.Close()
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.closers, c)
}

func (s *server) close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for c := range s.closers {
		_ = c.Close()
	}
	s.closers = nil
}
