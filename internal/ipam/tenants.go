package ipam

import (
	"net/netip"
	"slices"

	"github.com/lbctl/lbctl/internal/model"
)

// tenancy is one namespace's use of one family of a pool.
type tenancy struct {
	pool, namespace string
	ipv4            bool
}

// count keeps track of how many Services of a namespace have each address.
func (s *assignment) count(a *applicant, h Held, change int) {
	pool, _ := s.poolOf(h)
	t := tenancy{pool.Name, a.Name.Namespace, h.Address.Is4()}
	if s.tenancies[t] == nil {
		s.tenancies[t] = map[netip.Addr]int{}
	}
	if s.tenancies[t][h.Address] += change; s.tenancies[t][h.Address] == 0 {
		delete(s.tenancies[t], h.Address)
	}
}

// overQuota says why a Service cannot have an address of a pool, or with a zero one a further address.
func (s *assignment) overQuota(a *applicant, pool model.Pool, addr netip.Addr, ipv4 bool) fault {
	used := s.tenancies[tenancy{pool.Name, a.Name.Namespace, ipv4}]
	count := len(used)
	if old, has := a.held(ipv4); has && used[old.Address] == 1 { // It would give that one up.
		count--
	}
	if pool.MaxPerNamespace == 0 || used[addr] > 0 || count < pool.MaxPerNamespace {
		return fault{}
	}
	return faultf(quotaExceeded, "its namespace has the %d addresses that pool %s allows it; share one, or delete a Service", pool.MaxPerNamespace, pool.Name)
}

// allowing leaves out the pools that do not allow what a Service asks for. If that is all of them, it says why.
func (a *applicant) allowing(pools []model.Pool) (_ []model.Pool, refusal fault) {
	pools = slices.DeleteFunc(pools, func(p model.Pool) bool {
		_, err := p.Narrow(a.Request, len(a.Service.Ports))
		if err != nil && refusal == (fault{}) {
			refusal = faultf(notAllowed, "%v", err)
		}
		return err != nil
	})
	return pools, map[bool]fault{true: refusal}[len(pools) == 0]
}

// narrow takes back what the pools of a Service's addresses do not allow. It keeps the addresses.
func (s *assignment) narrow(a *applicant) {
	for _, h := range a.grant.Held {
		pool, _ := s.poolOf(h)
		var err error
		if a.Request, err = pool.Narrow(a.Request, len(a.Service.Ports)); err != nil {
			a.fault = faultf(notAllowed, "%v", err)
		}
	}
}
