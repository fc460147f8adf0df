package firewall

import (
	"encoding/binary"
	"slices"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"
)

// Two things are beyond iptables: a chain right beside IPVS, and rewriting a header outside NAT.
// They have small nftables tables of their own, whichever back end the host's iptables uses.

// table is one of them.
type table struct {
	*nftables.Table
	chains []baseChain
	// maps are copies of these ipsets, each from a port to its mark.
	maps []Set
	// dynamic are the sets whose elements expire.
	dynamic []*nftables.Set
	// reroutes means that a packet whose mark it changes is routed anew.
	reroutes bool
}

type baseChain struct {
	name     string
	hook     *nftables.ChainHook
	priority nftables.ChainPriority
	rules    []nativeRule
}

type nativeRule struct {
	comment string
	steps   []expr.Any
}

func newRule(comment string, steps ...[]expr.Any) nativeRule {
	return nativeRule{comment, slices.Concat(steps...)}
}

func newTable(family Family, name string) *nftables.Table {
	return &nftables.Table{Name: name, Family: map[Family]nftables.TableFamily{IPv4: nftables.TableFamilyIPv4, IPv6: nftables.TableFamilyIPv6}[family]}
}

// IPVS has two hooks in each of INPUT, FORWARD and OUTPUT, at these priorities and the next.
const ipvsInput, ipvsForward, ipvsOutput = 98, 99, -99

// tableOf returns a layer's table. It is zero if the layer has none.
func tableOf(sets Sets, layer Layer, marks Marks) table {
	switch h := headers[layer.Family]; layer.Part {
	case Base:
		return table{Table: newTable(layer.Family, sets.Prefix), chains: repliesTable(h, marks)}
	case Relay:
		return table{Table: newTable(layer.Family, sets.Prefix+"-tiers"), chains: append(tiersTable(h, marks), probeAnswers(h)...), maps: []Set{Inside, Second}}
	case Lookup:
		t := table{Table: sets.lookups(layer.Family), chains: lookupTable(h, marks), maps: []Set{Sought, Sticky}}
		t.dynamic = append(t.clientSets(), t.dynamicSet(rates, 0), t.heldSet())
		return t
	}
	return table{}
}

// repliesTable gives each reply the address and the port that the client asked. IPVS goes by the
// backend and the client alone, so it mixes up two VIPs of one pod that are asked from one port.
func repliesTable(h header, marks Marks) []baseChain {
	var rules []nativeRule
	for _, protocol := range []byte{unix.IPPROTO_TCP, unix.IPPROTO_UDP} {
		rules = append(rules, newRule("answer from the VIP that was asked",
			[]expr.Any{&expr.Ct{Key: expr.CtKeyDIRECTION, Register: 1}, equals(1)},
			masked(&expr.Ct{Key: expr.CtKeyMARK, Register: 1}, marks.served(), marks.served()),
			[]expr.Any{
				&expr.Meta{Key: expr.MetaKeyL4PROTO, Register: 1}, equals(protocol),
				&expr.Ct{Key: expr.CtKeyDST, Register: 1}, h.writeSource(),
				&expr.Ct{Key: expr.CtKeyPROTODST, Register: 1},
				&expr.Payload{OperationType: expr.PayloadWrite, SourceRegister: 1, Base: expr.PayloadBaseTransportHeader, Len: 2, CsumFlags: unix.NFT_PAYLOAD_L4CSUM_PSEUDOHDR},
			}))
	}
	return []baseChain{
		{"replies", nftables.ChainHookPostrouting, *nftables.ChainPriorityNATSource + 1, rules},
		{"own-replies", nftables.ChainHookInput, *nftables.ChainPriorityNATSource + 1, rules},
	}
}

// tiersTable picks the IPVS service of a port that has several. IPVS goes by the whole of a packet's
// mark, of which CNIs set and clear bits as they like. So a packet gets that mark after all their
// chains, and loses it before the next.
func tiersTable(h header, marks Marks) []baseChain {
	markFrom := func(set Set) []expr.Any {
		return append(h.portKey(),
			&expr.Lookup{SourceRegister: 1, DestRegister: 1, IsDestRegSet: true, SetName: string(set)},
			&expr.Meta{Key: expr.MetaKeyMARK, Register: 1, SourceRegister: true})
	}
	inside := newRule("from this node or its pods", masked(&expr.Ct{Key: expr.CtKeyMARK, Register: 1}, marks.Connection, marks.served()), markFrom(Inside))
	second := newRule("from another node", h.ttlIn(expr.CmpOpEq, lowestRelayTTL, RelayTTL), markFrom(Second))
	// The first release marks its first tier with Tiers itself, and needs that after a rollback.
	unmark := newRule("balanced, so unmark", masked(&expr.Meta{Key: expr.MetaKeyMARK, Register: 1}, ^uint32(TierMarks-1), marks.Tiers), markIs(expr.CmpOpNeq, marks.Tiers), setMark(0))
	return []baseChain{
		{"before-input", nftables.ChainHookInput, ipvsInput - 1, []nativeRule{inside, second}},
		{"before-output", nftables.ChainHookOutput, *nftables.ChainPriorityNATDest - 1, []nativeRule{inside}},
		{"sent-on", nftables.ChainHookOutput, *nftables.ChainPriorityRaw - 1, []nativeRule{unmark}},
		{"kept-here", nftables.ChainHookOutput, ipvsOutput + 2, []nativeRule{unmark}},
	}
}

