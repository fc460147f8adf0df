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
		found  []netip.Addr
		missed fault
	)
	for _, family := range a.Families {
		ipv4 := family == "IPv4"
		old, has := a.held(ipv4)
		if has && s.suits(a, old) {
			continue
		}
		addr, f := s.choose(a, ipv4)
		if f == (fault{}) && len(s.users[addr]) == 0 && s.unconfirmed != nil && s.unconfirmed(addr) {
			f = faultf(poolExhausted, "other machines answer for many of the pool's addresses; still looking for a free one")
		}
		if _, explicit := a.asksFor(ipv4); f == (fault{}) {
			found = append(found, addr)
		} else if a.AllFamilies || explicit || has {
			a.fault = f
			return
		} else if missed == (fault{}) {
			missed = f
		}
	}
	if len(found)+len(a.grant.Held) == 0 {
		a.fault = missed
	}
	for _, addr := range found {
		unused := len(s.users[addr]) == 0
		if s.give(a, Held{Address: addr}); unused {
			s.fresh = append(s.fresh, a.grant.Held[len(a.grant.Held)-1])
		}
	}
}

// choose finds an address of one family.
func (s *assignment) choose(a *applicant, ipv4 bool) (netip.Addr, fault) {
	asked, explicit := a.asksFor(ipv4)
	family := map[bool]string{true: "IPv4", false: "IPv6"}[ipv4]
	home, _ := model.PoolOf(asked, s.Pools)
	pools := slices.DeleteFunc(slices.Clone(s.Pools), func(p model.Pool) bool {
		return !s.serves(p, a) || a.Pool != "" && a.Pool != p.Name || explicit && p.Name != home.Name ||
			p.OnRequest && a.Pool == "" && !explicit || !slices.ContainsFunc(p.Ranges, func(r model.Range) bool { return r.First.Is4() == ipv4 })
	})
	switch which := strings.TrimSpace("pool " + a.Pool); {
	case s.granted >= maxServices && len(a.grant.Held) == 0:
		return netip.Addr{}, faultf(poolExhausted, "lbctl gives addresses to at most %d Services; put several behind one", maxServices)
	case len(pools) == 0 && explicit:
		return netip.Addr{}, faultf(noPool, "no %s for this Service has %s; ask for an address of a pool that selects it, or add the address to one", which, asked)
	case len(pools) == 0:
		return netip.Addr{}, faultf(noPool, "no %s hands out %s addresses to this Service; add one to lbctl's config, or name one in the annotation %spool",
			which, family, informers.Prefix)
	case explicit:
		if err := s.obstacle(a, asked, pools[0]); err != nil {
			return netip.Addr{}, faultf(addressUnavailable, "%s is not available: %v", asked, err)
		}
		return asked, fault{}
	}

	for _, addr := range s.byShare[a.Share] {
		i := slices.IndexFunc(pools, func(p model.Pool) bool { return p.Contains(addr) })
		if a.Share != config.ShareByAddress && addr.Is4() == ipv4 && i >= 0 && len(s.users[addr]) > 0 && s.obstacle(a, addr, pools[i]) == nil {
			return addr, fault{}
		}
	}
	var names []string
	for _, pool := range pools {
		if addr, found := s.firstFree(pool, ipv4); found {
			return addr, fault{}
		}
		names = append(names, pool.Name)
	}
	return netip.Addr{}, faultf(poolExhausted, "no %s address is free in pool %s; add addresses, or share one", family, strings.Join(names, " or "))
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

// firstFree passes each taken address once in a run, so its cost does not
// depend on the size of the pool.
func (s *assignment) firstFree(pool model.Pool, ipv4 bool) (netip.Addr, bool) {
	for _, r := range pool.Ranges {
		addr, started := s.cursors[r]
		if !started {
			addr = r.First
		}
		for ; r.First.Is4() == ipv4 && addr.Compare(r.Last) <= 0; addr = addr.Next() {
			if s.cursors[r] = addr; len(s.users[addr]) == 0 && !pool.Avoids(addr) && s.Reserved(addr) == nil {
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
		case a.Local != other.Local:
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
