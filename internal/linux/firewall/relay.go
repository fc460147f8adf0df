package firewall

import "fmt"

// A node that passes a packet on sets its TTL to RelayTTL, and that is how the next
// knows it for one of the second tier. This works through any tunnel, and needs no
// list of peers. Clients start at 64, 128 or 255, so theirs arrive outside the
// range down to lowestRelayTTL. Agents of all versions must agree on these.
const (
	RelayTTL       = 192
	lowestRelayTTL = 176
	// circlingTTL is that of a packet on its way to a third hop, which it never makes.
	circlingTTL = RelayTTL - 2
)

// relayLayout returns the chains of direct routing. tiersTable has the rest of it.
func relayLayout(m matches, marks Marks) []chain {
	ttl, setTTL := "-m ttl --ttl-", "TTL --ttl-set"
	if m.family == IPv6 {
		ttl, setTTL = "-m hl --hl-", "HL --hl-set"
	}
	var (
		relayedBelow = func(limit int) string { return fmt.Sprintf("%sgt %d %[1]slt %[3]d", ttl, lowestRelayTTL-1, limit) }
		fromANode    = relayedBelow(RelayTTL + 1)
		tiered       = m.in(Second, "dst,dst")
		others       = rule{"not a VIP with direct routing", m.notIn(Relayed, "dst"), "RETURN"}
	)
	return []chain{
		// Calico accepts established connections in mangle before we see them.
		{"raw", m.chain("TAKE"), []string{"PREROUTING"}, []rule{
			{"take in packets for direct routing", tiered, marks.set(marks.Relayed())},
			{"and their ICMP errors", m.icmp() + " " + m.in(Relayed, "dst") + " " + fromANode, marks.set(marks.Relayed())},
		}},
		// A connection that neither rule marks is from this node or one of its pods.
		{"mangle", m.chain("TIERS"), []string{"INPUT"}, []rule{
			others,
			{"taken in, so unmark", "", marks.set(0)},
			{"from a client", tiered + " " + m.in(Uplink, "dst,src"), marks.setDirect()},
			{"from a node", tiered + " " + fromANode, marks.setDirect()},
		}},
		// What IPVS routes directly passes here, as do the probes of its path. A new mark would route it anew.
		{"mangle", m.chain("INSIDE"), []string{"OUTPUT"}, []rule{
			others,
			{"filter, whichever chain comes first", "", m.chain("GATE")},
			{"and route", "", m.chain("ROUTE")},
			{"keep others from changing the mark", "", "ACCEPT"},
		}},
		// The next node may have lost its pods, or have found the connection on a third.
		// One more hop is of use; a third could be a loop.
		{"mangle", m.chain("RELAY"), []string{"POSTROUTING"}, []rule{
			others,
			{"conntrack will not see it close", "-p tcp " + tiered, fmt.Sprintf("CONNMARK --set-xmark %#x/%#x", marks.direct(), marks.Connection)},
			{"passed on twice already", relayedBelow(RelayTTL - 1), "DROP"},
			{"passed on once already", fmt.Sprint(ttl, "eq ", RelayTTL-1), "RETURN"},
			{"for a second tier", "", fmt.Sprint(setTTL, " ", RelayTTL)},
		}},
	}
}