// probeAnswers lets in the answers to path probes whose source is the VIP, which IPv4 drops on a node that has
// that address too. So each gets the address of its sender, which it carries. docs/architecture.md has the format.
func probeAnswers(h header) []baseChain {
	const payload, sender = 8, 8 + 37
	if h.checksum == 0 {
		return nil
	}
	rewrite := func(comment string, kind byte) nativeRule {
		return newRule(comment, isProtocol(h.icmp), []expr.Any{
			load(expr.PayloadBaseTransportHeader, 0, 1, 1), equals(8), // an echo request
			load(expr.PayloadBaseTransportHeader, payload, 6, 1), equals('L', 'B', 'P', 'P', 1, kind),
			load(expr.PayloadBaseTransportHeader, sender, h.size, 1),
			&expr.Payload{OperationType: expr.PayloadWrite, SourceRegister: 1, Base: expr.PayloadBaseNetworkHeader, Offset: h.source, Len: h.size, CsumType: expr.CsumTypeInet, CsumOffset: h.checksum},
		})
	}
	return []baseChain{{"answers", nftables.ChainHookPrerouting, *nftables.ChainPriorityRaw - 1, []nativeRule{rewrite("from the far end of a tunnel", 0x82), rewrite("from a node that only forwards", 0x42)}}}
}

// header has the offsets in a family's IP header. The destination follows the source.
type header struct {
	ttl, protocol, source, size uint32
	// checksum is 0 if there is none.
	checksum uint32
	// icmp and tunnel are protocols, and tooBig is the type of ICMP that path MTU discovery uses.
	icmp, tunnel, tooBig byte
}

var headers = map[Family]header{
	IPv4: {ttl: 8, protocol: 9, source: 12, size: 4, checksum: 10, icmp: unix.IPPROTO_ICMP, tunnel: unix.IPPROTO_IPIP, tooBig: 3},
	IPv6: {ttl: 7, protocol: 6, source: 8, size: 16, icmp: unix.IPPROTO_ICMPV6, tunnel: unix.IPPROTO_IPV6, tooBig: 2},
}

func load(base expr.PayloadBase, offset, length, register uint32) expr.Any {
	return &expr.Payload{DestRegister: register, Base: base, Offset: offset, Len: length}
}

func isProtocol(number byte) []expr.Any {
	return []expr.Any{&expr.Meta{Key: expr.MetaKeyL4PROTO, Register: 1}, equals(number)}
}

// portKey loads the key of the maps.
func (h header) portKey() []expr.Any { return h.endKey(1) }

// endKey loads such a key from the packet's source (0) or destination (1). Each of its parts starts a register.
func (h header) endKey(end uint32) []expr.Any {
	next := unix.NFT_REG32_00 + h.size/4
	return []expr.Any{
		load(expr.PayloadBaseNetworkHeader, h.source+end*h.size, h.size, 1), &expr.Meta{Key: expr.MetaKeyL4PROTO, Register: next}, load(expr.PayloadBaseTransportHeader, 2*end, 2, next+1),
	}
}

// innerKey is endKey for a packet that another one quotes or wraps, at an offset in its body.
func (h header) innerKey(offset, end uint32) []expr.Any {
	next := unix.NFT_REG32_00 + h.size/4
	return []expr.Any{
		load(expr.PayloadBaseTransportHeader, offset+h.source+end*h.size, h.size, 1),
		load(expr.PayloadBaseTransportHeader, offset+h.protocol, 1, next),
		load(expr.PayloadBaseTransportHeader, offset+h.source+2*h.size+2*end, 2, next+1),
	}
}

func (h header) ttlIn(op expr.CmpOp, from, to byte) []expr.Any {
	return []expr.Any{load(expr.PayloadBaseNetworkHeader, h.ttl, 1, 1), &expr.Range{Op: op, Register: 1, FromData: []byte{from}, ToData: []byte{to}}}
}

func (h header) writeSource() expr.Any {
	write := &expr.Payload{OperationType: expr.PayloadWrite, SourceRegister: 1, Base: expr.PayloadBaseNetworkHeader, Offset: h.source, Len: h.size, CsumFlags: unix.NFT_PAYLOAD_L4CSUM_PSEUDOHDR}
	if h.checksum != 0 {
		write.CsumType, write.CsumOffset = expr.CsumTypeInet, h.checksum
	}
	return write
}

func markIs(op expr.CmpOp, mark uint32) []expr.Any {
	return []expr.Any{&expr.Meta{Key: expr.MetaKeyMARK, Register: 1}, &expr.Cmp{Op: op, Register: 1, Data: hostOrder(mark)}}
}

func setMark(mark uint32) []expr.Any {
	return []expr.Any{&expr.Immediate{Register: 1, Data: hostOrder(mark)}, &expr.Meta{Key: expr.MetaKeyMARK, Register: 1, SourceRegister: true}}
}

func equals(data ...byte) expr.Any { return &expr.Cmp{Op: expr.CmpOpEq, Register: 1, Data: data} }

func masked(load expr.Any, mask, value uint32) []expr.Any {
	return []expr.Any{load, &expr.Bitwise{SourceRegister: 1, DestRegister: 1, Len: 4, Mask: hostOrder(mask), Xor: hostOrder(0)}, equals(hostOrder(value)...)}
}

func hostOrder(value uint32) []byte { return binary.NativeEndian.AppendUint32(nil, value) }
