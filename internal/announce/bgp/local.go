package bgp

import (
	"cmp"
	"maps"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/lbctl/lbctl/internal/metrics"
	"github.com/lbctl/lbctl/internal/model"
	"github.com/lbctl/lbctl/internal/model/problem"
)

// A node takes in a VIP's packets for as long as it forwards for it, whether or not it announces
// it: a router may be late, and an aggregate draws them too. The routes outlive the agent, as IPVS does.

func (a *Announcer) readLocalRoutes() error {
	found, err := a.Local.List()
	if err != nil {
		return err
	}
	local := make(map[netip.Addr]time.Time, len(found))
	for _, addr := range found {
		local[addr] = time.Time{}
	}
	for addr, since := range a.local {
		if !since.IsZero() { // It is on its way out, with or without its route.
			local[addr] = since
		}
	}
	a.local = local
	return nil
}

// localRoutesDrifted reports whether a load should add some again.
func (a *Announcer) localRoutesDrifted() bool {
	before := a.local
	err := a.readLocalRoutes()
	if slices.ContainsFunc(slices.Collect(maps.Keys(a.local)), netip.Addr.Is4) {
		err = cmp.Or(err, a.Local.EnsureStrictARP())
	}
	if a.Problems.Report("local routes", problem.ApplyFailed, "BGP", err); len(a.local) < len(before) {
		a.Metrics.Repaired(a.Logger, metrics.DriftRoute, "the local routes of BGP's VIPs")
	}
	return slices.ContainsFunc(a.next.in.VIPs, a.lacksLocalRoute)
}

func (a *Announcer) lacksLocalRoute(vip model.Candidate) bool {
	_, has := a.local[vip.Address]
	return !has && vip.Forwarding == model.Forwards
}

func (a *Announcer) addLocalRoutes(in model.Announcement) (failures map[netip.Addr]error) {
	var problems []problem.Problem
	failures = map[netip.Addr]error{}
	strictARP := sync.OnceValue(a.Local.EnsureStrictARP)
	for _, vip := range in.VIPs {
		if !a.lacksLocalRoute(vip) {
			continue
		}
		var err error
		if vip.Address.Is4() {
			err = strictARP()
		}
		if err == nil {
			err = a.Local.Add(vip.Address)
		}
		if err != nil {
			failures[vip.Address], problems = err, append(problems, problem.New(problem.ApplyFailed, vip.Address, "%v", err))
		} else {
			a.local[vip.Address] = time.Time{}
		}
	}
	a.Problems.Set("new local routes", problems...)
	return failures
}

// withdrawn starts the clock for the VIPs that the config no longer has, now that BIRD lacks them too.
func (a *Announcer) withdrawn(in model.Announcement, now time.Time) {
	listed := map[netip.Addr]bool{}
	for _, vip := range slices.Concat(in.VIPs, in.Withheld) {
		listed[vip.Address] = true
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	for addr := range a.carried {
		if since, has := a.local[addr]; !listed[addr] && in.Whole && (!has || since.IsZero()) {
			a.local[addr] = now
		} else if has && listed[addr] {
			a.local[addr] = time.Time{}
		}
	}
}

// dropLocalRoutes removes those that have lingered, and reports whether there were any.
func (a *Announcer) dropLocalRoutes(now time.Time) (dropped bool) {
	for addr, since := range a.local {
		if since.IsZero() || now.Sub(since) < Linger || a.Local.Remove(addr) != nil {
			continue
		}
		delete(a.local, addr)
		a.mu.Lock()
		if a.serial == a.seen || !slices.ContainsFunc(a.in.VIPs, func(vip model.Candidate) bool { return vip.Address == addr }) { // or else it is back
			delete(a.carried, addr)
		}
		a.mu.Unlock()
		dropped = true
	}
	return dropped
}
