package lookup

import (
	"net/netip"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/lbctl/lbctl/internal/linux/firewall"
	"github.com/lbctl/lbctl/internal/model"
)

// On a sticky port, a new connection goes to the pod that its client has visited last. A question about a TCP client has the port 0.

// subject returns what the peers are asked for a packet.
func subject(p firewall.Packet) firewall.Flow {
	if p.First && p.Protocol == unix.IPPROTO_TCP {
		p.Client = netip.AddrPortFrom(p.Client.Addr(), 0)
	}
	return p.Flow
}

func (q *question) isAboutClient() bool { return q.Client.Port() == 0 }

// mayBeNew reports whether a flow may be one that no node has seen yet.
func mayBeNew(flow firewall.Flow) bool {
	return flow.Protocol == unix.IPPROTO_UDP || flow.Client.Port() == 0
}

// servesHere reports whether a destination is a pod of this node that takes new connections.
func servesHere(port model.Port, d model.Destination) bool {
	return d.Weight != 0 && slices.Contains(port.Near, d.Address.Addr())
}

// lastPod returns this node's claim on the client of a new flow, which is zero if it has none. The claim of an open flow is better.
func (f *Finder) lastPod(flow firewall.Flow) (pod model.Destination, claim firewall.Tracked) {
	port, planned := f.port(flow)
	if !planned || !port.Tiers.Sticky || !mayBeNew(flow) {
		return pod, claim
	}
	within := port.Persistence
	for _, d := range port.Destinations {
		if !servesHere(port, d) {
			continue
		}
		if age, found := f.LastVisit(flow, d.Address.Addr()); found && age < within {
			pod, claim, within = d, firewall.Tracked{Backend: d.Address.Addr(), Age: age}, age
		}
	}
	return pod, claim
}

// staysHere returns the pod of this node to which a question's packets go, if their client has visited no other since.
func (qs *questions) staysHere(q *question) (model.Destination, bool) {
	if !q.packets[0].First {
		return model.Destination{}, false
	}
	pod, claim := qs.lastPod(q.Flow)
	return pod, claim.Backend.IsValid() && (q.node == "" || better(claim, q.claim.Tracked))
}

// cannotTell reports whether a question is about a client of a port that this node has yet to plan. No answer is better than a wrong one.
func (f *Finder) cannotTell(r record) bool {
	_, planned := f.port(r.Flow)
	return r.Client.Port() == 0 && !planned
}

// isOvertaken reports whether a SYN has been sent again, and that one has got past it.
func (f *Finder) isOvertaken(p firewall.Packet) bool {
	if !p.First || p.Circles || p.Protocol != unix.IPPROTO_TCP {
		return false
	}
	_, tracked := f.Track(p.Flow)
	return tracked
}
