package policy

import (
	"slices"
	"time"

	"github.com/lbctl/lbctl/internal/model"
)

// When a container ends, keepalived is killed with no chance to release anything. So a
// node has each address on a lease, which the kernel ends up to a second late.
const (
	LeaseTime  = 3 * time.Second
	RenewEvery = time.Second
	// strayAfter outlasts the time from keepalived's adding an address to its report that it is master.
	strayAfter = 2 * time.Second
)

// Held is one of lbctl's addresses that is on a link.
type Held struct {
	// Wanted means that it is in a group, and Master that this node is that group's master.
	Wanted, Master bool
	// Leased means that it has a lifetime. keepalived adds an address with none.
	Leased bool
	// StrayFor is how long it has been there without Master.
	StrayFor time.Duration
}

// LeaseAction is what to do with a Held address.
type LeaseAction int

// The actions.
const (
	Leave LeaseAction = iota
	Renew
	Remove
)

// Lease decides on one address. due means that RenewEvery has passed.
func Lease(h Held, due bool) LeaseAction {
	switch {
	case h.Master && (due || !h.Leased):
		return Renew
	case h.Master:
		return Leave
	case h.Leased: // A renewal raced with the release, and put it back.
		return Remove
	case !h.Wanted || h.StrayFor >= strayAfter: // keepalived has lost track of it.
		return Remove
	}
	return Leave
}

// watchdog returns how long keepalived may outlast a stalled agent. It would win the election that follows the
// end of a lease, and add the addresses with none. With slow adverts, the operator has asked for patience.
func watchdog(v View, s Settings) time.Duration {
	for _, link := range v.Self.Links {
		for vrid, state := range link.Groups {
			if state == model.Master && slices.ContainsFunc(v.Heard, func(peer model.Heartbeat) bool { return peer.StateOf(link, vrid) == model.Backup }) {
				return min(max(StallAfter, 16*s.Interval), LeaseTime)
			}
		}
	}
	return LeaseTime
}
