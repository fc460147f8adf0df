package ipam

import (
	"context"
	"maps"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/lbctl/lbctl/internal/model"
)

// A request is repeated for as long as its Service has no address. An answer that was not repeated says nothing any more.
const askAgainAfter, answerLasts = 5 * time.Second, time.Minute

// DHCP talks to the server on a link, or with "" on the one that VIPs get by default. Its methods may take seconds.
type DHCP interface {
	Acquire(ctx context.Context, link string, lease model.Lease) (netip.Addr, error)
	// Release does its best. A lease that it fails to end runs out.
	Release(ctx context.Context, vip model.Entry)
}

// leaser talks to DHCP servers in the background, so that a slow one holds up no other Service.
type leaser struct {
	server DHCP
	// answered is called after each answer.
	answered func()
	work     sync.WaitGroup

	mu      sync.Mutex
	answers map[leaseRequest]answer
	asking  map[leaseRequest]bool
}

func newLeaser(server DHCP, answered func()) *leaser {
	return &leaser{server: server, answered: answered, answers: map[leaseRequest]answer{}, asking: map[leaseRequest]bool{}}
}

func (l *leaser) known() map[leaseRequest]answer {
	l.mu.Lock()
	defer l.mu.Unlock()
	maps.DeleteFunc(l.answers, func(_ leaseRequest, a answer) bool { return time.Since(a.at) > answerLasts })
	return maps.Clone(l.answers)
}

// follow starts the requests that are due. It ends the leases that have left the ledger, or have come too late to enter it.
func (l *leaser) follow(ctx context.Context, last, next Ledger, requests []leaseRequest) {
	l.mu.Lock()
	defer l.mu.Unlock()
	had := last.leased()
	for r, a := range l.answers {
		if !slices.Contains(requests, r) {
			if delete(l.answers, r); a.err == nil && !r.borrowed {
				had[r.MAC] = model.Entry{Address: a.address, Interface: r.link, Lease: r.Lease}
			}
		}
	}
	kept := next.leased()
	for mac, vip := range had {
		// A Service that is created anew asks under the same MAC address, and a late release would end its lease.
		if !kept[mac].Address.IsValid() && !slices.ContainsFunc(requests, func(r leaseRequest) bool { return r.MAC == mac }) {
			l.work.Go(func() { l.server.Release(ctx, vip) })
		}
	}
	for _, r := range requests {
		if !l.asking[r] && !kept[r.MAC].Address.IsValid() && time.Since(l.answers[r].at) >= askAgainAfter {
			l.asking[r] = true
			l.work.Go(func() { l.ask(ctx, r) })
		}
	}
}

func (l *leaser) ask(ctx context.Context, r leaseRequest) {
	defer l.answered()
	addr, err := l.server.Acquire(ctx, r.link, r.Lease)
	l.mu.Lock()
	defer l.mu.Unlock()
	delete(l.asking, r)
	l.answers[r] = answer{addr, err, time.Now()}
}

// leased returns the VIPs that have a Lease, by its MAC address.
func (l Ledger) leased() map[string]model.Entry {
	vips := map[string]model.Entry{}
	for _, g := range l {
		for _, h := range g.Held {
			if h.leased() {
				vips[h.Lease.MAC] = model.Entry{Address: h.Address, Interface: h.Interface, Lease: h.Lease}
			}
		}
	}
	return vips
}
