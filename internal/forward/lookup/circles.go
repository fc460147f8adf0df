package lookup

import (
	"slices"

	"github.com/lbctl/lbctl/internal/linux/firewall"
	"github.com/lbctl/lbctl/internal/model"
)

// A node does not see a connection end once its packets come through another. It keeps its entry, which leads to
// the pod's node. Say that one passes a new connection from the same port on to it. The first packet then comes straight back.

// breakCircle gives the connection of such a packet to a pod of this node. The packet is lost, and the client's next one gets there.
func (qs *questions) breakCircle(p firewall.Packet) {
	q := &question{Flow: p.Flow, packets: []firewall.Packet{p}}
	q.port, _ = qs.port(p.Flow)
	own := slices.DeleteFunc(slices.Clone(q.port.Destinations), func(d model.Destination) bool {
		return !servesHere(q.port, d) || found{q, d}.endsOnHost()
	})
	if len(own) == 0 {
		qs.verdicts.Drop(p)
		return
	}
	qs.found <- found{q, own[int(p.Client.Port())%len(own)]} // Several of its packets may wait, and all must get the same.
	qs.Lookups.WithLabelValues("circled").Inc()
}
