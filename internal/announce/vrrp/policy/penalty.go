package policy

import (
	"time"

	"github.com/lbctl/lbctl/internal/model"
)

// penaltyLingers outlasts the meeting of two masters after a partition.
const penaltyLingers = 3 * time.Second

// penalty lowers the priorities of a node that may be on the small side of a partition.
// When the sides meet again, the holder that most clients have been using then stays.
type penalty struct {
	masterOf   int // how many groups
	promotedAt time.Time
	ends       time.Time
}

func (p penalty) step(self model.Heartbeat, in *Inputs, joined bool, now time.Time) (_ penalty, points uint8) {
	masterOf := self.Count(model.Master)
	if masterOf > p.masterOf {
		p.promotedAt = now
	}
	p.masterOf = masterOf

	met, heard, answered := 0, 0, 0
	for _, peer := range in.watched {
		met, heard = met+count(peer.Met), heard+count(peer.Heard)
		answered += count(peer.Heard && (peer.HeardAt.After(p.promotedAt) || now.Sub(p.promotedAt) < model.HeartbeatTick))
	}
	// A backup that is cut off becomes master a second before it misses its peers. But peers
	// answer a new master at once, so their silence then is an early sign. It is a weak
	// one, and counts for no longer than two masters need to hear each other's adverts.
	meeting := model.HeartbeatTick + 3*in.Settings.Interval
	var length time.Duration
	if outnumbered(len(in.watched), met, heard) {
		length = max(penaltyLingers, meeting)
	} else if outnumbered(len(in.watched), met, answered) {
		length = min(penaltyLingers, meeting)
	}
	if end := now.Add(length); joined && end.After(p.ends) {
		p.ends = end
	}
	if now.Before(p.ends) {
		return p, Penalty
	}
	return p, 0
}

// outnumbered reports whether those present are at most half of the nodes. met counts the peers ever heard.
func outnumbered(peers, met, present int) bool {
	return peers > 0 && (present == 0 || 2*(present+1) <= met+1)
}

func count(b bool) int {
	if b {
		return 1
	}
	return 0
}
