package lookup

import (
	"context"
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
	// at is when its lookup began. The next from its port is a whole lookup later, which leaves word of it time to travel.
	at     time.Time
	untold []string
}

func (qs *questions) noteReset(q *question) {
	if len(q.waiting) > 0 && len(qs.resets) < mostResets {
		qs.resets = append(qs.resets, reset{q.Flow, q.began, q.waiting})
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

// resets returns those that a letter tells of. Its ages count from when it came, since it may have waited long.
func (l letter) resets() (all []reset) {
	for _, r := range l.records {
		all = append(all, reset{Flow: r.Flow, at: l.at.Add(-r.Age)})
	}
	return all
}

// endResets works until ctx ends. It waits for the kernel a lot, so it must not keep questions from being asked.
func (f *Finder) endResets(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case first := <-f.told:
			batch := first.resets()
			for len(batch) < perBatch && len(f.told) > 0 {
				batch = append(batch, (<-f.told).resets()...)
			}
			_ = f.end(batch) // If that fails, they stay until their pods give them up.
		}
	}
}

// end ends connections, unless they were opened after their reset.
func (f *Finder) end(resets []reset) error {
	isGone := func(r reset) bool {
		own, has := f.ends(r.Flow)
		return !has || !own.Open || own.Age <= time.Since(r.at)
	}
	if resets = slices.DeleteFunc(resets, isGone); len(resets) == 0 {
		return nil
	}
	var flows []firewall.Flow
	for _, r := range resets {
		flows = append(flows, r.Flow)
	}
	// IPVS would end a new connection just the same, so none may come between the last look and the end.
	return f.Hold(flows, func() error {
		var over []ipvs.Connection
		for _, r := range slices.DeleteFunc(resets, isGone) {
			over = append(over, ipvs.Closed(ipvs.Key{Protocol: ipvs.TCP, Address: r.Server}, r.Client))
		}
		return f.backup.Add(over)
	})
}
