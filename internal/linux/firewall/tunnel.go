package firewall

import (
	"bytes"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"
)

// TunnelLink names the link at which a family's tunnels end.
func (s Sets) TunnelLink(family Family) string {
	out, _ := s.LoopLinks()
	return fmt.Sprint(strings.TrimSuffix(out, "out"), "t", family)
}

// TunnelGuard keeps the table that admits only nodes to a family's tunnel link.
type TunnelGuard struct {
	Sets
	Family Family

	nodes   []netip.Addr
	written []byte
}

// Ensure writes the table, unless it is there.
func (g *TunnelGuard) Ensure(nodes []netip.Addr) (err error) {
	want := g.table()
	if listed, _ := want.rules(); listed != nil && bytes.Equal(listed, g.written) && slices.Equal(nodes, g.nodes) {
		return nil
	}
	conn, elements := &nftables.Conn{}, make([]nftables.SetElement, len(nodes))
	for i, addr := range nodes {
		elements[i].Key = addr.AsSlice()
	}
	set := &nftables.Set{Table: conn.AddTable(want.Table), Name: "nodes", KeyType: want.addressType()}
	if err = conn.AddSet(set, nil); err != nil {
		return err
	}
	conn.FlushSet(set)
	for batch := range slices.Chunk(elements, perMessage) {
		if err := conn.SetAddElements(set, batch); err != nil {
			return err
		}
	}
	if err = want.write(conn); err == nil {
		g.nodes = nodes
		g.written, err = want.rules()
	}
	return err
}

// Remove removes the table, whoever wrote it.
func (g *TunnelGuard) Remove() error { return g.table().remove() }

func (g *TunnelGuard) table() table {
	h, drop := headers[g.Family], []expr.Any{&expr.Verdict{Kind: expr.VerdictDrop}}
	name := make([]byte, unix.IFNAMSIZ)
	copy(name, g.TunnelLink(g.Family))
	unwrapped := []expr.Any{&expr.Meta{Key: expr.MetaKeyIIFNAME, Register: 1}, equals(name...)}
	setTTL := &expr.Payload{OperationType: expr.PayloadWrite, SourceRegister: 1, Base: expr.PayloadBaseNetworkHeader, Offset: h.ttl, Len: 1}
	ttl := []expr.Any{&expr.Immediate{Register: 1, Data: []byte{RelayTTL}}, setTTL}
	if h.checksum != 0 { // The kernel sums whole words, and the protocol is in the same one.
		setTTL.Len, setTTL.CsumType, setTTL.CsumOffset = 2, expr.CsumTypeInet, h.checksum
		ttl = []expr.Any{load(expr.PayloadBaseNetworkHeader, h.ttl, 2, 1), &expr.Bitwise{SourceRegister: 1, DestRegister: 1, Len: 2, Mask: []byte{0, 0xff}, Xor: []byte{RelayTTL, 0}}, setTTL}
	}
	return table{Table: newTable(g.Family, g.Prefix+"-tunnel"), chains: []baseChain{
		{"wrapped", nftables.ChainHookInput, 0, []nativeRule{newRule("not from a node", isProtocol(h.tunnel), []expr.Any{
			load(expr.PayloadBaseNetworkHeader, h.source, h.size, 1), &expr.Lookup{SourceRegister: 1, SetName: "nodes", Invert: true},
		}, drop)}},
		// The sender cannot set the TTL inside the wrapping, as it does for a packet that it routes directly.
		{"unwrapped", nftables.ChainHookPrerouting, *nftables.ChainPriorityRaw - 1, []nativeRule{
			newRule("passed on twice already", unwrapped, h.ttlIn(expr.CmpOpEq, lowestRelayTTL-1, RelayTTL-2), drop),
			newRule("for a second tier", unwrapped, h.ttlIn(expr.CmpOpNeq, RelayTTL-1, RelayTTL-1), ttl),
		}},
		{"passing", nftables.ChainHookForward, 0, []nativeRule{newRule("not for a VIP", unwrapped, drop)}},
	}}
}

// tunnelAnswers lets in the answer to a probe of a tunnel. Its source is the VIP, which IPv4 drops on a node that has
// that address too. So it gets the address of its sender, which it carries. docs/architecture.md has the format.
func tunnelAnswers(h header) []baseChain {
	const payload, sender = 8, 8 + 37
	if h.checksum == 0 {
		return nil
	}
	write := &expr.Payload{OperationType: expr.PayloadWrite, SourceRegister: 1, Base: expr.PayloadBaseNetworkHeader, Offset: h.source, Len: h.size, CsumType: expr.CsumTypeInet, CsumOffset: h.checksum}
	return []baseChain{{"answers", nftables.ChainHookPrerouting, *nftables.ChainPriorityRaw - 1, []nativeRule{newRule("from the far end of a tunnel", isProtocol(h.icmp), []expr.Any{
		load(expr.PayloadBaseTransportHeader, 0, 1, 1), equals(8), // an echo request
		load(expr.PayloadBaseTransportHeader, payload, 6, 1), equals('L', 'B', 'P', 'P', 1, 0x82),
		load(expr.PayloadBaseTransportHeader, sender, h.size, 1), write,
	})}}}
}
