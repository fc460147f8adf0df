package health

import (
	"bytes"
	"encoding/binary"
	"net/netip"
	"slices"

	"github.com/lbctl/lbctl/internal/model"
	"github.com/lbctl/lbctl/pkg/ipvs"
)

// kind is what a path probe's message says. Agents of all versions must agree on
// these values and on the encoding.
type kind byte

const (
	// ask goes to the VIP by the path under test, and gets yes or no.
	ask kind = iota + 1
	yes
	no
	// hello goes straight to the node, and gets running. So does an ask about other pods than the node has.
	hello
	running
	// arrived answers an ask whose yes has the VIP as its source and may be dropped for that.
	arrived
	// differs is never sent. It stands for running in answer to an ask.
	differs
)

// byTunnel is added to the kind in a message about a tunnel. The first release ignores those.
// fromVIP is added to that of any other yes that has the VIP as its source.
const byTunnel, fromVIP = 0x80, 0x40

const (
	magic       = "LBPP"
	version     = 1
	messageSize = len(magic) + 5 + 16 + 16 + 4 + len(message{}.token)
)

type message struct {
	kind kind
	path model.Path
	// pods is what the asker believes to be there; see plan.Tiers.Pods.
	pods uint32
	// token is the asker's secret, which an answer repeats.
	token [8]byte
	// asVIP is that of model.PathProbe. In an ask it is one more byte, which the first release ignores.
	asVIP bool
}

func (m message) question() bool { return m.kind == ask || m.kind == hello }

func (m message) encode() []byte {
	port, vip, node := m.path.Port, m.path.Port.Address.Addr().As16(), m.path.Node.As16()
	var more []byte
	switch {
	case m.path.Tunnel:
		m.kind |= byTunnel
	case m.asVIP && m.kind == yes:
		m.kind |= fromVIP
	case m.asVIP && m.kind == ask:
		more = []byte{1}
	}
	head := binary.BigEndian.AppendUint16(append([]byte(magic), version, byte(m.kind), ipvs.Protocol(port.Protocol).Number()), port.Address.Port())
	return slices.Concat(head, vip[:], node[:], binary.BigEndian.AppendUint32(nil, m.pods), m.token[:], more)
}

// decode ignores bytes past the end, which later versions may use.
func decode(data []byte) (m message, ok bool) {
	if len(data) < messageSize || !bytes.HasPrefix(data, append([]byte(magic), version)) {
		return m, false
	}
	address := func(at int) netip.Addr { return netip.AddrFrom16([16]byte(data[at:])).Unmap() }
	port := model.PortKey{Protocol: model.Protocol(ipvs.ProtocolOf(data[6])), Address: netip.AddrPortFrom(address(9), binary.BigEndian.Uint16(data[7:]))}
	return message{
		kind: kind(data[5] &^ (byTunnel | fromVIP)), path: model.Path{Port: port, Node: address(25), Tunnel: data[5]&byTunnel != 0},
		pods: binary.BigEndian.Uint32(data[41:]), token: [8]byte(data[45:]), asVIP: len(data) > messageSize && data[messageSize]&1 != 0,
	}, true
}
