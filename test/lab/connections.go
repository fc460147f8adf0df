package lab

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/lbctl/lbctl/test/lab/wire"
)

// Connections are open connections from the client.
type Connections struct {
	lab   *Lab
	conns []*connection
	// atOnce is how many are tried at a time, or 0 for all.
	atOnce int
}

type connection struct {
	net.Conn
	// seenAs is the address that the pod takes for the client's.
	pod, seenAs string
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
		who, err := askWho(conn, patience)
		if err != nil {
			l.T.Fatalf("a new connection has no answer:%s", l.trace([]error{brokenError{&connection{Conn: conn, pod: "any pod"}, err}}))
		}
		pod, seenAs, _ := strings.Cut(who, " ")
		c.conns = append(c.conns, &connection{Conn: conn, pod: pod, seenAs: seenAs})
	}
	return c
}

// Flows is Connect for UDP.
func (l *Lab) Flows(address string, n int) Connections {
	l.T.Helper()
	return l.connect(n, func(int) (net.Conn, error) { return l.Dial("udp", address) })
}

// And returns both.
func (c Connections) And(more Connections) Connections {
	return Connections{lab: more.lab, conns: slices.Concat(c.conns, more.conns)}
}

// AtOnce has no more than n tried at a time, the last ones first.
func (c Connections) AtOnce(n int) Connections {
	c.atOnce = n
	return c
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

// AreAnswered tries each UDP flow until one of the pods answers, whichever had it before.
func (c Connections) AreAnswered(by ...*Pod) {
	c.lab.T.Helper()
	for _, conn := range c.conns {
		c.lab.Eventually("the flow from "+conn.LocalAddr().String()+" has a new pod", func() error {
			who, err := askWho(conn.Conn, time.Second)
			if err == nil && !slices.ContainsFunc(by, func(p *Pod) bool { return strings.HasPrefix(who, p.Name+" ") }) {
				err = fmt.Errorf("%q answers", who)
			}
			return err
		})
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

// askWho returns the pod's name, and the address that it sees.
func askWho(conn net.Conn, timeout time.Duration) (answer string, err error) {
	if _, udp := conn.(*net.UDPConn); !udp {
		return wire.Get(conn, "/who", timeout)
	}
	for late := make([]byte, 1); err == nil; _, err = conn.Read(late) { // An answer to an earlier question must not count.
		_ = conn.SetReadDeadline(time.Now().Add(time.Millisecond))
	}
	err = poll(timeout, func() (err error) { // A datagram may be lost.
		answer, err = wire.Exchange(conn, "who", time.Second)
		return err
	})
	return answer, err
}

func (c *connection) try(timeout time.Duration) error {
	if c.heard == nil {
		answer, err := askWho(c.Conn, timeout)
		if err == nil && !strings.HasPrefix(answer, c.pod+" ") {
			err = fmt.Errorf("%q answers", answer)
		}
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

type brokenError struct {
	conn *connection
	err  error
}

func (e brokenError) Error() string {
	return fmt.Sprintf("from %s to %s, which saw %s: %v", e.conn.LocalAddr(), e.conn.pod, e.conn.seenAs, e.err)
}

func (e brokenError) Unwrap() error { return e.err }

func (c Connections) broken(timeout time.Duration) []error {
	var all errgroup.Group
	all.SetLimit(cmp.Or(c.atOnce, -1))
	errs := make([]error, len(c.conns))
	for i, conn := range slices.Backward(c.conns) {
		all.Go(func() error {
			if err := conn.try(timeout); err != nil {
				errs[i] = brokenError{conn, err}
			}
			return nil
		})
	}
	_ = all.Wait() // errs has them all
	return slices.DeleteFunc(errs, func(err error) bool { return err == nil })
}

// Use tries every connection; all must work.
func (c Connections) Use() {
	c.lab.T.Helper()
	if errs := c.broken(patience); len(errs) > 0 || len(c.conns) == 0 {
		c.lab.T.Fatalf("%d of %d open connections broke:%s", len(errs), len(c.conns), c.lab.trace(errs[:min(len(errs), 5)]))
	}
}

const flowLog = "/run/flows.log"

// LogFlows adds the past of a broken connection to what Use reports of it.
func (n *Node) LogFlows() { n.Start("exec conntrack -E -o timestamp -b 8000000 >%s", flowLog) }

// trace lists what the nodes' kernels know of each broken connection's port.
func (l *Lab) trace(errs []error) (text string) {
	for _, err := range errs {
		broken, _ := errors.AsType[brokenError](err)
		_, port, _ := net.SplitHostPort(broken.conn.LocalAddr().String())
		text += "\n" + err.Error()
		for _, n := range l.Nodes {
			known, _ := n.Try("(cat %s; date +%%s; ipvsadm -Lnc; conntrack -L) 2>/dev/null | grep -wE '%s|^[0-9]+$' || true", flowLog, port)
			text += fmt.Sprintf("\n%s:\n%s", n, strings.TrimSpace(known))
		}
	}
	return text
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

// Retransmissions returns how many segments the client has sent again on each, which must be TCP.
func (c Connections) Retransmissions() (counts []int) {
	c.lab.T.Helper()
	for _, conn := range c.conns {
		raw, err := conn.Conn.(syscall.Conn).SyscallConn()
		c.lab.must(err)
		c.lab.must(raw.Control(func(fd uintptr) {
			info, err := unix.GetsockoptTCPInfo(int(fd), unix.IPPROTO_TCP, unix.TCP_INFO)
			c.lab.must(err)
			counts = append(counts, int(info.Total_retrans))
		}))
	}
	return counts
}

// CloseFirst closes the oldest n, and returns the rest.
func (c Connections) CloseFirst(n int) Connections {
	n = min(n, len(c.conns))
	Connections{conns: c.conns[:n]}.Close()
	return Connections{lab: c.lab, conns: c.conns[n:]}
}

// Close closes them all.
func (c Connections) Close() {
	for _, conn := range c.conns {
		_ = conn.Close()
	}
}
