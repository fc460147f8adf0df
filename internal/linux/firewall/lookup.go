package firewall

import (
	"time"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"
)

// A packet of a connection that IPVS does not know goes to the agent, which asks the other nodes about it.

// Each port may send so many packets a second to the agent, and after a quiet time lookupBurst at once. New UDP
// flows cannot be told from old ones, so all go there, and those past the limit are taken for new.
const (
	tcpLookups, udpLookups = 5000, 200
	lookupBurst            = 200_000
)

// So many packets that go in a circle may come to the agent a second, for each rule that finds them.
const circlingPackets = 200

// tcpFlags is their offset in the header.
const tcpFlags, syn, rst = 13, 0x02, 0x04

// Queue is the number of the netfilter queue for that.
func (m Marks) Queue() uint16 { return uint16(m.Tiers >> 14) }

// Reset marks a packet from the queue whose connection no node has.
func (m Marks) Reset() uint32 { return m.Tiers + 1 }

func (s Sets) lookups(family Family) *nftables.Table { return newTable(family, s.Prefix+"-lookup") }

// isIn matches a port that a map has. Linux 6.1 insists on reading the value.
func isIn(set Set, key []expr.Any) []expr.Any {
	return append(key, &expr.Lookup{SourceRegister: 1, DestRegister: 4, IsDestRegSet: true, SetName: string(set)})
}

// hasFlags matches a TCP segment by some of those.
func hasFlags(mask, value byte) []expr.Any {
	return append(isProtocol(unix.IPPROTO_TCP),
		load(expr.PayloadBaseTransportHeader, tcpFlags, 1, 1), &expr.Bitwise{SourceRegister: 1, DestRegister: 1, Len: 1, Mask: []byte{mask}, Xor: []byte{0}}, equals(value))
}

// within matches so many packets for each key of a meter. The key must be in the registers.
func within(meter string, lasts time.Duration, limit expr.Limit) []expr.Any {
	return []expr.Any{&expr.Dynset{SrcRegKey: 1, SetName: meter, Operation: unix.NFT_DYNSET_OP_UPDATE, Timeout: lasts, Exprs: []expr.Any{&limit}}}
}

func perSecond(rate uint64, burst uint32) expr.Limit {
	return expr.Limit{Type: expr.LimitTypePkts, Rate: rate, Unit: expr.LimitTimeSecond, Burst: burst}
}

func (m Marks) toAgent(flag expr.QueueFlag) []expr.Any {
	return []expr.Any{&expr.Queue{Num: m.Queue(), Total: 1, Flag: flag}}
}

var accept = []expr.Any{&expr.Verdict{Kind: expr.VerdictAccept}}

func lookupTable(h header, marks Marks) []baseChain {
	sought := func(key []expr.Any) []expr.Any { return isIn(Sought, key) }
	// The key of the port is still in the registers.
	enqueue := func(rate uint64, flag expr.QueueFlag) []expr.Any {
		return append(within(rates, time.Hour, perSecond(rate, lookupBurst)), marks.toAgent(flag)...)
	}
	const confirmed, quoted = 1 << 3, 8
	midStream := hasFlags(syn, 0)
	known := newRule("not new to conntrack", masked(&expr.Ct{Key: expr.CtKeySTATUS, Register: 1}, confirmed, confirmed), accept)
	inside := newRule("from this node or its pods", masked(&expr.Ct{Key: expr.CtKeyMARK, Register: 1}, marks.direct(), 0), accept)
	quotedPort := append([]expr.Any{load(expr.PayloadBaseTransportHeader, 0, 1, 1), equals(h.tooBig)}, h.innerKey(quoted, 0)...)
	circles := func(kind, key []expr.Any) nativeRule {
		return newRule("it goes in a circle", h.ttlIn(expr.CmpOpEq, circlingTTL, circlingTTL), kind, sought(key),
			[]expr.Any{new(perSecond(circlingPackets, circlingPackets))}, marks.toAgent(expr.QueueFlagBypass))
	}
	// A pod answers so when it has no such connection. When it ends one, it sets ACK too.
	refusal := hasFlags(0xff, rst)
	afterIPVS := append([]nativeRule{inside}, noteClients(h)...)
	return []baseChain{
		// IPVS remembers a closed connection for a while, and sends a later one from that client's port to the same pod.
		// If conntrack remembers it too, it finds the packet invalid, and takes it for a new connection once IPVS has rewritten it.
		{"strays", nftables.ChainHookOutput, *nftables.ChainPriorityConntrack + 1, append([]nativeRule{
			circles(hasFlags(syn, syn), h.portKey()), circles(isProtocol(unix.IPPROTO_UDP), h.portKey()), circles(isProtocol(h.tunnel), h.innerKey(0, 1)),
			known,
			newRule("from a socket of this node", []expr.Any{&expr.Meta{Key: expr.MetaKeySKUID, Register: 1}}, accept),
			newRule("another node may have it", midStream, masked(&expr.Ct{Key: expr.CtKeyMARK, Register: 1}, marks.Connection, 0),
				[]expr.Any{new(perSecond(tcpLookups, lookupBurst))}, marks.toAgent(expr.QueueFlagBypass)),
		}, afterIPVS...)},
		// If not, the packet gets to the pod.
		{"resets", nftables.ChainHookForward, ipvsForward + 4, []nativeRule{
			newRule("another node may have it", refusal, sought(h.endKey(0)), enqueue(tcpLookups, expr.QueueFlagBypass)),
		}},
		// IPVS would schedule these packets, so it must not see them first.
		{"new-flows", nftables.ChainHookInput, ipvsInput - 2, append([]nativeRule{
			dropHeld(h), known, inside,
			newRule("from a client", isProtocol(unix.IPPROTO_UDP), h.ttlIn(expr.CmpOpNeq, lowestRelayTTL, RelayTTL), sought(h.portKey()), enqueue(udpLookups, expr.QueueFlagBypass)),
		}, seekClients(h, marks)...)},
		{"unknown", nftables.ChainHookInput, ipvsInput + 4, append([]nativeRule{
			newRule("no node has it", midStream, markIs(expr.CmpOpEq, marks.Reset()), []expr.Any{&expr.Reject{Type: unix.NFT_REJECT_TCP_RST}}),
			newRule("ask the other nodes", midStream, sought(h.portKey()), enqueue(tcpLookups, 0)),
			newRule("too many to ask about, yet no reason to reset", midStream, sought(h.portKey()), []expr.Any{&expr.Verdict{Kind: expr.VerdictDrop}}),
			newRule("an error about such a connection", isProtocol(h.icmp), sought(quotedPort), enqueue(tcpLookups, expr.QueueFlagBypass)),
			known, // A packet for a pod on the host network comes here, and not to OUTPUT.
		}, afterIPVS...)},
	}
}

// rates is the meter of each port's lookups.
const rates = "rates"

// dynamicSet returns a set that rules can fill. Its key starts with a port, and a size of 0 is the kernel's default.
func (t table) dynamicSet(name string, size uint32, more ...nftables.SetDatatype) *nftables.Set {
	return &nftables.Set{Table: t.Table, Name: name, KeyType: t.keyType(more...), Dynamic: true, HasTimeout: true, Size: size}
}
