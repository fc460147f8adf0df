package lab

import (
	"bufio"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/lbctl/lbctl/test/lab/wire"
)

// Connections are open connections from the client.
type Connections struct {
	lab   *Lab
	conns []*connection
}

type connection struct {
	net.Conn
	pod string
	// heard counts the bytes of one on which only the server talks, and is nil otherwise.
	heard *atomic.Int64
}

// Connect opens n connections and uses each once.
func (l *Lab) Connect(address string, n int) Connections {
	l.T.Helper()
	return l.connect(n, func(int) (net.Conn, error) { return l.Dial("tcp", address) })
}

// ConnectFromFixedPorts is Connect from the same ports at each call. It waits until those are free.
func (l *Lab) ConnectFromFixedPorts(address string, n int) Connections {
	l.T.Helper()
	return l.connect(n, func(i int) (conn net.Conn, err error) {
		dialer := net.Dialer{Timeout: patience, Control: reuseAddress, LocalAddr: &net.TCPAddr{Port: 20000 + i}}
		err = poll(patience, func() error {
			return l.asClient(func() (err error) {
				conn, err = dialer.Dial("tcp", address)
				return err
			})
		})
		return conn, err
	})
}

func (l *Lab) connect(n int, dial func(i int) (net.Conn, error)) Connections {
	l.T.Helper()
	c := Connections{lab: l}
	for i := range n {
		conn, err := dial(i)
		l.must(err)
		l.T.Cleanup(func() { _ = conn.Close() })
		pod, err := wire.Get(conn, "/", patience)
		l.must(err)
		c.conns = append(c.conns, &connection{Conn: conn, pod: pod})
	}
	return c
}

// Flows is Connect for UDP.
func (l *Lab) Flows(address string, n int) Connections {
	l.T.Helper()
	c := Connections{lab: l}
	for range n {
		conn, err := l.Dial("udp", address)
		l.must(err)
		l.T.Cleanup(func() { _ = conn.Close() })
		pod, err := wire.Exchange(conn, "who", patience)
		l.must(err)
		c.conns = append(c.conns, &connection{Conn: conn, pod: strings.Fields(pod)[0]})
	}
	return c
}

// And returns both.
func (c Connections) And(more Connections) Connections {
	return Connections{more.lab, slices.Concat(c.conns, more.conns)}
}

// Len returns how many there are.
func (c Connections) Len() int { return len(c.conns) }

// AreReset tries every connection. Each must get a reset.
func (c Connections) AreReset() {
	c.lab.T.Helper()
	errs := c.broken(patience)
	if len(errs) != len(c.conns) || len(errs) == 0 || slices.ContainsFunc(errs, func(err error) bool { return !errors.Is(err, syscall.ECONNRESET) }) {
		c.lab.T.Fatalf("of %d connections, these broke: %v", len(c.conns), errs)
	}
}

// Listening has the server do all the talking on the first n from now on.
func (c Connections) Listening(n int) Connections {
	c.lab.T.Helper()
	for _, conn := range c.conns[:n] {
		c.lab.must(conn.SetDeadline(time.Time{}))
		_, err := fmt.Fprint(conn, "GET /drip/100000 HTTP/1.1\r\n\r\n")
		c.lab.must(err)
		conn.heard = new(atomic.Int64)
		go func() {
			for in := bufio.NewReader(conn); ; conn.heard.Add(1) {
				if _, err := in.ReadByte(); err != nil {
					return
				}
			}
		}()
	}
	return c
}

// To returns those that lead to one of the pods.
func (c Connections) To(pods ...*Pod) Connections {
	c.conns = slices.DeleteFunc(slices.Clone(c.conns), func(conn *connection) bool {
		return !slices.ContainsFunc(pods, func(p *Pod) bool { return p.Name == conn.pod })
	})
	return c
}

func (c *connection) try(timeout time.Duration) error {
	if _, udp := c.Conn.(*net.UDPConn); udp { // A datagram may be lost, but must not go to another pod.
		var answer string
		err := poll(timeout, func() (err error) {
			answer, err = wire.Exchange(c, "who", time.Second)
			return err
		})
		if err == nil && !strings.HasPrefix(answer, c.pod+" ") {
			err = fmt.Errorf("%q answers", answer)
		}
		return err
	}
	if c.heard == nil {
		_, err := wire.Get(c, "/", timeout)
		return err
	}
	const beyondAWindow = 30 // more than a server sends with no acknowledgement
	from := c.heard.Load()
	return poll(timeout, func() error {
		if got := c.heard.Load() - from; got < beyondAWindow {
			return fmt.Errorf("only %d more bytes came", got)
		}
		return nil
	})
}

func (c Connections) broken(timeout time.Duration) []error {
	var all sync.WaitGroup
	errs := make([]error, len(c.conns))
	for i, conn := range c.conns {
		all.Go(func() {
			if err := conn.try(timeout); err != nil {
				errs[i] = fmt.Errorf("to %s: %w", conn.pod, err)
			}
		})
	}
	all.Wait()
	return slices.DeleteFunc(errs, func(err error) bool { return err == nil })
}

// Use tries every connection; all must work.
func (c Connections) Use() {
	c.lab.T.Helper()
	if errs := c.broken(patience); len(errs) > 0 || len(c.conns) == 0 {
		c.lab.T.Fatalf("%d of %d open connections broke: %v", len(errs), len(c.conns), errs[:min(len(errs), 5)])
	}
}

// Lost tries every connection, closes it, and returns the share that did not work, in percent.
func (c Connections) Lost() float64 {
	defer c.Close()
	return c.Broken()
}

// Broken is Lost, and leaves them open.
func (c Connections) Broken() float64 {
	return 100 * float64(len(c.broken(20*time.Second))) / float64(len(c.conns))
}

// CloseFirst closes the oldest n, and returns the rest.
func (c Connections) CloseFirst(n int) Connections {
	n = min(n, len(c.conns))
	Connections{conns: c.conns[:n]}.Close()
	return Connections{c.lab, c.conns[n:]}
}

// Close closes them all.
func (c Connections) Close() {
	for _, conn := range c.conns {
		_ = conn.Close()
	}
}
