package vrrp

import (
	"net/netip"
	"slices"
	"time"

	"github.com/lbctl/lbctl/internal/linux/lan"
	"github.com/lbctl/lbctl/internal/model"
	"github.com/lbctl/lbctl/internal/model/problem"
	"github.com/lbctl/lbctl/internal/model/status"
	"github.com/lbctl/lbctl/pkg/keepalived"
)

// suspicionAfter outlasts a takeover, a restart, and the memory of a speaker.
const suspicionAfter = 7 * time.Second

// suspicions holds when each fault between the neighbours was first seen.
type suspicions map[problem.Problem]time.Time

// audit compares the heartbeats with the adverts, and reports what has been amiss for a while.
func (e *Elector) audit() (problems []problem.Problem) {
	self, _ := e.view()
	speakers := e.adverts.Speakers()
	var found []problem.Problem
	for _, p := range e.mesh.Peers() {
		peer := planPeer(p)
		if !p.Heard && p.Fault == nil && slices.ContainsFunc(speakers, func(s lan.Speaker) bool {
			return peer.Has(s.Source) && slices.ContainsFunc(e.last.Instances, func(in keepalived.Instance) bool { return speaksIn(s, in) })
		}) {
			found = append(found, problem.New(problem.HeartbeatsMissing, p.Name, "its adverts arrive and its heartbeats do not, so drains cannot work; let UDP port %d through", e.HeartbeatPort))
		}
		for _, instance := range e.last.Instances {
			id := instance.ID
			holds := p.Heard && p.Last.Settings == self.Settings && p.Last.StateOf(self.LinkLike(model.LinkReport{Name: id.Interface}), id.VRID) == model.Master
			if holds && (self.StateOf(model.LinkReport{Name: id.Interface}, id.VRID) == model.Master ||
				!advertised(speakers, instance)) {
				found = append(found, problem.New(problem.AdvertsMissing, p.Name,
					"it holds VIPs on %s, but VRRP does not pass between it and this node; let IP protocol 112 through, or use --unicast", id.Interface))
			}
		}
	}
	e.eachSeat(func(seat Seat, vips []netip.Addr) {
		// A backup, or adverts, mean that there is a holder whose heartbeats we miss.
		aside := self.StateOf(model.LinkReport{Name: seat.ID.Interface}, seat.ID.VRID) == model.Fault
		if len(seat.Holders) > 1 || aside && len(seat.Holders) == 0 && !seat.Advertised {
			for _, addr := range vips {
				found = append(found, status.HolderProblems(addr, seat.Holders)...)
			}
		}
	})
	next := suspicions{}
	for _, p := range found {
		if _, twice := next[p]; twice {
			continue
		}
		if next[p] = e.suspicions[p]; next[p].IsZero() {
			next[p] = time.Now()
		}
		if time.Since(next[p]) >= suspicionAfter {
			problems = append(problems, p)
		}
	}
	e.suspicions = next
	return problems
}
