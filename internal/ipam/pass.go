package ipam

import (
	"context"
	"fmt"
	"maps"
	"net/netip"
	"reflect"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/lbctl/lbctl/internal/config"
	"github.com/lbctl/lbctl/internal/model"
	"github.com/lbctl/lbctl/internal/model/problem"
	"github.com/lbctl/lbctl/pkg/informers"
)

const (
	passTimeout = time.Minute
	// inUseMemory is how long an address that answered is passed over.
	inUseMemory = 30 * time.Second
	// maxProbeRounds bounds a pass. The next one goes on from what it learnt.
	maxProbeRounds = 10
	// Used addresses come in runs, so each brings this many more into the next probe.
	lookAhead = 64
	// releaseTime is how long an address that was ours may still be on a node.
	releaseTime = 10 * time.Second
)

// store is the API server, read past every cache.
type store interface {
	// ledger returns nil if there is none.
	ledger(context.Context) (ledger Ledger, version string, err error)
	// swap replaces the ledger if it is still at version; "" creates it.
	swap(ctx context.Context, next Ledger, version string) error
	Records(ctx context.Context, only model.Name) ([]informers.Record, error)
	// namespaces returns the labels of each.
	namespaces(context.Context) (map[string]labels.Set, error)
	// publish writes a status if the Service is still as its Record has it.
	publish(context.Context, update) error
}

// sighting is another machine that answered for an address.
type sighting struct {
	mac string
	at  time.Time
}

// passer brings the ledger and the statuses up to date. It stays correct with a
// stale cache, and beside another passer.
type passer struct {
	store  store
	leaser *leaser
	inUse  map[netip.Addr]sighting
	// ours has when each address was last in the ledger.
	ours map[netip.Addr]time.Time

	contests contests
}

func newPasser(s store, l *leaser) *passer {
	return &passer{s, l, map[netip.Addr]sighting{}, map[netip.Addr]time.Time{}, contests{}}
}

// pass reports whether some Service waits for something that comes with no event
// to say so: an address that may come free, a lease, a namespace's label, or the end of a back-off.
func (p *passer) pass(ctx context.Context, cached []informers.Record, in Input, trouble map[netip.Addr]problem.Problem) (waiting bool, err error) {
	background := ctx // What the leaser starts outlasts the pass.
	ctx, cancel := context.WithTimeout(ctx, passTimeout)
	defer cancel()
	last, version, err := p.store.ledger(ctx)
	if err != nil {
		return false, err
	}
	records := cached
	if last == nil { // To rebuild from a stale view would lose addresses.
		if records, err = p.store.Records(ctx, model.Name{}); err != nil {
			return false, err
		}
	}
	if slices.ContainsFunc(in.Pools, func(pool model.Pool) bool { return len(pool.NamespaceSelectors) > 0 }) {
		if in.namespaces, err = p.store.namespaces(ctx); err != nil {
			return false, err
		}
	}
	in.answers = p.leaser.known()
	result, records, err := p.settle(ctx, last, records, in)
	if err != nil {
		return false, err
	}
	result.addTrouble(trouble)
	next := result.ledger()
	if last == nil || !reflect.DeepEqual(next, last) {
		if err := p.store.swap(ctx, next, version); err != nil {
			return false, err
		}
	}
	p.leaser.follow(background, last, next, result.requests)

	err = p.publish(ctx, p.contests.due(result.updates(records), time.Now()))
	return len(p.contests.problems())+len(result.requests) > 0 || slices.ContainsFunc(result.applicants, func(a *applicant) bool {
		return a.fault.reason == addressUnavailable || a.fault.reason == poolExhausted || a.fault.reason == noPool && in.namespaces != nil
	}), err
}

func (p *passer) publish(ctx context.Context, updates []update) error {
	var writes errgroup.Group
	writes.SetLimit(8)
	failures := make([]error, len(updates))
	for i, u := range updates {
		writes.Go(func() error {
			failures[i] = p.store.publish(ctx, u)
			return failures[i]
		})
	}
	err := writes.Wait()
	for i, u := range updates {
		if failures[i] == nil {
			p.contests.written(u, time.Now())
		}
	}
	return err
}

