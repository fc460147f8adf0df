package firewall

import "fmt"

// Marks are the marks that the rules set.
type Marks struct {
	// Connection has two bits. The lower says "this connection is to an open
	// port of a VIP", and the higher "do not masquerade it". These have to be
	// remembered, since IPVS rewrites the destination. The higher alone says
	// "routed directly from here"; see ForgetRelayed.
	Connection uint32
	// Packet has the two bits that pick a routing table: Own, Relayed or Recirculated.
	// No other bit of a packet's mark means anything to lbctl in a chain that others share.
	Packet uint32
	// Tiers is the first of the TierMarks marks that pick an IPVS service. A packet
	// has one only while it is in IPVS; see tiersTable.
	Tiers uint32
}

// TierMarks is how many marks direct routing has. The first is Tunnel, and the second is Reset. After them,
// each port has an even one for its second tier, and the next for its clients on this node.
const TierMarks = 1 << 14

func lowestBit(mask uint32) uint32 { return mask & -mask }

// Own marks the node's own connections to a VIP, until they have passed IPVS.
func (m Marks) Own() uint32 { return lowestBit(m.Packet) }

// Relayed marks the packets that the node takes in though it may not hold their VIP.
func (m Marks) Relayed() uint32 { return m.Packet - m.Own() }

// Recirculated marks those that IPVS sends to a pod by way of the FORWARD chain.
func (m Marks) Recirculated() uint32 { return m.Packet }

func (m Marks) is(value uint32) string { return fmt.Sprintf("-m mark --mark %#x/%#x", value, m.Packet) }

func (m Marks) set(value uint32) string {
	return fmt.Sprintf("MARK --set-xmark %#x/%#x", value, m.Packet)
}

func (m Marks) served() uint32 { return lowestBit(m.Connection) }

func (m Marks) direct() uint32 { return m.Connection - m.served() }

func (m Marks) setDirect() string { return fmt.Sprintf("CONNMARK --set-xmark %#x/%#[1]x", m.direct()) }
