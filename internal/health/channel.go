package health

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"net/netip"

	"golang.org/x/net/bpf"
	"golang.org/x/net/icmp"
	"golang.org/x/net/ipv4"
	"golang.org/x/net/ipv6"

	"github.com/lbctl/lbctl/internal/linux/lan"
)

const echoHeader = 8

// channel carries the messages of path probes in one family. They ride in ICMP, which
// the nodes must let through anyway. An ask is an echo reply: like a packet of DSR
// it belongs to no connection that a firewall knows. All others are echo requests.
type channel struct {
	conn           net.PacketConn
	read           func([]byte) (int, arrival, error)
	request, reply icmp.Type
}

// arrival is how a message came. Its link is known for IPv4 only.
type arrival struct {
	from      netip.Addr
	ttl, link int
}

func addrOf(a net.Addr) (addr netip.Addr) {
	if ip, ok := a.(*net.IPAddr); ok {
		addr, _ = netip.AddrFromSlice(ip.IP)
	}
	return addr.Unmap()
}

func openChannel(is4 bool) (c *channel, err error) {
	c = &channel{request: ipv4.ICMPTypeEcho, reply: ipv4.ICMPTypeEchoReply}
	network := "ip4:icmp"
	if !is4 {
		c.request, c.reply, network = ipv6.ICMPTypeEchoRequest, ipv6.ICMPTypeEchoReply, "ip6:ipv6-icmp"
	}
	if c.conn, err = net.ListenPacket(network, ""); err != nil {
		return nil, fmt.Errorf("open a socket for path probes: %w", err)
	}
	if is4 {
		conn := ipv4.NewPacketConn(c.conn)
		err = errors.Join(conn.SetControlMessage(ipv4.FlagTTL|ipv4.FlagInterface, true), conn.SetBPF(onlyMessages(bpf.LoadMemShift{})))
		c.read = func(buffer []byte) (int, arrival, error) {
			n, control, from, err := conn.ReadFrom(buffer)
			control = cmp.Or(control, &ipv4.ControlMessage{})
			return n, arrival{addrOf(from), control.TTL, control.IfIndex}, err
		}
	} else {
		conn := ipv6.NewPacketConn(c.conn)
		err = errors.Join(conn.SetControlMessage(ipv6.FlagHopLimit, true), conn.SetBPF(onlyMessages(bpf.LoadConstant{Dst: bpf.RegX})))
		c.read = func(buffer []byte) (int, arrival, error) {
			n, control, from, err := conn.ReadFrom(buffer)
			return n, arrival{from: addrOf(from), ttl: cmp.Or(control, &ipv6.ControlMessage{}).HopLimit}, err
		}
	}
	if err != nil {
		_ = c.conn.Close()
		return nil, fmt.Errorf("set up the socket for path probes: %w", err)
	}
	return c, nil
}

// onlyMessages spares the reader the node probes. findICMP loads the offset of the ICMP header.
func onlyMessages(findICMP bpf.Instruction) []bpf.RawInstruction {
	program, _ := bpf.Assemble([]bpf.Instruction{ // an empty one is refused when it is set
		findICMP,
		bpf.LoadIndirect{Off: echoHeader, Size: len(magic)},
		bpf.JumpIf{Cond: bpf.JumpEqual, Val: binary.BigEndian.Uint32([]byte(magic)), SkipFalse: 1},
		bpf.RetConstant{Val: 256},
		bpf.RetConstant{},
	})
	return program
}

// receive passes over the echoes that kernels make of our requests.
func (c *channel) receive() (message, arrival, error) {
	buffer := make([]byte, 256)
	for {
		n, came, err := c.read(buffer)
		if err != nil {
			return message{}, came, err
		}
		packet, err := icmp.ParseMessage(c.request.Protocol(), buffer[:n])
		if m, ok := decode(buffer[min(echoHeader, n):n]); err == nil && ok && packet.Type == c.typeOf(m) {
			return m, came, nil
		}
	}
}

func (c *channel) typeOf(m message) icmp.Type {
	if m.kind == ask {
		return c.reply
	}
	return c.request
}

func (c *channel) echo(m message) icmp.Message {
	return icmp.Message{Type: c.typeOf(m), Body: &icmp.Echo{Data: m.encode()}}
}

// send, like sendVia, ignores errors: they show as silence.
func (c *channel) send(m message, to netip.Addr) {
	echo := c.echo(m)
	packet, _ := echo.Marshal(nil) // an echo cannot fail
	_, _ = c.conn.WriteTo(packet, &net.IPAddr{IP: to.AsSlice()})
}

// sendVia sends to the message's VIP, but by the route to via, as direct routing does. It passes
// the same rules as a client's packet that IPVS sends on, and gets its TTL from them.
func (c *channel) sendVia(m message, from, via netip.Addr) {
	if packet := lan.Packet(c.echo(m), from, m.path.Port.Address.Addr()); m.path.Tunnel {
		_ = lan.SendWrapped(packet, via)
	} else {
		_ = lan.SendVia(packet, via)
	}
}

// sendAsVIP sends as the replies to clients go.
func (c *channel) sendAsVIP(m message, to netip.Addr) {
	_ = lan.SendVia(lan.Packet(c.echo(m), m.path.Port.Address.Addr(), to), to)
}

func (c *channel) close() { _ = c.conn.Close() }
