package ipam

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/lbctl/lbctl/internal/model"
	"github.com/lbctl/lbctl/internal/model/problem"
)

const (
	// After the second time that a status is undone, each write waits twice as long as the last.
	firstBackOff, longestBackOff = 10 * time.Second, 10 * time.Minute
	// A status that has stayed for this long is no longer contested.
	uncontestedAfter = time.Minute
)

// contests holds back the writes to Services whose ingress another controller keeps replacing.
type contests map[string]contest // by UID

type contest struct {
	service model.Name
	// wrote is the ingress of the last write, over the version that it replaced, and at its time.
	wrote ingress
	over  string
	at    time.Time
	// undone counts the earlier writes of that ingress that rival has replaced. waits means that it has replaced the last one too.
	undone int
	rival  string
	waits  bool
}

// due returns the updates that may be written now.
func (cs contests) due(updates []update, now time.Time) []update {
	pending := map[string]bool{}
	updates = slices.DeleteFunc(updates, func(u update) bool {
		c, written := cs[u.UID]
		if !written || len(u.addresses) == 0 || !u.equal(c.wrote) || u.equal(ingressOf(u.Record)) {
			return false
		}
		// The cache may not have our write yet. A write from it would fail, and so count for nothing.
		if pending[u.UID] = true; u.ResourceVersion != c.over {
			c.waits, c.rival = true, cmp.Or(u.IngressWriter, c.rival)
			cs[u.UID] = c
		}
		return c.waits && c.undone > 0 && now.Sub(c.at) < min(firstBackOff<<min(c.undone-1, 8), longestBackOff)
	})
	maps.DeleteFunc(cs, func(uid string, c contest) bool { return !pending[uid] && now.Sub(c.at) > uncontestedAfter })
	return updates
}

// written notes a write that has succeeded.
func (cs contests) written(u update, now time.Time) {
	c := cs[u.UID]
	if !u.equal(c.wrote) {
		c = contest{}
	} else if c.waits {
		c.undone++
	}
	c.service, c.wrote, c.over, c.at, c.waits = u.Name, u.ingress, u.ResourceVersion, now, false
	cs[u.UID] = c
}

// problems has one for each rival. A single write of another's is none: an operator may have made it.
func (cs contests) problems() (problems []problem.Problem) {
	services := map[string][]string{}
	for _, c := range cs {
		if c.undone > 1 || c.undone == 1 && c.waits {
			rival := cmp.Or(c.rival, "another controller")
			services[rival] = append(services[rival], c.service.String())
		}
	}
	for _, rival := range slices.Sorted(maps.Keys(services)) {
		names := slices.Sorted(slices.Values(services[rival]))
		if len(names) > 3 {
			names = append(names[:3], "others")
		}
		problems = append(problems, problem.New(problem.StatusContested, rival, "it keeps replacing the status of %s, so lbctl writes that ever less often; "+
			"turn it off (k3s: --disable=servicelb), or give the Services lbctl's loadBalancerClass and pass --own-class-only", strings.Join(names, ", ")))
	}
	return problems
}
