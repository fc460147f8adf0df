package firewall

import (
	"bytes"
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
)

// Election is one of this node's VRRP elections.
type Election struct {
	LinkIndex int
	VRID      uint8
	// Anchor is the address in its adverts.
	Anchor netip.Addr
}

// AdvertScreen keeps another cluster's adverts from a keepalived that would obey them. It does not drop
// them, since lbctl listens too, to report the clash. It gives them a type that keepalived does not know.
type AdvertScreen struct {
	name      string
	elections []Election
	// written has each table's rules as the kernel listed them after they were written.
	written map[Family][]byte
}

// NewAdvertScreen returns that of an installation. It writes nothing yet.
func NewAdvertScreen(installation string) *AdvertScreen {
	return &AdvertScreen{name: installation + "-adverts", written: map[Family][]byte{}}
}

// Ensure writes the rules, unless they are there.
func (s *AdvertScreen) Ensure(elections []Election) (err error) {
	if !slices.Equal(s.elections, elections) {
		s.elections = elections
		clear(s.written)
	}
	for _, family := range []Family{IPv4, IPv6} {
		want := s.table(family, elections)
		if listed, _ := want.rules(); listed != nil && bytes.Equal(listed, s.written[family]) { // A failure calls for a write too.
			continue
		}
		if err = want.write(&nftables.Conn{}); err == nil {
			s.written[family], err = want.rules()
		}
		if err != nil {
			return fmt.Errorf("keepalived will obey any other cluster that uses the same VRIDs, since the table %s cannot be written: %w (lbctl needs the module nf_tables)", s.name, err)
		}
	}
	return nil
}

// Remove removes the rules, whoever wrote them.
func (s *AdvertScreen) Remove() error {
	return errors.Join(s.table(IPv4, nil).remove(), s.table(IPv6, nil).remove())
}

func (s *AdvertScreen) table(family Family, elections []Election) table {
	const vrrp, typeAt, addressAt = 112, 0, 8
	load := func(offset, length int) expr.Any {
		return load(expr.PayloadBaseTransportHeader, uint32(offset), uint32(length), 1)
	}
	differs := func(data ...byte) expr.Any { return &expr.Cmp{Op: expr.CmpOpNeq, Register: 1, Data: data} }
	rules := []nativeRule{{"not an advert", []expr.Any{&expr.Meta{Key: expr.MetaKeyL4PROTO, Register: 1}, differs(vrrp), &expr.Verdict{Kind: expr.VerdictAccept}}}}
	for _, e := range elections {
		if FamilyOf(e.Anchor) == family {
			rules = append(rules, nativeRule{"of another cluster", []expr.Any{
				&expr.Meta{Key: expr.MetaKeyIIF, Register: 1}, equals(hostOrder(uint32(e.LinkIndex))...),
				load(typeAt, 2), equals(0x31, e.VRID), // version 3, type 1
				load(addressAt, e.Anchor.BitLen()/8), differs(e.Anchor.AsSlice()...),
				&expr.Immediate{Register: 1, Data: []byte{0x30, e.VRID}},
				&expr.Payload{OperationType: expr.PayloadWrite, SourceRegister: 1, Base: expr.PayloadBaseTransportHeader, Offset: typeAt, Len: 2},
			}})
		}
	}
	return table{Table: newTable(family, s.name), chains: []baseChain{{"adverts", nftables.ChainHookInput, 0, rules}}}
}
