package ipam

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"

	"github.com/lbctl/lbctl/internal/config"
	"github.com/lbctl/lbctl/internal/model"
	"github.com/lbctl/lbctl/pkg/informers"
)

// applicant is a Service of ours.
type applicant struct {
	informers.Record
	*model.LoadBalancer
	model.Request
	foreign config.Foreign
	invalid error
	grant   Grant
	fault   fault
	// strays are its addresses that no pool has any more.
	strays []netip.Addr
}

// held returns its address of a family, if it has one.
func (a *applicant) held(ipv4 bool) (Held, bool) {
	if i := slices.IndexFunc(a.grant.Held, func(h Held) bool { return h.Address.Is4() == ipv4 }); i >= 0 {
		return a.grant.Held[i], true
	}
	return Held{}, false
}

// overflows reports whether it has a local policy, and yet may be served by a node with none of its pods.
func (a *applicant) overflows() bool { return a.Local && a.grant.VRID == 0 && !a.grant.Local }

// canTake reports whether it has a use for an address of that family.
func (a *applicant) canTake(addr netip.Addr) bool {
	_, has := a.held(addr.Is4())
	return !has && slices.Contains(a.Families, familyOf(addr))
}

// asksFor returns the address that it names in a family, if any.
func (a *applicant) asksFor(ipv4 bool) (netip.Addr, bool) {
	if i := slices.IndexFunc(a.Addresses, func(addr netip.Addr) bool { return addr.Is4() == ipv4 }); i >= 0 {
		return a.Addresses[i], true
	}
	return netip.Addr{}, false
}

func familyOf(addr netip.Addr) string {
	if addr.Is4() {
		return "IPv4"
	}
	return "IPv6"
}

// delegates reports whether it asks for the method Delegate on an address. A bad annotation changes nothing.
func (a *applicant) delegates(h Held) bool {
	if a.BadMethod {
		return h.Delegated
	}
	return cmp.Or(a.Method, h.Method) == model.Delegate
}

// Serves reports whether a Service's class is one of lbctl's.
func (p Policy) Serves(lb *model.LoadBalancer) bool {
	return lb.Class == "" && !p.OwnClassOnly || lb.Class == config.Class || slices.Contains(p.Classes, lb.Class)
}

// newApplicant reads what a Service asks for, if it is ours.
func (s *assignment) newApplicant(r informers.Record, ledger Ledger) (_ *applicant, ours bool) {
	lb := r.Service.LoadBalancer
	if lb == nil || !s.Serves(lb) {
		return nil, false
	}
	own := &applicant{Record: r, LoadBalancer: lb, grant: Grant{Service: r.Name, UID: r.UID}}
	own.Request, own.invalid = config.ParseRequest(lb)
	var last Grant
	if ledger == nil {
		last = grantInStatus(r)
	} else if ledger[r.Name].UID == r.UID {
		last = ledger[r.Name]
	}
	a := s.withForeign(*own)
	if text := a.foreign.Text; text != "" && (last.blind || last.Ignores == text) && !s.satisfies(last, a) {
		own.Share, own.grant.Ignores = a.Share, text
		own.foreign.Notices = append(slices.Clone(a.foreign.Notices), fmt.Sprintf("it keeps %v, which it had before lbctl read other tools' annotations, though those say %s; to move it, change them, or set %saddresses",
			last.Addresses(), text, informers.Prefix))
		a = own
	}
	// kube-vip lets Services share an address just by naming it, also in spec.loadBalancerIP.
	if a.Share == "" && slices.ContainsFunc(a.Addresses, func(addr netip.Addr) bool {
		return last.Share == config.ShareByAddress && slices.Contains(last.Addresses(), addr) || last.UID == "" && s.shown[addr] > 1 && slices.Contains(r.Ingress, addr)
	}) {
		a.Share = config.ShareByAddress
	}
	if a.invalid != nil && last.UID == a.UID {
		a.Share = last.Share // the fault may be in that annotation
	}
	return a, !a.foreign.Ignore
}

// grantInStatus is what a Service's status tells of its grant, once the ledger is lost.
func grantInStatus(r informers.Record) (g Grant) {
	if _, wasOurs := conditionOf(r, allocatedCondition); wasOurs {
		for _, addr := range r.Ingress {
			g.Held, g.blind = append(g.Held, Held{Address: addr, Lease: leaseOf(r, addr)}), true
		}
	}
	return g
}

// withForeign adds what other tools' annotations ask for.
func (s *assignment) withForeign(a applicant) *applicant {
	f, err := config.ParseForeign(a.Foreign, a.LoadBalancer, a.Request)
	if len(f.Addresses) > len(a.Families) { // kube-vip does not look at those.
		f.Addresses = slices.DeleteFunc(f.Addresses, func(addr netip.Addr) bool { return !slices.Contains(a.Families, familyOf(addr)) })
		f.Notices = append(f.Notices, "one of the addresses that it asks for has no effect, since that family is not among its ipFamilies")
	}
	outside := func(addr netip.Addr) bool {
		return !slices.ContainsFunc(s.Pools, func(p model.Pool) bool { return p.Name == a.Pool && s.offers(p, addr) })
	}
	if a.Pool != "" && len(a.Addresses) == 0 && slices.ContainsFunc(f.Addresses, outside) {
		f.Notices = append(f.Notices, fmt.Sprintf("the request for %v has no effect, since %spool wins", f.Addresses, informers.Prefix))
	} else if len(f.Addresses) > 0 {
		a.Addresses = f.Addresses
	}
	a.Pool, a.Share, a.foreign, a.invalid = cmp.Or(a.Pool, f.Pool), cmp.Or(a.Share, f.Share), f, cmp.Or(a.invalid, err)
	return &a
}

// satisfies reports whether a grant is all that a Service asks for.
func (s *assignment) satisfies(g Grant, a *applicant) bool {
	return a.invalid == nil && !a.foreign.Ignore &&
		!slices.ContainsFunc(a.Addresses, func(addr netip.Addr) bool {
			return !slices.ContainsFunc(g.Held, func(h Held) bool { return h.is(addr) })
		}) &&
		!slices.ContainsFunc(g.Held, func(h Held) bool {
			pool, _ := s.poolOf(h) // One that is added later must not move it either.
			return !s.suits(a, h) || a.foreign.Pool != "" && a.foreign.Pool != pool.Name || a.foreign.Interface != "" && h.Pool != "" && h.Interface != a.foreign.Interface
		})
}

// notices says which of other tools' annotations have no effect.
func (a *applicant) notices() []string {
	notices, f := slices.Clone(a.foreign.Notices), a.foreign
	if f.Interface != "" && slices.ContainsFunc(a.grant.Held, func(h Held) bool { return h.Interface != f.Interface }) {
		notices = append(notices, "kube-vip.io/serviceInterface has no effect, since the pool's interface wins")
	}
	h, has := a.held(true)
	if has && f.HostName != "" && f.HostName != h.Lease.HostName {
		notices = append(notices, "kube-vip.io/loadbalancerHostname has no effect, since it counts only when a lease is first taken")
	}
	if h.leased() && f.MAC != "" && f.MAC != h.Lease.MAC {
		notices = append(notices, "kube-vip.io/hwaddr has no effect, since it counts only when a lease is first taken, and for one Service")
	}
	return notices
}
