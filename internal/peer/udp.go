package peer

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"time"

	"golang.org/x/sys/unix"

	"github.com/lbctl/lbctl/internal/model"
)

// UDP is the Transport between real nodes. All use the same port.
type UDP struct {
	conn *net.UDPConn
	port uint16
}

// ListenUDP opens the heartbeat socket.
func ListenUDP(address netip.AddrPort) (*UDP, error) {
	conn, err := net.ListenUDP("udp", net.UDPAddrFromAddrPort(address))
	if err != nil {
		return nil, fmt.Errorf("cannot listen for heartbeats (%w): free the port or set --heartbeat-port", err)
	}
	// Packets that wait for a dead peer's ARP reply count against the
	// socket, and must not crowd out those to the living. Nor must a burst of messages crowd out heartbeats. Best effort.
	if raw, err := conn.SyscallConn(); err == nil {
		for _, buffer := range []int{unix.SO_SNDBUFFORCE, unix.SO_RCVBUFFORCE} {
			_ = raw.Control(func(fd uintptr) { _ = unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, buffer, 4<<20) })
		}
	}
	return &UDP{conn, conn.LocalAddr().(*net.UDPAddr).AddrPort().Port()}, nil
}

// Send implements Transport.
func (u *UDP) Send(packet []byte, from, to netip.Addr) {
	var control []byte
	if from.Is4() {
		control = unix.PktInfo4(&unix.Inet4Pktinfo{Spec_dst: from.As4()})
	} else if from.Is6() {
		control = unix.PktInfo6(&unix.Inet6Pktinfo{Addr: from.As16()})
	}
	_ = u.conn.SetWriteDeadline(time.Now().Add(model.HeartbeatTick))
	_, _, _ = u.conn.WriteMsgUDPAddrPort(packet, control, netip.AddrPortFrom(to, u.port))
}

// Serve implements Transport.
func (u *UDP) Serve(handle func(packet []byte, from netip.Addr)) {
	go func() {
		for buffer := make([]byte, 1<<16); ; {
			n, from, err := u.conn.ReadFromUDPAddrPort(buffer)
			if errors.Is(err, net.ErrClosed) {
				return
			} else if err == nil {
				handle(buffer[:n], from.Addr().Unmap())
			}
		}
	}()
}

// Close implements Transport.
func (u *UDP) Close() error { return u.conn.Close() }
