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

// IPVS has two hooks in each of INPUT and OUTPUT, at these priorities and the next.
const ipvsInput, ipvsOutput = 98, -99

// tableOf returns a layer's table. It is zero if the layer has none.
func tableOf(sets Sets, layer Layer, marks Marks) table {
	switch h := headers[layer.Family]; layer.Part {
	case Base:
		return table{newTable(layer.Family, sets.Prefix), repliesTable(h, marks), nil}
	case Relay:
		return table{newTable(layer.Family, sets.Prefix+"-tiers"), tiersTable(h, marks), []Set{Inside, Second}}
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
		next := unix.NFT_REG32_00 + h.size/4 // each part of the key starts a register
		return []expr.Any{
			&expr.Payload{DestRegister: 1, Base: expr.PayloadBaseNetworkHeader, Offset: h.source + h.size, Len: h.size},
			&expr.Meta{Key: expr.MetaKeyL4PROTO, Register: next},
			&expr.Payload{DestRegister: next + 1, Base: expr.PayloadBaseTransportHeader, Offset: 2, Len: 2},
			&expr.Lookup{SourceRegister: 1, DestRegister: 1, IsDestRegSet: true, SetName: string(set)},
			&expr.Meta{Key: expr.MetaKeyMARK, Register: 1, SourceRegister: true},
		}
	}
	inside := newRule("from this node or its pods", masked(&expr.Ct{Key: expr.CtKeyMARK, Register: 1}, marks.Connection, marks.served()), markFrom(Inside))
	second := newRule("from another node", []expr.Any{
		&expr.Payload{DestRegister: 1, Base: expr.PayloadBaseNetworkHeader, Offset: h.ttl, Len: 1},
		&expr.Range{Op: expr.CmpOpEq, Register: 1, FromData: []byte{lowestRelayTTL}, ToData: []byte{RelayTTL}},
	}, markFrom(Second))
	// The first release marks its first tier with Tiers itself, and needs that after a rollback.
	mark := &expr.Meta{Key: expr.MetaKeyMARK, Register: 1}
	unmark := newRule("balanced, so unmark", masked(mark, ^uint32(TierMarks-1), marks.Tiers), []expr.Any{
		mark, &expr.Cmp{Op: expr.CmpOpNeq, Register: 1, Data: hostOrder(marks.Tiers)},
		&expr.Immediate{Register: 1, Data: hostOrder(0)}, &expr.Meta{Key: expr.MetaKeyMARK, Register: 1, SourceRegister: true},
	})
	return []baseChain{
		{"before-input", nftables.ChainHookInput, ipvsInput - 1, []nativeRule{inside, second}},
		{"before-output", nftables.ChainHookOutput, *nftables.ChainPriorityNATDest - 1, []nativeRule{inside}},
		{"sent-on", nftables.ChainHookOutput, *nftables.ChainPriorityRaw - 1, []nativeRule{unmark}},
		{"kept-here", nftables.ChainHookOutput, ipvsOutput + 2, []nativeRule{unmark}},
	}
}

// header has the offsets in a family's IP header. The destination follows the source.
type header struct {
	ttl, source, size uint32
	// checksum is 0 if there is none.
	checksum uint32
}

var headers = map[Family]header{IPv4: {ttl: 8, source: 12, size: 4, checksum: 10}, IPv6: {ttl: 7, source: 8, size: 16}}

func (h header) writeSource() expr.Any {
	write := &expr.Payload{OperationType: expr.PayloadWrite, SourceRegister: 1, Base: expr.PayloadBaseNetworkHeader, Offset: h.source, Len: h.size, CsumFlags: unix.NFT_PAYLOAD_L4CSUM_PSEUDOHDR}
	if h.checksum != 0 {
		write.CsumType, write.CsumOffset = expr.CsumTypeInet, h.checksum
	}
	return write
}

func equals(data ...byte) expr.Any { return &expr.Cmp{Op: expr.CmpOpEq, Register: 1, Data: data} }

func masked(load expr.Any, mask, value uint32) []expr.Any {
	return []expr.Any{load, &expr.Bitwise{SourceRegister: 1, DestRegister: 1, Len: 4, Mask: hostOrder(mask), Xor: hostOrder(0)}, equals(hostOrder(value)...)}
}

func hostOrder(value uint32) []byte { return binary.NativeEndian.AppendUint32(nil, value) }
