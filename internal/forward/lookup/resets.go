package lookup

import (
	"slices"
	"time"

	"github.com/lbctl/lbctl/internal/linux/firewall"
	"github.com/lbctl/lbctl/internal/model"
	"github.com/lbctl/lbctl/pkg/ipvs"
)

// A node that comes back still has the connections that were reset in its absence, and
// could take a later one from the same port for such a one. So whoever has reset them tells it.

// So many are kept, and for so long. A node that is away for longer has mostly been rebooted.
const mostResets, resetMemory = 1 << 16, time.Hour

// reset is a connection that was reset with no word from some peers.
type reset struct {
	firewall.Flow
	at     time.Time
	untold []string
}

func (qs *questions) noteReset(q *question) {
	if len(q.waiting) > 0 && len(qs.resets) < mostResets {
		qs.resets = append(qs.resets, reset{q.Flow, time.Now(), q.waiting})
	}
}

// tellResets tells the peers that are back.
func (qs *questions) tellResets(peers []model.PeerState) {
	for _, peer := range peers {
		if len(qs.resets) == 0 || !peer.Heard || !peer.Last.Lookups {
			continue
		}
		var records []record
		for i, r := range qs.resets {
			if j := slices.Index(r.untold, peer.Name); j >= 0 {
				records = append(records, record{Flow: r.Flow, Tracked: firewall.Tracked{Backend: r.Server.Addr(), Age: time.Since(r.at)}})
				qs.resets[i].untold = slices.Delete(r.untold, j, j+1)
			}
		}
		for _, message := range encode(kindResets, records) {
			qs.Peers.Tell(peer.Name, message)
		}
	}
	qs.resets = slices.DeleteFunc(qs.resets, func(r reset) bool { return len(r.untold) == 0 || time.Since(r.at) > resetMemory })
}

// endReset ends the connections that a peer has reset, unless they were opened since. If that fails, they stay until their pods give them up.
func (f *Finder) endReset(records []record) {
	isOver := func(r record) bool {
		own, has := f.ends(r.Flow)
		return has && own.Open && own.Age > r.Age
	}
	if records = slices.DeleteFunc(records, func(r record) bool { return !isOver(r) }); len(records) == 0 || f.backup == nil {
		return
	}
	var flows []firewall.Flow
	for _, r := range records {
		flows = append(flows, r.Flow)
	}
	// IPVS would end a new connection just the same, so none may come between the last look and the end.
	_ = f.Hold(flows, func() error {
		var over []ipvs.Connection
		for _, r := range records {
			if isOver(r) {
				over = append(over, ipvs.Closed(ipvs.Key{Protocol: ipvs.TCP, Address: r.Server}, r.Client))
			}
		}
		return f.backup.Add(over)
	})
}
