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

// Policy is what assignment depends on, besides the Services.
type Policy struct {
	Pools []model.Pool
	// Reserved says why an address must not be handed out, or returns nil.
	Reserved func(netip.Addr) error
	// unconfirmed, if set, marks free addresses that are not to be taken yet.
	unconfirmed func(netip.Addr) bool
	// OwnClassOnly leaves Services with no class to another load balancer.
	OwnClassOnly bool
	// FirstVRID and LastVRID bound the elections of Services with a local policy.
	FirstVRID, LastVRID uint8
}

// The reasons that a Service is not served as it asks. They appear in its
// status condition and Events.
const (
	invalidRequest     = "InvalidRequest"
	noPool             = "NoPool"
	poolExhausted      = "PoolExhausted"
	addressUnavailable = "AddressUnavailable"
	portClash          = "PortClash"
	noElection         = "NoElection"
)

// fault is why a Service is not served as it asks. The zero value is none.
type fault struct{ reason, message string }

func faultf(reason, format string, args ...any) fault {
	return fault{reason, fmt.Sprintf(format, args...)}
}

// applicant is a Service of ours.
type applicant struct {
	informers.Record
	*model.LoadBalancer
	model.Request
	invalid error
	grant   Grant
	fault   fault
}

// held returns its address of a family, if it has one.
func (a *applicant) held(ipv4 bool) (Held, bool) {
	if i := slices.IndexFunc(a.grant.Held, func(h Held) bool { return h.Address.Is4() == ipv4 }); i >= 0 {
		return a.grant.Held[i], true
	}
	return Held{}, false
}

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

// assignment is one run of assign.
type assignment struct {
	Policy
	applicants []*applicant // oldest first
	users      map[netip.Addr][]*applicant
	byShare    map[string][]netip.Addr
	granted    int                        // how many Services have an address
	cursors    map[model.Range]netip.Addr // all before it is taken
	// fresh are the addresses that no one had before.
	fresh []Held
}

func (p Policy) owns(r informers.Record) bool {
	lb := r.Service.LoadBalancer
	return lb != nil && (lb.Class == config.Class || lb.Class == "" && !p.OwnClassOnly)
}

// assign computes the next ledger. A Service loses an address only through a
// change to that Service itself. The function is pure, and a repeat on its own
// result changes nothing.
func assign(last Ledger, records []informers.Record, policy Policy) *assignment {
	s := &assignment{Policy: policy, users: map[netip.Addr][]*applicant{}, byShare: map[string][]netip.Addr{}, cursors: map[model.Range]netip.Addr{}}
	for _, r := range records {
		if policy.owns(r) {
			a := &applicant{Record: r, LoadBalancer: r.Service.LoadBalancer, grant: Grant{Service: r.Name, UID: r.UID}}
			if a.Request, a.invalid = config.ParseRequest(a.LoadBalancer); a.invalid != nil && last[a.Name].UID == a.UID {
				a.Share = last[a.Name].Share // the fault may be in that annotation
			}
			s.applicants = append(s.applicants, a)
		}
	}
	slices.SortFunc(s.applicants, func(a, b *applicant) int { return cmp.Or(a.Created.Compare(b.Created), a.Name.Compare(b.Name)) })

	// Each step finishes for all Services before the next takes what is left.
	s.keep(last)
	for _, a := range s.applicants {
		if last[a.Name].UID != a.UID {
			s.adopt(a)
		}
	}
	for _, explicit := range []bool{true, false} {
		for _, a := range s.applicants {
			if (len(a.Addresses) > 0) == explicit {
				s.complete(a)
			}
		}
	}
	s.elect(last)
	for _, a := range s.applicants {
		slices.SortFunc(a.grant.Held, func(x, y Held) int {
			return slices.Index(a.Families, familyOf(x.Address)) - slices.Index(a.Families, familyOf(y.Address))
		})
		s.checkPorts(a)
	}
	return s
}

func (s *assignment) ledger() Ledger {
	ledger := Ledger{}
	for _, a := range s.applicants {
		if len(a.grant.Held) > 0 {
			ledger[a.Name] = a.grant
		}
	}
	return ledger
}

func (s *assignment) poolOf(addr netip.Addr) (model.Pool, bool) {
	if i := slices.IndexFunc(s.Pools, func(p model.Pool) bool { return p.Contains(addr) }); i >= 0 {
		return s.Pools[i], true
	}
	return model.Pool{}, false
}

