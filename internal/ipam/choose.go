package ipam

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/labels"

	"github.com/lbctl/lbctl/internal/config"
	"github.com/lbctl/lbctl/internal/model"
	"github.com/lbctl/lbctl/pkg/informers"
)

// complete finds the addresses that a Service lacks: all that it needs, or none.
func (s *assignment) complete(a *applicant) {
	if a.invalid != nil {
		a.fault = faultf(invalidRequest, "%v", a.invalid)
		return
	}
	for _, addr := range a.Addresses {
		if !slices.Contains(a.Families, familyOf(addr)) {
			a.fault = faultf(invalidRequest, "it asks for %s, but %s is not among its ipFamilies", addr, familyOf(addr))
			return
		}
	}
	var (
		found  []Held
		missed fault
	)
	for _, family := range a.Families {
		ipv4 := family == "IPv4"
		old, has := a.held(ipv4)
		if has && s.suits(a, old) {
			continue
		}
		h, f := s.choose(a, ipv4)
		if f == (fault{}) && len(s.users[h.Address]) == 0 && s.unconfirmed != nil && s.unconfirmed(h.Address) {
			f = faultf(poolExhausted, "other machines answer for many of the pool's addresses; still looking for a free one")
		}
		if _, explicit := a.asksFor(ipv4); f == (fault{}) {
			found = append(found, h)
		} else if a.AllFamilies || explicit || has || f.reason == leasePending {
			a.fault = f
			return
		} else if missed == (fault{}) || f.reason == leaseFailed {
			missed = f
		}
	}
	if len(found)+len(a.grant.Held) == 0 || missed.reason == leaseFailed {
		a.fault = missed
	}
	for _, h := range found {
		unused := len(s.users[h.Address]) == 0
		if s.give(a, h); unused {
			s.fresh = append(s.fresh, a.grant.Held[len(a.grant.Held)-1])
		}
	}
}

// choose finds an address of one family.
func (s *assignment) choose(a *applicant, ipv4 bool) (Held, fault) {
	asked, explicit := a.asksFor(ipv4)
	family := map[bool]string{true: "IPv4", false: "IPv6"}[ipv4]
	pools, refusal := a.allowing(s.poolsFor(a, ipv4))
	switch which := strings.TrimSpace("pool " + a.Pool); {
	case refusal != (fault{}):
		return Held{}, refusal
	case s.granted >= maxServices && len(a.grant.Held) == 0:
		return Held{}, faultf(poolExhausted, "lbctl gives addresses to at most %d Services; put several behind one", maxServices)
	case len(pools) == 0 && asked.IsUnspecified():
		return Held{}, faultf(noPool, "0.0.0.0 asks for a lease, but no %s for this Service has dhcp: true; add one to lbctl's config", which)
	case len(pools) == 0 && explicit:
		return Held{}, faultf(noPool, "no %s for this Service has %s; ask for an address of a pool that selects it, or add the address to one", which, asked)
	case len(pools) == 0:
		return Held{}, faultf(noPool, "no %s hands out %s addresses to this Service; add one to lbctl's config, or name one in the annotation %spool",
			which, family, informers.Prefix)
	case explicit && !asked.IsUnspecified():
		err := s.obstacle(a, asked, pools[0])
		if err == nil && len(s.users[asked]) == 0 {
			err = s.rests(a, asked, pools[0])
		}
		if err != nil {
			return Held{}, faultf(addressUnavailable, "%s is not available: %v", asked, err)
		}
		return Held{Address: asked}, s.overQuota(a, pools[0], asked, ipv4)
	}

	for _, addr := range s.byShare[a.Share] {
		if a.Share == config.ShareByAddress || addr.Is4() != ipv4 || len(s.users[addr]) == 0 {
			continue
		}
		theirs, _ := s.users[addr][0].held(ipv4)
		if pool, found := model.PoolOf(addr, theirs.Lease, pools); found && (pool.DHCP || pool.Contains(addr)) && s.obstacle(a, addr, pool) == nil && s.overQuota(a, pool, addr, ipv4) == (fault{}) {
			return Held{Address: addr, Lease: theirs.Lease}, fault{}
		}
	}
	for _, addr := range slices.Backward(s.hadBy[a.Name]) {
		pool, found := model.PoolOf(addr, model.Lease{}, pools)
		if found && addr.Is4() == ipv4 && pool.Contains(addr) && s.obstacle(a, addr, pool) == nil && s.overQuota(a, pool, addr, ipv4) == (fault{}) {
			return Held{Address: addr}, fault{}
		}
	}
	var names []string
	for _, pool := range pools {
		if f := s.overQuota(a, pool, netip.Addr{}, ipv4); f != (fault{}) {
			refusal = f
			continue
		}
		if pool.DHCP { // A server's bad moment must not send the Service to the next pool for good.
			return s.lease(a, pool)
		}
		if addr, found := s.firstFree(pool, ipv4); found {
			return Held{Address: addr}, fault{}
		}
		if addr, found := s.longestFree(pool, ipv4); found {
			return Held{Address: addr}, fault{}
		}
		names = append(names, pool.Name)
	}
	if names == nil {
		return Held{}, refusal
	}
	return Held{}, faultf(poolExhausted, "no %s address is free in pool %s; add addresses, or share one", family, strings.Join(names, " or "))
}

