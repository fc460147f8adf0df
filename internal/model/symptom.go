package model

// Symptom is a sign that a node cannot serve, though it is alive. The names are part of the heartbeat.
type Symptom string

// The symptoms.
const (
	Deaf          Symptom = "deaf"
	Lossy         Symptom = "lossy"
	PeerLost      Symptom = "peerLost"
	Stalled       Symptom = "stalled"
	PodsLost      Symptom = "podsLost"
	ConntrackFull Symptom = "conntrackFull"
)

// Symptoms has them all.
var Symptoms = [...]Symptom{Deaf, Lossy, PeerLost, Stalled, PodsLost, ConntrackFull}

// Explain says what is wrong with a node, and the cure.
func (s Symptom) Explain() string {
	switch s {
	case Deaf:
		return "it sends but receives nothing; check its link, its switch port and its firewall"
	case Lossy:
		return "it loses packets to and from most of its neighbours; check its cable, its network card and its switch port"
	case PeerLost:
		return "it does not hear a peer that other nodes hear; check the switches and firewalls between the two"
	case Stalled:
		return "its agent was stopped or starved of CPU; remove any CPU limit, and check the node's load"
	case PodsLost:
		return "it cannot reach the pods of nodes that are alive; check its routes, and its CNI"
	case ConntrackFull:
		return "its connection table is full, and drops new connections; raise net.netfilter.nf_conntrack_max"
	}
	return "it reports " + string(s) + "; see its log" // from a later version
}
