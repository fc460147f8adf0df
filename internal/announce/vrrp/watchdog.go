package vrrp

import (
	"cmp"
	"context"
	"time"

	"github.com/lbctl/lbctl/internal/announce/vrrp/policy"
)

const feedEvery = 200 * time.Millisecond

// feedWatchdog shows that the agent runs, and notes when it has not. It does
// nothing else, so that no amount of work can pass for a stall.
func (a *Announcer) feedWatchdog(ctx context.Context) {
	for {
		patience, fed := cmp.Or(a.actions().Watchdog, policy.LeaseTime), time.Now()
		a.daemon.Feed(patience)
		select {
		case <-ctx.Done():
			return
		case <-time.After(feedEvery):
		}
		if stall := time.Since(fed); stall >= patience {
			a.Logger.Warn("the agent has not run for a while", "duration", stall.Round(time.Millisecond))
			a.update(func(in *policy.Inputs) { in.StalledAt = time.Now() })
		}
	}
}
