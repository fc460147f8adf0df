package firewall

import (
	"encoding/binary"
	"net/netip"
	"slices"
	"time"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

// On a Sticky port, a client keeps its pod whichever node it comes through. IPVS cannot be asked
// about one client, so the pod's node notes each in an nftables set, where the agent can look.

const (
	// clients is that set. Its key is a port, a client and a pod. The others are meters, of a port's new connections and of one SYN.
	clients, clientRates, tries = "clients", "client-rates", "tries"
	// It holds mostClients, each for the longest affinity that Kubernetes allows.
	mostClients, clientMemory = 1 << 18, 24 * time.Hour
	// So many of a port's new connections a second go to the agent, and a burst leaves most of the queue to open ones.
	clientLookups, clientBurst = 1000, QueueLength / 4
)

func (t table) clientSets() []*nftables.Set {
	return []*nftables.Set{t.dynamicSet(clients, mostClients, t.addressType(), t.addressType()), t.dynamicSet(clientRates, 0), t.dynamicSet(tries, 0, nftables.TypeMark)}
}

// seekClients are the rules for the first packet of a connection, before IPVS. A SYN that is sent again goes past the agent, which may hang.
func seekClients(h header, marks Marks) []nativeRule {
	const sequence = 4
	sticky := slices.Concat(isIn(Sticky, h.portKey()), within(clientRates, time.Hour, perSecond(clientLookups, clientBurst)))
	firstTry := slices.Concat(h.endKey(0), []expr.Any{load(expr.PayloadBaseTransportHeader, sequence, 4, unix.NFT_REG32_00+h.size/4+2)},
		within(tries, 5*time.Second, expr.Limit{Type: expr.LimitTypePkts, Rate: 1, Unit: expr.LimitTimeMinute, Burst: 1}))
	return []nativeRule{
		newRule("its client may have a pod", hasFlags(syn, syn), sticky, firstTry, marks.toAgent(expr.QueueFlagBypass)),
		newRule("its client may have a pod", isProtocol(unix.IPPROTO_UDP), sticky, marks.toAgent(expr.QueueFlagBypass)),
	}
}

// noteClients are those for it after IPVS.
func noteClients(h header) []nativeRule {
	const key = unix.NFT_REG32_01
	next, words := key+h.size/4, h.size/4
	return []nativeRule{
		newRule("passed on unchanged", isIn(Sticky, h.portKey()), accept),
		newRule("note the client's pod, by the VIP that conntrack has", h.loadVIP(key), []expr.Any{
			&expr.Meta{Key: expr.MetaKeyL4PROTO, Register: next}, &expr.Ct{Key: expr.CtKeyPROTODST, Register: next + 1},
			&expr.Lookup{SourceRegister: key, DestRegister: 4, IsDestRegSet: true, SetName: string(Sticky)},
			load(expr.PayloadBaseNetworkHeader, h.source, h.size, next+2), load(expr.PayloadBaseNetworkHeader, h.source+h.size, h.size, next+2+words),
			&expr.Dynset{SrcRegKey: key, SetName: clients, Operation: unix.NFT_DYNSET_OP_UPDATE, Timeout: clientMemory},
		}),
	}
}

// loadVIP loads the address that the client asked, as part of a key. The library can write that only in an old form, on which
// "nft list" and firewalld abort if it is in a key. nft goes by the register at which each load starts. So the packet's
// destination is loaded there, and copies that start at other registers overwrite it.
func (h header) loadVIP(register uint32) []expr.Any {
	const spare = unix.NFT_REG32_08
	copyBytes := func(from, to, length uint32) expr.Any {
		return &expr.Bitwise{SourceRegister: from, DestRegister: to, Len: length, Mask: slices.Repeat([]byte{0xff}, int(length)), Xor: make([]byte, length)}
	}
	steps := []expr.Any{
		&expr.Immediate{Register: spare - 1, Data: hostOrder(0)}, &expr.Immediate{Register: spare + 1, Data: hostOrder(0)}, // A copy must start at a load.
		&expr.Ct{Key: expr.CtKeyDST, Register: spare},
		load(expr.PayloadBaseNetworkHeader, h.source+h.size, h.size, register), copyBytes(spare-1, register-1, 8),
	}
	if h.size > 4 {
		steps = append(steps, copyBytes(spare+1, register+1, h.size-4))
	}
	return steps
}

// LastVisit returns how long ago this node gave a pod a new connection of the Flow's client, to the Flow's port.
func (s Sets) LastVisit(f Flow, pod netip.Addr) (age time.Duration, found bool) {
	in, elements := s.lookups(FamilyOf(pod)), nl.NewRtAttr(unix.NFTA_SET_ELEM_LIST_ELEMENTS|nested, nil)
	elements.AddRtAttr(unix.NFTA_LIST_ELEM|nested, nil).AddRtAttr(unix.NFTA_SET_ELEM_KEY|nested, nil).
		AddRtAttr(unix.NFTA_DATA_VALUE, slices.Concat(encodePort(f.Protocol, f.Server), f.Client.Addr().AsSlice(), pod.AsSlice()))
	_ = askNetfilter(unix.NFNL_SUBSYS_NFTABLES<<8|unix.NFT_MSG_GETSETELEM, 0, uint8(in.Family), func(kind uint16, value []byte) { // It fails if there is none.
		if kind != unix.NFTA_SET_ELEM_LIST_ELEMENTS {
			return
		}
		if left := inner(inner(value, unix.NFTA_LIST_ELEM), unix.NFTA_SET_ELEM_EXPIRATION); len(left) == 8 {
			age, found = clientMemory-time.Duration(binary.BigEndian.Uint64(left))*time.Millisecond, true
		}
	}, nl.NewRtAttr(unix.NFTA_SET_ELEM_LIST_TABLE, nl.ZeroTerminated(in.Name)), nl.NewRtAttr(unix.NFTA_SET_ELEM_LIST_SET, nl.ZeroTerminated(clients)), elements)
	return age, found
}
