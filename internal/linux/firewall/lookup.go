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

// tcpFlags is their offset in the header.
const tcpFlags, syn, rst = 13, 0x02, 0x04

// Queue is the number of the netfilter queue for that.
func (m Marks) Queue() uint16 { return uint16(m.Tiers >> 14) }

// Reset marks a packet from the queue whose connection no node has.
func (m Marks) Reset() uint32 { return m.Tiers + 1 }

func lookupTable(h header, marks Marks) []baseChain {
	sought := func(key []expr.Any) []expr.Any {
		return append(key, &expr.Lookup{SourceRegister: 1, DestRegister: 4, IsDestRegSet: true, SetName: string(Sought)}) // Linux 6.1 insists on reading the value.
	}
	// The key of the port is still in the registers.
	enqueue := func(rate uint64, flag expr.QueueFlag) []expr.Any {
		return []expr.Any{
			&expr.Dynset{SrcRegKey: 1, SetName: meter, Operation: unix.NFT_DYNSET_OP_UPDATE, Timeout: time.Hour, Exprs: []expr.Any{
				&expr.Limit{Type: expr.LimitTypePkts, Rate: rate, Unit: expr.LimitTimeSecond, Burst: lookupBurst},
			}},
			&expr.Queue{Num: marks.Queue(), Total: 1, Flag: flag},
		}
	}
	const confirmed, quoted = 1 << 3, 8
	midStream := append(isProtocol(unix.IPPROTO_TCP),
		load(expr.PayloadBaseTransportHeader, tcpFlags, 1, 1), &expr.Bitwise{SourceRegister: 1, DestRegister: 1, Len: 1, Mask: []byte{syn}, Xor: []byte{0}}, equals(0))
	isNew := masked(&expr.Ct{Key: expr.CtKeySTATUS, Register: 1}, confirmed, 0)
	next := unix.NFT_REG32_00 + h.size/4
	quotedPort := []expr.Any{
		load(expr.PayloadBaseTransportHeader, 0, 1, 1), equals(h.tooBig),
		load(expr.PayloadBaseTransportHeader, quoted+h.source, h.size, 1),
		load(expr.PayloadBaseTransportHeader, quoted+h.protocol, 1, next),
		load(expr.PayloadBaseTransportHeader, quoted+h.source+2*h.size, 2, next+1),
	}
	// A pod answers so when it has no such connection. When it ends one, it sets ACK too.
	refusal := append(isProtocol(unix.IPPROTO_TCP), load(expr.PayloadBaseTransportHeader, tcpFlags, 1, 1), equals(rst))
	return []baseChain{
		// IPVS remembers a closed connection for a while, and sends a later one from that client's port to the same pod.
		// If conntrack remembers it too, it finds the packet invalid, and takes it for a new connection once IPVS has rewritten it.
		{"strays", nftables.ChainHookOutput, *nftables.ChainPriorityConntrack + 1, []nativeRule{
			newRule("from a socket of this node", []expr.Any{&expr.Meta{Key: expr.MetaKeySKUID, Register: 1}, &expr.Verdict{Kind: expr.VerdictAccept}}),
			newRule("another node may have it", midStream, isNew, masked(&expr.Ct{Key: expr.CtKeyMARK, Register: 1}, marks.Connection, 0), []expr.Any{
				&expr.Limit{Type: expr.LimitTypePkts, Rate: tcpLookups, Unit: expr.LimitTimeSecond, Burst: lookupBurst},
				&expr.Queue{Num: marks.Queue(), Total: 1, Flag: expr.QueueFlagBypass},
			}),
		}},
		// If not, the packet gets to the pod.
		{"resets", nftables.ChainHookForward, ipvsForward + 4, []nativeRule{
			newRule("another node may have it", refusal, sought(h.endKey(0)), enqueue(tcpLookups, expr.QueueFlagBypass)),
		}},
		// IPVS would schedule a UDP packet, so it must not see it first.
		{"new-flows", nftables.ChainHookInput, ipvsInput - 2, []nativeRule{newRule("from a client", isProtocol(unix.IPPROTO_UDP),
			isNew, masked(&expr.Ct{Key: expr.CtKeyMARK, Register: 1}, marks.direct(), marks.direct()),
			h.ttlIn(expr.CmpOpNeq, lowestRelayTTL, RelayTTL), sought(h.portKey()), enqueue(udpLookups, expr.QueueFlagBypass))}},
		{"unknown", nftables.ChainHookInput, ipvsInput + 4, []nativeRule{
			newRule("no node has it", midStream, markIs(expr.CmpOpEq, marks.Reset()), []expr.Any{&expr.Reject{Type: unix.NFT_REJECT_TCP_RST}}),
			newRule("ask the other nodes", midStream, sought(h.portKey()), enqueue(tcpLookups, 0)),
			newRule("too many to ask about, yet no reason to reset", midStream, sought(h.portKey()), []expr.Any{&expr.Verdict{Kind: expr.VerdictDrop}}),
			newRule("an error about such a connection", isProtocol(h.icmp), sought(quotedPort), enqueue(tcpLookups, expr.QueueFlagBypass)),
		}},
	}
}

// meter is the set in which a table with Sought keeps each port's rate.
const meter = "rates"
