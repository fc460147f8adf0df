package lookup

import (
	"context"
	"slices"
	"time"

	"github.com/lbctl/lbctl/internal/linux/firewall"
)

// answer works until ctx ends.
func (f *Finder) answer(ctx context.Context, asked <-chan letter) {
	// A slow node is asked again before it has answered. If it answered each time, it would fall ever further behind.
	answeredAt := map[uint32]time.Time{}
	for {
		select {
		case <-ctx.Done():
			return
		case l := <-asked:
			records := slices.DeleteFunc(l.records, func(r record) bool { return l.at.Before(answeredAt[r.id]) || f.cannotTell(r) })
			for i, r := range records {
				var ends bool
				if records[i].Tracked, ends = f.ends(r.Flow); !ends {
					_, records[i].Tracked = f.lastPod(r.Flow)
				}
				records[i].tunnel = f.Tunnels != nil && f.Tunnels.Receives(r.Server.Addr())
			}
			for _, r := range records {
				answeredAt[r.id] = time.Now()
			}
			if f.tell(l.from, kindAnswers, records); len(asked) == 0 || len(answeredAt) > firewall.QueueLength {
				clear(answeredAt)
			}
		}
	}
}
