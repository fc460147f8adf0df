// Package rawnl speaks netlink for the requests that an idle agent repeats. The
// library sends one message at a time and copies every attribute of every reply.
// BenchmarkLeases in package host compares the two.
package rawnl

import (
	"cmp"
	"encoding/binary"
	"errors"
	"iter"
	"sync"

	"golang.org/x/sys/unix"
)

// ErrInterrupted means that a change got in the way of a listing, which may be incomplete.
var ErrInterrupted = errors.New("the list changed while it was read")

var native = binary.NativeEndian

// Conn is a socket that opens with its first use. It is safe for concurrent use.
type Conn struct {
	Protocol int

	mu       sync.Mutex
	fd       int
	buffer   []byte // nil while it is closed
	sequence uint32
}

// Request is one message or several. Build it with Message and Attribute.
type Request struct {
	data []byte
	last int // where the last message starts
}

// NewRequest returns an empty one with room for so many bytes. The zero Request works too.
func NewRequest(room int) *Request { return &Request{data: make([]byte, 0, room)} }

// Message starts a message, whose body starts with header.
func (r *Request) Message(kind, flags uint16, header []byte) *Request {
	r.last = len(r.data)
	r.data = native.AppendUint16(native.AppendUint16(native.AppendUint32(r.data, 0), kind), flags|unix.NLM_F_REQUEST)
	r.data = native.AppendUint64(r.data, 0) // its sequence number and our port
	return r.Append(header)
}

// Attribute adds one to the last message.
func (r *Request) Attribute(kind uint16, value []byte) *Request {
	r.data = native.AppendUint16(native.AppendUint16(r.data, uint16(unix.NLA_HDRLEN+len(value))), kind)
	return r.Append(value)
}

// Append adds what is already encoded to the last message.
func (r *Request) Append(encoded []byte) *Request {
	r.data = append(append(r.data, encoded...), make([]byte, align(len(encoded))-len(encoded))...)
	native.PutUint32(r.data[r.last:], uint32(len(r.data)-r.last))
	return r
}

// Ask sends a request, and calls each with the body of every reply, which is valid
// only until it returns. It must not use the Conn. The first refusal is the error.
func (c *Conn) Ask(r *Request, each func(body []byte)) (err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.buffer == nil {
		if c.fd, err = unix.Socket(unix.AF_NETLINK, unix.SOCK_RAW|unix.SOCK_CLOEXEC, c.Protocol); err != nil {
			return err
		}
		// A reply that never came would hold up all later requests. Best effort.
		_ = unix.SetsockoptTimeval(c.fd, unix.SOL_SOCKET, unix.SO_RCVTIMEO, &unix.Timeval{Sec: 10})
		c.buffer = make([]byte, 1<<16) // the kernel fills at most half of that
	}
	c.sequence++
	for message := range records(r.data, 4) {
		native.PutUint32(message[8:], c.sequence)
	}
	flags := r.data[r.last+6:]
	native.PutUint16(flags, native.Uint16(flags)|unix.NLM_F_ACK) // to tell the end by
	var outcome error
	if _, err = uninterrupted(unix.Write, c.fd, r.data); err == nil {
		outcome, err = c.receive(each)
	}
	if err != nil || outcome != nil && r.last > 0 { // More may be waiting, or have overrun the socket.
		_, c.buffer = unix.Close(c.fd), nil
	}
	return cmp.Or(err, outcome)
}

// receive returns the kernel's verdict, and any failure of the socket.
func (c *Conn) receive(each func(body []byte)) (outcome, failure error) {
	for {
		n, err := uninterrupted(unix.Read, c.fd, c.buffer)
		if err != nil {
			return nil, err
		}
		for message := range records(c.buffer[:n], 4) {
			if native.Uint32(message[8:]) != c.sequence {
				continue
			}
			if native.Uint16(message[6:])&unix.NLM_F_DUMP_INTR != 0 {
				outcome = ErrInterrupted
			}
			switch kind, body := native.Uint16(message[4:]), message[unix.NLMSG_HDRLEN:]; {
			case kind != unix.NLMSG_ERROR && kind != unix.NLMSG_DONE:
				each(body)
			case len(body) >= 4 && native.Uint32(body) != 0:
				return unix.Errno(-int32(native.Uint32(body))), nil
			default:
				return outcome, nil
			}
		}
	}
}

func uninterrupted(call func(int, []byte) (int, error), fd int, data []byte) (int, error) {
	for {
		if n, err := call(fd, data); !errors.Is(err, unix.EINTR) {
			return n, err
		}
	}
}

// Attributes yields the kind, without its flags, and the value of each.
func Attributes(data []byte) iter.Seq2[uint16, []byte] {
	return func(yield func(uint16, []byte) bool) {
		for a := range records(data, 2) {
			if !yield(native.Uint16(a[2:])&^(unix.NLA_F_NESTED|unix.NLA_F_NET_BYTEORDER), a[unix.NLA_HDRLEN:]) {
				return
			}
		}
	}
}

// records yields messages or attributes. Each starts with its length, in so many bytes.
func records(data []byte, lengthSize int) iter.Seq[[]byte] {
	return func(yield func([]byte) bool) {
		for len(data) >= unix.NLA_HDRLEN {
			length := int(native.Uint16(data))
			if lengthSize == 4 {
				length = int(native.Uint32(data))
			}
			if length < unix.NLA_HDRLEN || length > len(data) || !yield(data[:length]) {
				return
			}
			data = data[min(align(length), len(data)):]
		}
	}
}

func align(length int) int { return (length + 3) &^ 3 }
