package dhcp

import (
	"net"

	"github.com/insomniacslk/dhcp/dhcpv4"
	"github.com/insomniacslk/dhcp/dhcpv4/nclient4"
	"github.com/mdlayher/packet"
	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"
)

// toClients picks UDP to a client's port. With no filter, a load balancer's traffic would crowd the answers out of the socket.
var toClients = []bpf.Instruction{
	bpf.LoadAbsolute{Off: 9, Size: 1},
	bpf.JumpIf{Val: unix.IPPROTO_UDP, SkipFalse: 4},
	bpf.LoadMemShift{Off: 0},
	bpf.LoadIndirect{Off: 2, Size: 2},
	bpf.JumpIf{Val: dhcpv4.ClientPort, SkipFalse: 1},
	bpf.RetConstant{Val: 1 << 16},
	bpf.RetConstant{},
}

// listen opens a packet socket, which needs no port that the node's own client may have, and passes no firewall.
func listen(link string) (net.PacketConn, error) {
	iface, err := net.InterfaceByName(link)
	if err != nil {
		return nil, err
	}
	filter, err := bpf.Assemble(toClients)
	if err != nil {
		return nil, err
	}
	conn, err := packet.Listen(iface, packet.Datagram, unix.ETH_P_IP, &packet.Config{Filter: filter})
	if err != nil {
		return nil, err
	}
	return nclient4.NewBroadcastUDPConn(conn, &net.UDPAddr{Port: dhcpv4.ClientPort}), nil
}
