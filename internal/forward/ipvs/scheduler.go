package ipvs

import (
	"cmp"
	"errors"
	"slices"

	"github.com/lbctl/lbctl/internal/model/problem"
	"github.com/lbctl/lbctl/pkg/ipvs"
)

// nearest has the scheduler that stands in for one that the kernel lacks. For all others that is rr.
var nearest = map[string]string{"mh": "sh", "wlc": "lc", "sed": "lc", "nq": "lc"}

// sync is write, with the nearest scheduler that the kernel has. Each try of a missing one
// has the kernel run modprobe, so there is only one until the next start.
func (a application) sync(service ipvs.Service) error {
	for wanted := service.Scheduler; ; service.Scheduler = cmp.Or(nearest[service.Scheduler], "rr") {
		if a.noScheduler[service.Scheduler] {
			continue
		}
		err := a.write(service)
		if errors.Is(err, ipvs.ErrNoScheduler) && service.Scheduler != "rr" {
			a.noScheduler[service.Scheduler] = true
			continue
		}
		p := problem.New(problem.ModuleMissing, "ip_vs_"+wanted, "the kernel lacks this scheduler, so %s stands in for it; install the module and restart lbctl", service.Scheduler)
		if service.Scheduler != wanted && !slices.Contains(a.outcome.Problems, p) {
			a.outcome.Problems = append(a.outcome.Problems, p)
		}
		return err
	}
}