// poolsFor returns those that a Service may get its address of one family from, in order.
func (s *assignment) poolsFor(a *applicant, ipv4 bool) []model.Pool {
	asked, explicit := a.asksFor(ipv4)
	return slices.DeleteFunc(slices.Clone(s.Pools), func(p model.Pool) bool {
		hasFamily := p.DHCP && ipv4 || slices.ContainsFunc(p.Ranges, func(r model.Range) bool { return r.First.Is4() == ipv4 })
		return !hasFamily || !s.serves(p, a) || a.Pool != "" && a.Pool != p.Name || explicit && !s.offers(p, asked) || p.OnRequest && a.Pool == "" && !explicit
	})
}

// offers reports whether a pool is the place to get an address that a Service names.
func (s *assignment) offers(p model.Pool, asked netip.Addr) bool {
	if asked.IsUnspecified() {
		return p.DHCP
	}
	if !p.Contains(asked) && !slices.Contains(p.Edges, asked) {
		return false
	}
	home, _ := s.poolOf(Held{Address: asked})
	return home.Name == p.Name
}

// serves reports whether a pool is open to a Service.
func (s *assignment) serves(p model.Pool, a *applicant) bool {
	namespace := a.Name.Namespace
	return (len(p.Namespaces)+len(p.NamespaceSelectors) == 0 || slices.Contains(p.Namespaces, namespace) || s.selects(p.NamespaceSelectors, s.namespaces[namespace])) &&
		(len(p.ServiceSelectors) == 0 || s.selects(p.ServiceSelectors, a.Labels))
}

func (s *assignment) selects(selectors []string, set labels.Set) bool {
	return slices.ContainsFunc(selectors, func(text string) bool {
		if s.selectors[text] == nil {
			s.selectors[text], _ = labels.Parse(text) // The config has checked it.
		}
		return s.selectors[text] != nil && s.selectors[text].Matches(set)
	})
}

// firstFree returns an address that no Service is known to have had. It passes each taken address once in a run, so its cost does not
// depend on the size of the pool.
func (s *assignment) firstFree(pool model.Pool, ipv4 bool) (netip.Addr, bool) {
	for _, r := range pool.Ranges {
		addr, started := s.cursors[r]
		if !started {
			addr = r.First
		}
		for ; r.First.Is4() == ipv4 && addr.Compare(r.Last) <= 0; addr = addr.Next() {
			if s.cursors[r] = addr; len(s.users[addr]) == 0 && !s.resting[addr].Address.IsValid() && !pool.Avoids(addr) && s.Reserved(addr) == nil {
				return addr, true
			}
		}
	}
	return netip.Addr{}, false
}

// obstacle says why a Service cannot have an address of the pool, or returns nil.
func (s *assignment) obstacle(a *applicant, addr netip.Addr, pool model.Pool) error {
	if len(s.users[addr]) == 0 {
		return s.Reserved(addr)
	}
	for _, other := range s.users[addr] {
		switch held, _ := other.held(addr.Is4()); {
		case a.Share == "" || a.Share != other.Share:
			return fmt.Errorf("another Service has it; to share it, give both the same annotation %sshare", informers.Prefix)
		case a.Name.Namespace != other.Name.Namespace && !pool.ShareAcrossNamespaces:
			return fmt.Errorf("a Service of another namespace has it, and pool %s does not have shareAcrossNamespaces", pool.Name)
		case a.Local != other.Local && !slices.Contains(a.Ingress, addr): // MetalLB may have allowed it.
			return errors.New("a Service with another externalTrafficPolicy has it; to share it, give both the same")
		case a.delegates(held) != other.delegates(held):
			return errors.New("only one of the two Services has the method Delegate; to share it, give that to both")
		}
		if err := clash(a, other); err != nil {
			return err
		}
	}
	return nil
}

func clash(a, other *applicant) error {
	for _, p := range a.Service.Ports {
		if slices.ContainsFunc(other.Service.Ports, func(q model.ServicePort) bool { return p.Number == q.Number && p.Protocol == q.Protocol }) {
			return fmt.Errorf("port %d/%s is claimed by %s too; change one of the two", p.Number, p.Protocol, other.Name)
		}
	}
	return nil
}
