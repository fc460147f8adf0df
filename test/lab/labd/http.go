package main

import (
	"bufio"
	"crypto/sha1"
	"encoding/base64"
	"fmt"
	"io"
	"net"
	"strconv"
	"strings"
	"time"

	"github.com/lbctl/lbctl/test/lab/wire"
)

// answer serves these paths, and the greeting on any other:
//
//	/ready    200 or 503
//	/client   the address that it sees
//	/who      its name and that address
//	/bytes/N  that many
//	/drip/N   the greeting, then a byte every 100 ms
//	.../echo  its name and the head of the request, a PROXY header included
//
// A request with a body gets its length, and one for an upgrade has its bytes echoed.
func (s *server) answer(conn net.Conn, port int) {
	s.track(conn)
	defer s.release(conn)
	var r request
	for in := bufio.NewReader(conn); !r.last; {
		var err error
		if r, err = readRequest(in); err != nil {
			return
		}
		status, body, drip, n := "200 OK", wire.Greeting(s.name, port)+"\n", 0, 0
		switch scan := func(format string, to *int) bool { _, err := fmt.Sscanf(r.path, format, to); return err == nil }; {
		case r.upgrade != "":
			accept := sha1.Sum([]byte(r.upgrade + "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"))
			_, _ = fmt.Fprintf(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Accept: %s\r\n\r\n", base64.StdEncoding.EncodeToString(accept[:]))
			_, _ = in.WriteTo(struct{ io.Writer }{conn})
			return
		case r.length > 0:
			body = strconv.Itoa(r.length)
		case r.path == "/ready" && s.unready.Load():
			status = "503 Unready"
		case r.path == "/client":
			body, _, _ = net.SplitHostPort(conn.RemoteAddr().String())
		case r.path == "/who":
			body = s.who(conn.RemoteAddr())
		case strings.HasSuffix(r.path, "/echo"):
			body = s.name + "\n" + r.head
		case scan("/bytes/%d", &n):
			body = strings.Repeat("x", n)
		case scan("/drip/%d", &drip):
		}
		_, err = fmt.Fprintf(conn, "HTTP/1.1 %s\r\n%sContent-Length: %d\r\n\r\n%s", status, map[bool]string{true: "Connection: close\r\n"}[r.last], len(body)+drip, body)
		for ; drip > 0 && err == nil; drip-- {
			time.Sleep(100 * time.Millisecond)
			_, err = io.WriteString(conn, "x")
		}
	}
}

func (s *server) who(client net.Addr) string {
	addr, _, _ := net.SplitHostPort(client.String())
	return s.name + " " + addr
}

type request struct {
	head, path string
	length     int
	last       bool
	upgrade    string // its WebSocket key
}

// readRequest reads a request, and drops its body.
func readRequest(in *bufio.Reader) (r request, err error) {
	for {
		line, err := in.ReadString('\n')
		if err != nil {
			return r, err
		}
		r.head += line
		switch words := strings.Fields(line); {
		case len(words) == 0 && r.path != "":
			_, err = in.Discard(r.length)
			return r, err
		case len(words) < 2:
		case strings.HasPrefix(words[len(words)-1], "HTTP/"):
			r.path = words[len(words)-2]
		case strings.EqualFold(words[0], "Content-Length:"):
			r.length, _ = strconv.Atoi(words[1])
		case strings.EqualFold(words[0], "Connection:"):
			r.last = words[1] == "close"
		case strings.EqualFold(words[0], "Sec-WebSocket-Key:"):
			r.upgrade = words[1]
		}
	}
}
