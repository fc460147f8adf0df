package ipam

import (
	"cmp"
	"slices"
	"strings"

	"github.com/lbctl/lbctl/internal/model"
	"github.com/lbctl/lbctl/pkg/informers"
)

// advertisements returns those for an address of a pool, as the ledger has them. A bad annotation leaves the last in place.
func (a *applicant) advertisements(pool model.Pool, last string) string {
	usual := strings.Join(pool.Advertisements, " ")
	if a.invalid != nil || !a.mayChoose(pool) {
		return cmp.Or(last, usual)
	}
	return cmp.Or(strings.Join(a.Advertisements, " "), usual)
}

func (a *applicant) mayChoose(pool model.Pool) bool {
	return !slices.ContainsFunc(a.Advertisements, func(name string) bool { return !slices.Contains(pool.Offered(), name) })
}

func (s *assignment) checkAdvertisements(a *applicant) {
	for _, h := range a.grant.Held {
		if len(a.Advertisements) == 0 || a.fault != (fault{}) {
			return
		}
		if pool, found := s.poolOf(h); found && !a.mayChoose(pool) {
			a.fault = faultf(invalidRequest, "annotation %sadvertisements: pool %s offers only %v; name some of those, or add others to its serviceAdvertisements",
				informers.Prefix, pool.Name, pool.Offered())
		}
	}
}
