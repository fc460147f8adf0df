package firewall

import (
	"encoding/binary"
	"errors"
	"slices"
	"time"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"
)

// held is the set of the flows whose SYNs are dropped. They leave it after longestHold, should the agent die.
const held, longestHold = "held", 30 * time.Second

func (t table) heldSet() *nftables.Set {
	return t.dynamicSet(held, 0, t.addressType(), nftables.TypeInetService)
}

func dropHeld(h header) nativeRule {
	next := unix.NFT_REG32_00 + h.size/4 + 2
	return newRule("the agent is ending its predecessor", hasFlags(syn, syn), h.portKey(), []expr.Any{
		load(expr.PayloadBaseNetworkHeader, h.source, h.size, next), load(expr.PayloadBaseTransportHeader, 0, 2, next+h.size/4),
		&expr.Lookup{SourceRegister: 1, SetName: held}, &expr.Verdict{Kind: expr.VerdictDrop},
	})
}

// Hold calls do while no connection can be opened with the addresses and ports of one of the flows. Such a client has to send its SYN again.
func (s Sets) Hold(flows []Flow, do func() error) (err error) {
	elements := map[Family][]nftables.SetElement{}
	for _, f := range flows {
		key := slices.Concat(encodePort(f.Protocol, f.Server), f.Client.Addr().AsSlice(), binary.BigEndian.AppendUint16(nil, f.Client.Port()), []byte{0, 0})
		family := FamilyOf(f.Server.Addr())
		elements[family] = append(elements[family], nftables.SetElement{Key: key, Timeout: longestHold})
	}
	conn, release := &nftables.Conn{}, &nftables.Conn{}
	for family, all := range elements {
		set := table{Table: s.lookups(family)}.heldSet()
		for batch := range slices.Chunk(all, perMessage) {
			err = errors.Join(err, conn.SetAddElements(set, batch), conn.Flush())
		}
		release.FlushSet(set)
	}
	if err == nil {
		err = do()
	}
	return errors.Join(err, release.Flush())
}
