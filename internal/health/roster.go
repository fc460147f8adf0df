package health

import (
	"net/netip"
	"slices"
	"time"
)

const (
	tick = 100 * time.Millisecond
	// probesPerTick puts the ceiling at 400 probes a second for any cluster, or twice that while a node is in doubt.
	probesPerTick = 40
	// A node is dead after this many probes in a row went unanswered, and
	// alive again after this many answers. Counting probes rather than time
	// means that a stall of our own condemns no one.
	missesToDie, answersToLive = 5, 3
)

type node struct {
	address netip.Addr
	users   int
	// answered means ever. A node that never did may just filter pings.
	answered, dead bool
	waiting        bool // for the answer to the latest probe
	streak         int  // of results that contradict dead
}

// roster decides whom to probe, and judges the results.
type roster struct {
	byAddress  map[netip.Addr]*node
	order      []*node
	next       int                 // in order: whose turn it is
	remembered map[netip.Addr]bool // answered before it was last added
}

func newRoster(answered []netip.Addr) roster {
	r := roster{byAddress: map[netip.Addr]*node{}, remembered: map[netip.Addr]bool{}}
	for _, addr := range answered {
		r.remembered[addr] = true
	}
	return r
}

func (r *roster) add(addr netip.Addr) {
	if r.byAddress[addr] == nil {
		r.byAddress[addr] = &node{address: addr, answered: r.remembered[addr]}
		r.order = append(r.order, r.byAddress[addr])
	}
	r.byAddress[addr].users++
}

func (r *roster) remove(addr netip.Addr) {
	n := r.byAddress[addr]
	if n.users--; n.users == 0 {
		delete(r.byAddress, addr)
		r.remembered[addr] = n.answered
		r.order = slices.DeleteFunc(r.order, func(other *node) bool { return other == n })
	}
}

func (r *roster) dead(addr netip.Addr) bool {
	return r.byAddress[addr] != nil && r.byAddress[addr].dead
}

// judge takes the answers since the last tick, and reports whether a verdict
// changed. A late answer is as good as a prompt one.
func (r *roster) judge(answers map[netip.Addr]int) (changed bool) {
	for _, n := range r.order {
		alive := answers[n.address] > 0
		if !alive && !n.waiting {
			continue
		}
		n.waiting = false
		if alive && !n.answered {
			n.answered, changed = true, true
		}
		if n.streak++; alive != n.dead || !n.answered {
			n.streak = 0
		} else if n.dead && n.streak >= answersToLive || !n.dead && n.streak >= missesToDie {
			n.dead, n.streak, changed = !n.dead, 0, true
		}
	}
	return changed
}

// pace is quicker while a node is in doubt. So one is dead after 300 ms, as a holder is.
func (r *roster) pace() time.Duration {
	if slices.ContainsFunc(r.order, func(n *node) bool { return n.streak > 0 && !n.dead }) {
		return tick / 2
	}
	return tick
}

// pick returns whom to probe in this tick: first those whose verdict is about
// to change, with up to half the budget, then the others in turn. So a large
// cluster delays only the first missed probe.
func (r *roster) pick() (picked []netip.Addr) {
	take := func(n *node) {
		n.waiting = true
		picked = append(picked, n.address)
	}
	for _, n := range r.order {
		if n.streak > 0 && len(picked) < probesPerTick/2 {
			take(n)
		}
	}
	for range r.order {
		if len(picked) == probesPerTick {
			break
		}
		if r.next = (r.next + 1) % len(r.order); !r.order[r.next].waiting {
			take(r.order[r.next])
		}
	}
	return picked
}
