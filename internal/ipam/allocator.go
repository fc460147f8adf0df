package ipam

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net/netip"
	"net/url"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/lbctl/lbctl/internal/model"
	"github.com/lbctl/lbctl/internal/model/problem"
	"github.com/lbctl/lbctl/pkg/informers"
	"github.com/lbctl/lbctl/pkg/ratelimit"
)

// waitingPoll is how often Services that wait for a free address are retried.
const waitingPoll = 3 * time.Second

// Input is what the Allocator works from.
type Input struct {
	Policy
	// Records returns the cached Services.
	Records func() []informers.Record
	// Probe returns the MAC address of a machine that answers for each address.
	Probe func([]Held) map[netip.Addr]string
}

// Allocator hands out addresses while this node has the Lease. Its methods are
// safe for concurrent use.
type Allocator struct {
	logger   *slog.Logger
	problems *problem.Board
	lease    lease
	passer   *passer
	loop     *ratelimit.Loop[struct{}]

	input   atomic.Pointer[Input]
	leading atomic.Bool
}

// NewAllocator returns an Allocator whose ledger and Lease have the given name.
func NewAllocator(client *informers.Client, name model.Name, node string, server DHCP, logger *slog.Logger, problems *problem.Board) *Allocator {
	store := api{client, name, node, logger}
	a := &Allocator{
		logger: logger, problems: problems, lease: lease{api: store},
		loop: ratelimit.New[struct{}](ratelimit.Options{Interval: 50 * time.Millisecond, MinRetry: 50 * time.Millisecond, MaxRetry: 5 * time.Second}),
	}
	a.passer = newPasser(store, newLeaser(server, a.Changed))
	return a
}

// Set replaces the Input. With nil, the Allocator makes no request at all.
func (a *Allocator) Set(in *Input) {
	a.input.Store(in)
	a.Changed()
}

// Changed says that a Service may have changed.
func (a *Allocator) Changed() {
	if a.leading.Load() {
		a.loop.Add(struct{}{})
	}
}

// Run allocates until ctx ends, then gives up the Lease.
func (a *Allocator) Run(ctx context.Context) {
	var passes sync.WaitGroup
	passes.Go(func() { a.loop.Run(ctx, a.handle) })
	defer a.passer.leaser.work.Wait()
	defer passes.Wait()
	var trouble map[netip.Addr]problem.Problem
	for pause := time.Duration(0); ; {
		select {
		case <-ctx.Done():
			a.lead(context.WithoutCancel(ctx), false)
			return
		case <-time.After(pause):
		}
		if now := a.trouble(); !maps.Equal(now, trouble) {
			trouble = now
			a.Changed()
		}
		wanted := a.input.Load() != nil
		if a.lead(ctx, wanted); wanted {
			pause = leaseInterval
		} else {
			pause = leaseInterval / 10 // costs nothing, and a first pool works sooner
		}
	}
}

// trouble returns what keeps this node from serving each VIP. The cause, such as
// a pool's mistyped interface, is most often the same on all nodes.
func (a *Allocator) trouble() map[netip.Addr]problem.Problem {
	trouble := map[netip.Addr]problem.Problem{}
	for _, p := range a.problems.List() {
		addr, err := netip.ParseAddr(p.Subject)
		if err == nil && slices.Contains([]problem.Code{problem.LinkMissing, problem.AddressInUse, problem.ProbeFailed, problem.ApplyFailed}, p.Code) {
			p.Message = fmt.Sprintf("%s, on node %s: %s", addr, a.lease.api.node, p.Message)
			trouble[addr] = p
		}
	}
	return trouble
}

func (a *Allocator) lead(ctx context.Context, wanted bool) {
	if !wanted && !a.leading.Load() {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, leaseInterval)
	defer cancel()
	held, err := a.lease.hold(ctx, !wanted)
	a.report("lease", err)
	if a.leading.Swap(held) != held {
		a.logger.Info("allocator role changed", "allocating", held)
		a.loop.Add(struct{}{})
	}
}

func (a *Allocator) handle(ctx context.Context, keys []struct{}) (failed []struct{}) {
	in := a.input.Load()
	if in == nil || !a.leading.Load() {
		a.report("allocation", nil)
		a.problems.Set("contests")
		return nil
	}
	waiting, err := a.passer.pass(ctx, in.Records(), *in, a.trouble())
	if a.problems.Set("contests", a.passer.contests.problems()...); waiting {
		a.loop.AddAfter(struct{}{}, waitingPoll)
	}
	if a.report("allocation", err); err != nil {
		return keys
	}
	return nil
}

// report leaves out lost races, which the next try settles, and an API server
// that does not answer, which has a problem of its own.
func (a *Allocator) report(topic string, err error) {
	if transport := new(url.Error); outdated(err) || errors.As(err, &transport) {
		err = nil
	} else if apierrors.IsForbidden(err) {
		err = fmt.Errorf("%w; apply the RBAC in deploy/lbctl.yaml", err)
	}
	a.problems.Report(topic, problem.AllocationFailed, topic, err)
}
