package dhcp

import (
	"context"
	"net/netip"
	"sync"
	"time"

	"github.com/lbctl/lbctl/internal/model"
	"github.com/lbctl/lbctl/internal/model/problem"
)

const (
	// settleTime outlasts an election, so that a VIP's first moments with no holder do not have every node renew it.
	settleTime = time.Second
	// shortestPause also follows a failure. longestPause bounds how long a server may have lost its leases unnoticed.
	shortestPause, longestPause = 5 * time.Second, time.Hour
)

// Renewer keeps leases alive. It needs no API server.
type Renewer struct {
	// Duties returns the VIPs whose leases this node is to renew. A new one is renewed at once, since the last renewal's time is not known.
	Duties   func() []model.Entry
	Renew    func(context.Context, model.Entry) (next time.Duration, err error)
	Problems *problem.Board
}

// Run renews until ctx ends.
func (r Renewer) Run(ctx context.Context) {
	type duty struct {
		address netip.Addr
		link    string
		model.Lease
	}
	var work sync.WaitGroup
	defer work.Wait()
	for running := map[duty]context.CancelFunc{}; sleep(ctx, settleTime); {
		next := map[duty]context.CancelFunc{}
		for _, vip := range r.Duties() {
			d := duty{vip.Address, vip.Interface, vip.Lease}
			if next[d] = running[d]; next[d] == nil {
				ctx, cancel := context.WithCancel(ctx)
				next[d] = cancel
				work.Go(func() { r.keep(ctx, vip) })
			}
			delete(running, d)
		}
		for _, cancel := range running {
			cancel()
		}
		running = next
	}
}

// keep goes on using an address whose lease it cannot renew. To drop it would turn a fault of the server into an outage.
func (r Renewer) keep(ctx context.Context, vip model.Entry) {
	topic := "lease " + vip.Address.String()
	defer r.Problems.Set(topic)
	for pause := settleTime; sleep(ctx, pause); {
		next, err := r.Renew(ctx, vip)
		if pause = min(max(next, shortestPause), longestPause); err == nil || ctx.Err() != nil {
			r.Problems.Set(topic)
			continue
		}
		p := problem.New(problem.LeaseFailed, vip.Address, "it is still served, but its lease as %s is not renewed: %v", vip.Lease.MAC, err)
		p.Service = vip.Services[0].String()
		r.Problems.Set(topic, p)
	}
}

// sleep reports whether ctx has lasted.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}