// give adds an address to a grant, in place of any other of its family.
func (s *assignment) give(a *applicant, h Held) {
	if pool, found := s.poolOf(h.Address); found {
		// An address stays "from the pool that was asked for", however pools are edited.
		if h.Interface = pool.Interface; h.Pool == "" || h.Pool != a.Pool {
			h.Pool = pool.Name
		}
	}
	if len(a.grant.Held) == 0 {
		s.granted++
	}
	if old, has := a.held(h.Address.Is4()); has {
		a.grant.Held = slices.DeleteFunc(a.grant.Held, func(x Held) bool { return x == old })
		s.users[old.Address] = slices.DeleteFunc(s.users[old.Address], func(x *applicant) bool { return x == a })
	}
	a.grant.Held, a.grant.Share = append(a.grant.Held, h), a.Share
	if s.users[h.Address] = append(s.users[h.Address], a); a.Share != "" {
		s.byShare[a.Share] = append(s.byShare[a.Share], h.Address)
	}
}

// suits reports whether an address is what its Service asks for. One that is not
// stays until another has been found.
func (s *assignment) suits(a *applicant, h Held) bool {
	if asked, explicit := a.asksFor(h.Address.Is4()); explicit && a.invalid == nil {
		return asked == h.Address
	}
	// Naming a pool that does not exist, or has been renamed, moves nothing.
	named := slices.IndexFunc(s.Pools, func(p model.Pool) bool { return p.Name == a.Pool })
	return a.invalid != nil || named < 0 || a.Pool == h.Pool || s.Pools[named].Contains(h.Address)
}

// keep carries the last grants over. Of Services that shared an address, one
// that has changed its key leaves it to the others.
func (s *assignment) keep(last Ledger) {
	for _, sameKey := range []bool{true, false} {
		for _, a := range s.applicants {
			if old := last[a.Name]; old.UID == a.UID && (old.Share == a.Share) == sameKey {
				for _, h := range old.Held {
					if others := s.users[h.Address]; a.canTake(h.Address) && (len(others) == 0 || a.Share != "" && others[0].Share == a.Share) {
						s.give(a, h)
					}
				}
			}
		}
	}
}

// adopt gives a Service with no grant the addresses in its status. That rebuilds
// a lost ledger, and keeps the addresses that another load balancer gave it.
func (s *assignment) adopt(a *applicant) {
	_, wasOurs := conditionOf(a.Record, allocatedCondition)
	for _, addr := range a.Ingress {
		pool, pooled := s.poolOf(addr)
		others := s.users[addr]
		switch {
		case !addr.IsGlobalUnicast() || !a.canTake(addr):
		case wasOurs && (len(others) == 0 || a.Share != "" && others[0].Share == a.Share):
			s.give(a, Held{Address: addr, Pool: a.Pool})
		case pooled && pool.Serves(a.Name.Namespace) && s.suits(a, Held{Address: addr}) && s.obstacle(a, addr, pool) == nil:
			s.give(a, Held{Address: addr})
		}
	}
}

// elect gives each Service with a local policy an election of its own.
func (s *assignment) elect(last Ledger) {
	taken := map[uint8]bool{0: true}
	waiting := slices.DeleteFunc(slices.Clone(s.applicants), func(a *applicant) bool {
		shares := slices.ContainsFunc(a.grant.Held, func(h Held) bool { return len(s.users[h.Address]) > 1 })
		if a.Local && shares {
			a.fault = faultf(noElection, "served as with externalTrafficPolicy: Cluster, since it shares its address; remove its share annotation")
		}
		return !a.Local || shares || len(a.grant.Held) == 0
	})
	// The ledger's word comes before that of a status, which may be stale.
	for _, inLedger := range []bool{true, false} {
		waiting = slices.DeleteFunc(waiting, func(a *applicant) bool {
			vrid := vridOf(a.Record)
			if inLedger {
				vrid = last[a.Name].VRID
			}
			if (last[a.Name].UID == a.UID) == inLedger && !taken[vrid] {
				a.grant.VRID, taken[vrid] = vrid, true
			}
			return a.grant.VRID != 0
		})
	}
	next := int(s.FirstVRID)
	for _, a := range waiting {
		for next <= int(s.LastVRID) && taken[uint8(next)] {
			next++
		}
		if next > int(s.LastVRID) {
			a.fault = faultf(noElection, "served as with externalTrafficPolicy: Cluster, since VRIDs %d to %d are all taken; widen --local-vrids", s.FirstVRID, s.LastVRID)
			continue
		}
		a.grant.VRID, taken[uint8(next)] = uint8(next), true
	}
}

// checkPorts reports a clash that arose after the address was shared.
func (s *assignment) checkPorts(a *applicant) {
	for _, h := range a.grant.Held {
		for _, other := range s.users[h.Address] {
			if err := clash(a, other); err != nil && other != a {
				a.fault = faultf(portClash, "on %s, %v", h.Address, err)
			}
		}
	}
}