// settle assigns until every loss is confirmed by the API server, and every
// fresh address by the LAN's silence.
func (p *passer) settle(ctx context.Context, last Ledger, records []informers.Record, in Input) (*assignment, []informers.Record, error) {
	policy := in.Policy
	policy.now = time.Now()
	policy.Reserved = func(addr netip.Addr) error {
		if seen, used := p.inUse[addr]; used {
			return fmt.Errorf("%s answers for it on the LAN; take it off that machine", seen.mac)
		}
		return in.Reserved(addr)
	}
	p.remember(last, records)

	confirmed, silent := map[model.Name]bool{}, map[netip.Addr]bool{}
	for addr := range p.ours { // Only our own holder would answer.
		silent[addr] = true
	}
	for probes := 0; ; {
		if probes == maxProbeRounds {
			policy.unconfirmed = func(addr netip.Addr) bool { return !silent[addr] }
		}
		result := assign(last, records, policy)
		if losers := losers(last, result.ledger(), confirmed); len(losers) > 0 {
			for _, name := range losers {
				live, err := p.store.Records(ctx, name)
				if err != nil {
					return nil, nil, err
				}
				others := slices.DeleteFunc(slices.Clone(records), func(r informers.Record) bool { return r.Name == name })
				records, confirmed[name] = slices.Concat(others, live), true
			}
			continue
		}
		unprobed := slices.DeleteFunc(slices.Clone(result.fresh), func(h Held) bool { return silent[h.Address] })
		if len(unprobed) == 0 {
			return result, records, nil
		}
		if probes++; probes > 1 {
			unprobed = append(unprobed, following(unprobed[0], in.Pools, silent)...)
		}
		macs := in.Probe(unprobed)
		for _, h := range unprobed {
			if silent[h.Address] = macs[h.Address] == ""; !silent[h.Address] {
				p.inUse[h.Address] = sighting{macs[h.Address], time.Now()}
			}
		}
	}
}

// following returns the next addresses after h in the pools, but for those known.
func following(h Held, pools []model.Pool, known map[netip.Addr]bool) (next []Held) {
	for range lookAhead {
		if h.Address = h.Address.Next(); !known[h.Address] && slices.ContainsFunc(pools, func(p model.Pool) bool { return p.Contains(h.Address) }) {
			next = append(next, h)
		}
	}
	return next
}

// remember notes the ledger's addresses. It drops old sightings, and those of
// addresses that a Service names, which are worth asking about again.
func (p *passer) remember(last Ledger, records []informers.Record) {
	maps.DeleteFunc(p.ours, func(_ netip.Addr, at time.Time) bool { return time.Since(at) > releaseTime })
	for _, g := range last {
		for _, addr := range g.Addresses() {
			p.ours[addr] = time.Now()
			delete(p.inUse, addr)
		}
	}
	maps.DeleteFunc(p.inUse, func(_ netip.Addr, seen sighting) bool { return time.Since(seen.at) > inUseMemory })
	for _, r := range records {
		if lb := r.Service.LoadBalancer; lb != nil && len(p.inUse) > 0 {
			request, _ := config.ParseRequest(lb) // a bad one names nothing
			foreign, _ := config.ParseForeign(r.Foreign, lb, request)
			for _, addr := range slices.Concat(request.Addresses, foreign.Addresses) {
				delete(p.inUse, addr)
			}
		}
	}
}

// losers returns the Services, not yet confirmed, whose grants would change or
// go. The cache may be too old to justify that.
func losers(last, next Ledger, confirmed map[model.Name]bool) (names []model.Name) {
	for _, old := range last.sorted() {
		now := next[old.Service]
		if old.blind, old.Former, now.Former = false, nil, nil; len(old.Held) > 0 && !confirmed[old.Service] && !reflect.DeepEqual(old, now) {
			names = append(names, old.Service)
		}
	}
	return names
}
