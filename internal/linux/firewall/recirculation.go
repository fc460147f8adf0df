package firewall

import (
	"fmt"
	"hash/crc32"
)

// IPVS sends a packet on through OUTPUT, so a CNI takes it for the node's own, and lets it past every
// NetworkPolicy. Recirculation sends it through a veth pair, from which it arrives anew and passes
// FORWARD, as a packet from kube-proxy does. CNIs judge a connection once, so this ends with the
// pod's first answer, and costs the later packets nothing.

// recirculationZone keeps the second pass out of the way of the connection's own entry in
// conntrack, which has the same two ends. There it is a NEW connection from the client to the pod.
const recirculationZone = 108

// recirculationLayout returns the chains for that. host.Loop has the links and the routes.
func recirculationLayout(m matches, marks Marks) []chain {
	_, in := m.LoopLinks()
	return []chain{
		{"mangle", m.chain("POLICY"), []string{"OUTPUT"}, []rule{
			{"the pod has answered", "-m conntrack --ctstate ESTABLISHED,RELATED", "RETURN"},
			{"to be masqueraded", fmt.Sprintf("-m connmark --mark %#x/%#x", marks.served(), marks.Connection), "RETURN"},
			{"let the CNI judge a client", "! " + m.icmp() + " " + m.in(Near, "dst") + " -m addrtype ! --src-type LOCAL", marks.set(marks.Recirculated())},
		}},
		{"raw", m.chain("AGAIN"), []string{"PREROUTING"}, []rule{
			// Cilium has marked it as the node's own.
			{"a new arrival has no mark of others", "-i " + in, fmt.Sprintf("MARK --set-mark %#x", marks.Recirculated())},
			// IPVS picks up a connection that it has lost. To the entry that its SYN has left, this would be INVALID.
			{"from the middle of a connection", "-i " + in + " -p tcp ! --syn", fmt.Sprint("CT --zone ", recirculationZone+1)},
			{"and is a new connection", "-i " + in, fmt.Sprint("CT --zone ", recirculationZone)},
		}},
		{"nat", m.chain("AS-IS"), []string{"POSTROUTING"}, []rule{
			{"let the pod see the client", marks.is(marks.Recirculated()), "ACCEPT"},
		}},
	}
}

// LoopLinks names the two ends of the veth pair. A link's name has no room for an instance's.
func (s Sets) LoopLinks() (out, in string) {
	prefix := s.Prefix
	if prefix != "lbctl" {
		prefix = fmt.Sprintf("lbctl%06x", crc32.ChecksumIEEE([]byte(prefix))&0xffffff)
	}
	return prefix + "-out", prefix + "-in"
}
