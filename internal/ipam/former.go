package ipam

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/lbctl/lbctl/internal/model"
)

const (
	// restTime is how long another namespace cannot ask for a freed address, at which DNS may still point.
	restTime = time.Hour
	// maxFormer keeps the ledger within a ConfigMap. The oldest are forgotten.
	maxFormer = 2000
)

// Former is an address that a Service of some name has had, and that no other has had since.
type Former struct {
	Address netip.Addr `json:"address"`
	// Freed is in seconds since 1970.
	Freed int64 `json:"freed"`
}

type former struct {
	Former
	service model.Name
}

// recall takes all addresses of the last ledger for former ones. That counts for those which end up with no user.
func (s *assignment) recall(last Ledger) {
	for _, g := range last.sorted() {
		list := slices.Clone(g.Former)
		for _, h := range g.Held {
			if !h.leased() {
				list = append(list, Former{h.Address, s.now.Unix()})
			}
		}
		for _, f := range list {
			s.formers, s.hadBy[g.Service] = append(s.formers, former{f, g.Service}), append(s.hadBy[g.Service], f.Address)
			s.resting[f.Address] = former{f, g.Service}
		}
	}
	slices.SortStableFunc(s.formers, func(a, b former) int { return cmp.Compare(a.Freed, b.Freed) })
}

// remember adds the former addresses to the next ledger.
func (s *assignment) remember(next Ledger) {
	free := slices.DeleteFunc(slices.Clone(s.formers), func(f former) bool { return len(s.users[f.Address]) > 0 })
	for _, f := range free[max(0, len(free)-maxFormer):] {
		g := next[f.service]
		g.Service, g.Former = f.service, append(g.Former, f.Former)
		next[f.service] = g
	}
}

// longestFree returns the pool's address that has rested for longest.
func (s *assignment) longestFree(pool model.Pool, ipv4 bool) (netip.Addr, bool) {
	for _, f := range s.formers {
		if f.Address.Is4() == ipv4 && len(s.users[f.Address]) == 0 && pool.Contains(f.Address) && s.Reserved(f.Address) == nil {
			return f.Address, true
		}
	}
	return netip.Addr{}, false
}

// rests says why a Service cannot name a free address yet, or returns nil.
func (s *assignment) rests(a *applicant, addr netip.Addr, pool model.Pool) error {
	f, rests := s.resting[addr]
	ends := time.Unix(f.Freed, 0).Add(restTime)
	if !rests || f.service.Namespace == a.Name.Namespace || !s.now.Before(ends) || slices.Contains(a.Ingress, addr) {
		return nil
	}
	_, unused := s.firstFree(pool, addr.Is4())
	if oldest, _ := s.longestFree(pool, addr.Is4()); !unused && oldest == addr { // The pool would give it next in any case.
		return nil
	}
	return fmt.Errorf("another namespace has had it, and it rests until %s; wait, or ask for another", ends.UTC().Format(time.RFC3339))
}
