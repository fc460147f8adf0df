package lookup

import (
	"context"
	"maps"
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

// resetsAtOnce fit a peer's socket.
const resetsAtOnce = 2 * perBatch

// reset is what is kept of a connection that was reset with no word from some peers.
type reset struct {
	// at is when its lookup began. The next from its port is a whole lookup later, which leaves word of it time to travel.
	at     time.Time
	untold []string
}

func (qs *questions) noteReset(q *question) {
	if len(q.waiting) > 0 && len(qs.resets) < mostResets {
		qs.resets[q.Flow] = reset{q.began, q.waiting}
	}
}

// tellResets tells each peer that is back of some. It is told of them again until it has ended them.
func (qs *questions) tellResets(peers []model.PeerState) {
	maps.DeleteFunc(qs.resets, func(_ firewall.Flow, r reset) bool { return len(r.untold) == 0 || time.Since(r.at) > resetMemory })
	for _, peer := range peers {
		if !peer.Heard || !peer.Last.Lookups {
			continue
		}
		var records []record
		for flow, r := range qs.resets {
			if len(records) < resetsAtOnce && slices.Contains(r.untold, peer.Name) {
				records = append(records, record{Flow: flow, Tracked: firewall.Tracked{Backend: flow.Server.Addr(), Age: time.Since(r.at)}})
			}
		}
		qs.tell(peer.Name, kindResets, records)
	}
}

// hearEnded takes a peer's word that it has ended some.
func (qs *questions) hearEnded(l letter) {
	for _, ended := range l.records {
		if r, has := qs.resets[ended.Flow]; has {
			qs.resets[ended.Flow] = reset{r.at, slices.DeleteFunc(r.untold, func(name string) bool { return name == l.from })}
		}
	}
}

// endResets works until ctx ends. It waits for the kernel a lot, so it must not keep questions from being asked.
func (f *Finder) endResets(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case first := <-f.told:
			batch := []letter{first}
			for len(batch) < perBatch/perMessage && len(f.told) > 0 {
				batch = append(batch, <-f.told)
			}
			if f.end(batch) != nil {
				continue // It will be told again.
			}
			for _, l := range batch {
				f.tell(l.from, kindEnded, l.records)
			}
		}
	}
}

// end ends the connections that the letters tell of, unless they were opened after their reset.
func (f *Finder) end(letters []letter) error {
	over := func() (flows []firewall.Flow) {
		for _, l := range letters {
			for _, r := range l.records {
				if own, has := f.ends(r.Flow); has && own.Open && own.Age > r.Age+time.Since(l.at) {
					flows = append(flows, r.Flow)
				}
			}
		}
		return flows
	}
	held := over()
	if len(held) == 0 {
		return nil
	}
	// IPVS would end a new connection just the same, so none may come between the last look and the end.
	return f.Hold(held, func() error {
		var closed []ipvs.Connection
		for _, flow := range over() {
			closed = append(closed, ipvs.Closed(ipvs.Key{Protocol: ipvs.TCP, Address: flow.Server}, flow.Client))
		}
		return f.backup.Add(closed)
	})
}
