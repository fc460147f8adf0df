package vrrp

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"github.com/lbctl/lbctl/internal/linux/lan"
	"github.com/lbctl/lbctl/internal/model/problem"
	"github.com/lbctl/lbctl/internal/plan"
	"github.com/lbctl/lbctl/pkg/keepalived"
)

// listen follows the adverts on the instances' links, and reports strangers
// who use our VRIDs.
func (e *Elector) listen(instances []keepalived.Instance, peers []plan.Peer, predecessor func(lan.Speaker) bool) (problems []problem.Problem) {
	var errs []error
	anchors := map[keepalived.ID]netip.Addr{}
	for i, in := range instances {
		anchors[in.ID] = in.Anchor
		if i == 0 || in.ID.Interface != instances[i-1].ID.Interface {
			errs = append(errs, e.adverts.Join(in.ID.Interface))
		}
	}
	if err := errors.Join(errs...); err != nil {
		e.Logger.Debug("a link vanished", "error", err) // the next poll reports it
	}
	for _, s := range e.adverts.Speakers() {
		anchor, ours := anchors[keepalived.ID{Interface: s.Link, VRID: s.VRID}]
		subject := fmt.Sprintf("VRID %d on %s", s.VRID, s.Link)
		switch {
		case !ours || anchor.Is4() != s.Source.Is4() || predecessor(s):
		case anchor != s.Advertises:
			problems = append(problems, problem.New(problem.VRIDClash, subject,
				"%s sends VRRP adverts for %s and is not of this installation; give one of the two another --vrid", s.Source, s.Advertises))
		case len(peers) > 0 && s.Source.IsGlobalUnicast() && !slices.ContainsFunc(peers, func(p plan.Peer) bool { return p.Has(s.Source) }):
			problems = append(problems, problem.New(problem.VRIDClash, subject,
				"%s elects with this node but is not its neighbour; make it one, or give its installation another --cluster-id", s.Source))
		}
	}
	return problems
}
