package firewall

import (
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

// Tunnel marks a wrapped packet that is to be signed, or that has been admitted.
func (m Marks) Tunnel() uint32 { return m.Tiers }

// TunnelRules keeps the tables of a family's tunnels.
type TunnelRules struct {
	Sets
	Family Family
	Marks  Marks

	// These are the tables' rules as the kernel listed them after they were written.
	guard, signer []byte
	nodes         []netip.Addr
	signedOnly    bool
}

// Guard admits only nodes to the tunnel link, and with signedOnly only what IPsec has checked.
func (r *TunnelRules) Guard(nodes []netip.Addr, signedOnly bool) (err error) {
	want := r.guardTable(signedOnly)
	if want.isAs(r.guard) && slices.Equal(nodes, r.nodes) && signedOnly == r.signedOnly {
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
		r.nodes, r.signedOnly = nodes, signedOnly
		r.guard, err = want.rules()
	}
	return err
}

// Unguard removes that table, whoever wrote it.
func (r *TunnelRules) Unguard() error { return r.guardTable(false).remove() }

// Sign has the tunnels' packets pass IPsec, or stops that.
func (r *TunnelRules) Sign(on bool) (err error) {
	switch want := r.signerTable(); {
	case !on:
		err = want.remove()
	case !want.isAs(r.signer):
		if err = want.write(&nftables.Conn{}); err == nil {
			r.signer, err = want.rules()
		}
	}
	return err
}

// Signs reports whether they do.
func (r *TunnelRules) Signs() bool { return HasTable(r.signerTable().Family, r.signerTable().Name) }

// signerTable marks them. IPVS routes a packet without regard to IPsec, but a new mark has it routed anew.
func (r *TunnelRules) signerTable() table {
	return table{Table: newTable(r.Family, r.Prefix+"-sign"), reroutes: true, chains: []baseChain{
		{"wrapped", nftables.ChainHookOutput, 1, []nativeRule{newRule("to be signed", isProtocol(headers[r.Family].tunnel), setMark(r.Marks.Tunnel()))}},
	}}
}

// metaSecpath is 1 for a packet that has passed IPsec. It is from linux/netfilter/nf_tables.h.
const metaSecpath = 25

func (r *TunnelRules) guardTable(signedOnly bool) table {
	h, drop := headers[r.Family], []expr.Any{&expr.Verdict{Kind: expr.VerdictDrop}}
	name := make([]byte, unix.IFNAMSIZ)
	copy(name, r.TunnelLink(r.Family))
	unwrapped := []expr.Any{&expr.Meta{Key: expr.MetaKeyIIFNAME, Register: 1}, equals(name...)}
	setTTL := &expr.Payload{OperationType: expr.PayloadWrite, SourceRegister: 1, Base: expr.PayloadBaseNetworkHeader, Offset: h.ttl, Len: 1}
	ttl := []expr.Any{&expr.Immediate{Register: 1, Data: []byte{RelayTTL}}, setTTL}
	if h.checksum != 0 { // The kernel sums whole words, and the protocol is in the same one.
		setTTL.Len, setTTL.CsumType, setTTL.CsumOffset = 2, expr.CsumTypeInet, h.checksum
		ttl = []expr.Any{load(expr.PayloadBaseNetworkHeader, h.ttl, 2, 1), &expr.Bitwise{SourceRegister: 1, DestRegister: 1, Len: 2, Mask: []byte{0, 0xff}, Xor: []byte{RelayTTL, 0}}, setTTL}
	}
	admitted := append(isProtocol(h.tunnel), load(expr.PayloadBaseNetworkHeader, h.source, h.size, 1), &expr.Lookup{SourceRegister: 1, SetName: "nodes"})
	if signedOnly {
		admitted = append(admitted, &expr.Meta{Key: metaSecpath, Register: 1}, equals(1))
	}
	// Other programs' tunnels must go on working. Only the link tells whose a packet is, and only a mark outlasts the unwrapping.
	arriving := []nativeRule{newRule(map[bool]string{false: "from a node", true: "from a node, and signed"}[signedOnly], admitted, setMark(r.Marks.Tunnel()))}
	arrived := []nativeRule{
		newRule("not admitted", unwrapped, markIs(expr.CmpOpNeq, r.Marks.Tunnel()), drop),
		newRule("admitted, so unmark", markIs(expr.CmpOpEq, r.Marks.Tunnel()), setMark(0)),
		// The sender cannot set the TTL inside the wrapping, as it does for a packet that it routes directly.
		newRule("passed on twice already", unwrapped, h.ttlIn(expr.CmpOpEq, lowestRelayTTL-1, circlingTTL), drop),
		newRule("for a second tier", unwrapped, h.ttlIn(expr.CmpOpNeq, RelayTTL-1, RelayTTL-1), ttl),
	}
	return table{Table: newTable(r.Family, r.Prefix+"-tunnel"), chains: []baseChain{
		{"wrapped", nftables.ChainHookInput, ipvsInput - 3, arriving},
		{"unwrapped", nftables.ChainHookPrerouting, *nftables.ChainPriorityRaw - 1, arrived},
		{"passing", nftables.ChainHookForward, 0, []nativeRule{newRule("not for a VIP", unwrapped, drop)}},
	}}
}
