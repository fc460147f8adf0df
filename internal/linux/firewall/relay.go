package firewall

import "fmt"

// TierMarks is how many packet marks direct routing uses. The first means a first
// tier; after it, each port has an even one for its second tier, and the next for
// its clients on this node.
const TierMarks = 1 << 14

// TierMask tells those marks from all others.
const TierMask = ^uint32(TierMarks - 1)

// A node that passes a packet on sets its TTL to RelayTTL, and that is how the next
// knows it for one of the second tier. This works through any tunnel, and needs no
// list of peers. Clients start at 64, 128 or 255, so theirs arrive outside the
// range down to lowestRelayTTL. Agents of all versions must agree on these.
const (
	RelayTTL       = 192
	lowestRelayTTL = 176
)

// relayLayout returns the chains of direct routing. Their marks also select the
// routes by which a node takes in packets for a VIP that it does not hold.
func relayLayout(m matches, marks Marks) []chain {
	ttl, setTTL := "-m ttl --ttl-", "TTL --ttl-set"
	if m.family == IPv6 {
		ttl, setTTL = "-m hl --hl-", "HL --hl-set"
	}
	var (
		relayedBelow = func(limit int) string { return fmt.Sprintf("%sgt %d %[1]slt %[3]d", ttl, lowestRelayTTL-1, limit) }
		fromANode    = relayedBelow(RelayTTL + 1)
		tiered       = m.in(Second, "dst,dst")
		ours         = fmt.Sprintf("--mark %#x/%#x", marks.Tiers, TierMask)
		firstTier    = fmt.Sprintf("MARK --set-mark %#x", marks.Tiers)
		markFrom     = func(set Set) string { return "SET --map-set " + m.name(set, m.family) + " dst,dst --map-mark" }
		others       = rule{"not a VIP with direct routing", m.notIn(Relayed, "dst"), "RETURN"}
		gate         = rule{"filter first, whichever chain comes first", "", m.chain("GATE")}
		keep         = rule{"keep others from changing the mark", "-m mark " + ours, "ACCEPT"}
	)
	return []chain{
		// Calico accepts established connections in mangle before we see them.
		{"raw", m.chain("TAKE"), []string{"PREROUTING"}, []rule{
			{"take in packets for direct routing", tiered, firstTier},
			{"and their ICMP errors", m.icmp() + " " + m.in(Relayed, "dst") + " " + fromANode, firstTier},
		}},
		{"mangle", m.chain("TIERS"), []string{"PREROUTING"}, []rule{
			others, gate,
			{"from a pod, unless it is one of the next two", "", markFrom(Inside)},
			{"from a client", tiered + " " + m.in(Uplink, "dst,src"), firstTier},
			{"from a node", fromANode, firstTier},
			{"from a node, to a port", fromANode, markFrom(Second)},
			{"let the pod see the client", fmt.Sprintf("%s -m mark --mark %#x/%#x", tiered, marks.Tiers, TierMask|1), marks.setDirect()},
			keep,
		}},
		// What IPVS routes directly passes here too. A new mark would route it anew.
		{"mangle", m.chain("INSIDE"), []string{"OUTPUT"}, []rule{
			others, gate,
			{"from this node", "-m mark ! " + ours, markFrom(Inside)},
			keep,
			{"path MTU and probes", m.icmp(), "ACCEPT"},
		}},
		// A second tier passes nothing on, but a former holder may still have the
		// connection in its first. One more hop is of use; a third could be a loop.
		{"mangle", m.chain("RELAY"), []string{"POSTROUTING"}, []rule{
			{"balanced, so unmark", "-m mark " + ours, "MARK --set-mark 0"},
			others,
			{"conntrack will not see it close", "-p tcp " + tiered, fmt.Sprintf("CONNMARK --set-xmark %#x/%#x", marks.direct(), marks.Connection)},
			{"passed on twice already", relayedBelow(RelayTTL - 1), "DROP"},
			{"passed on once already", fmt.Sprint(ttl, "eq ", RelayTTL-1), "RETURN"},
			{"for a second tier", "", fmt.Sprint(setTTL, " ", RelayTTL)},
		}},
	}
}
