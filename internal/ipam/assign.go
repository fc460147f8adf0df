package ipam

import (
	"cmp"
	"fmt"
	"math"
	"net/netip"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/labels"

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
	// Identity tells this installation from others on the LAN.
	Identity string
	// answers has what DHCP servers have said to the requests for leases.
	answers map[leaseRequest]answer
	now     time.Time
	// namespaces has the labels of each, if a pool selects by them.
	namespaces map[string]labels.Set
	// OwnClassOnly leaves Services with no class to another load balancer.
	OwnClassOnly bool
	// Classes are served beside lbctl's own.
	Classes []string
	// FirstVRID and LastVRID bound the elections of pools, and of Services with a local policy.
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
	notDelegated       = "NotDelegated"
	leaseFailed        = "LeaseFailed"
	quotaExceeded      = "QuotaExceeded"
	notAllowed         = "NotAllowed"
)

// fault is why a Service is not served as it asks. The zero value is none.
type fault struct{ reason, message string }

func faultf(reason, format string, args ...any) fault {
	return fault{reason, fmt.Sprintf(format, args...)}
}

// assignment is one run of assign.
type assignment struct {
	Policy
	applicants []*applicant // oldest first
	users      map[netip.Addr][]*applicant
	byShare    map[string][]netip.Addr
	shown      map[netip.Addr]int         // how many statuses have each address
	granted    int                        // how many Services have an address
	cursors    map[model.Range]netip.Addr // all before it is taken
	selectors  map[string]labels.Selector // by their text
	// fresh are the addresses that no one had before.
	fresh []Held
	// clients has a Service that uses each MAC address for a lease, and requests are for the leases that Services wait for.
	clients  map[string]*applicant
	requests []leaseRequest

	tenancies map[tenancy]map[netip.Addr]int
	// formers are oldest first. hadBy and resting are indexes of them.
	formers []former
	hadBy   map[model.Name][]netip.Addr
	resting map[netip.Addr]former
}

// assign computes the next ledger. A Service loses an address only through a
// change to that Service itself. The function is pure, and a repeat on its own
// result changes nothing.
func assign(last Ledger, records []informers.Record, policy Policy) *assignment {
	s := &assignment{
		Policy: policy, users: map[netip.Addr][]*applicant{}, byShare: map[string][]netip.Addr{}, shown: map[netip.Addr]int{},
		cursors: map[model.Range]netip.Addr{}, selectors: map[string]labels.Selector{}, clients: map[string]*applicant{},
		tenancies: map[tenancy]map[netip.Addr]int{}, hadBy: map[model.Name][]netip.Addr{}, resting: map[netip.Addr]former{},
	}
	s.recall(last)
	s.Pools = slices.SortedStableFunc(slices.Values(s.Pools), func(p, q model.Pool) int {
		return cmp.Compare(cmp.Or(p.Priority, math.MaxInt), cmp.Or(q.Priority, math.MaxInt))
	})
	for _, r := range records {
		for _, addr := range r.Ingress {
			s.shown[addr]++
		}
	}
	for _, r := range records {
		if a, ours := s.newApplicant(r, last); ours {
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
	for turn := range 3 {
		for _, a := range s.applicants {
			if s.turnOf(a) == turn && !s.exchange(a) {
				s.complete(a)
			}
		}
	}
	for _, a := range s.applicants {
		s.narrow(a)
	}
	s.elect(last)
	s.delegate()
	for _, a := range s.applicants {
		slices.SortFunc(a.grant.Held, func(x, y Held) int {
			return slices.Index(a.Families, familyOf(x.Address)) - slices.Index(a.Families, familyOf(y.Address))
		})
		s.checkPorts(a)
		s.checkAdvertisements(a)
		for _, h := range a.grant.Held {
			if _, found := s.poolOf(h); !found {
				a.strays = append(a.strays, h.Address)
			}
		}
	}
	return s
}

// turnOf puts first the Services that name an address, and then those that have had one.
func (s *assignment) turnOf(a *applicant) int {
	switch {
	case len(a.Addresses) > 0:
		return 0
	case len(s.hadBy[a.Name]) > 0:
		return 1
	}
	return 2
}

func (s *assignment) ledger() Ledger {
	ledger := Ledger{}
	for _, a := range s.applicants {
		if len(a.grant.Held) > 0 {
			ledger[a.Name] = a.grant
		}
	}
	s.remember(ledger)
	return ledger
}

// poolOf takes a lease whose pool has been renamed for one of the first pool with DHCP on its link.
func (s *assignment) poolOf(h Held) (model.Pool, bool) {
	pool, found := model.PoolOf(h.Address, h.Lease, s.Pools)
	if found || !h.leased() {
		return pool, found
	}
	if i := slices.IndexFunc(s.Pools, func(p model.Pool) bool { return p.DHCP && cmp.Or(p.Interface, h.Interface) == h.Interface }); i >= 0 {
		return s.Pools[i], true
	}
	return pool, false
}

// give adds an address to a grant, in place of any other of its family.
func (s *assignment) give(a *applicant, h Held) {
	if pool, found := s.poolOf(h); found {
		// An address stays "from the pool that was asked for", however pools are edited.
		if h.Interface, h.Method = cmp.Or(pool.Interface, a.foreign.Interface), pool.Method; h.Pool == "" || h.Pool != a.Pool {
			h.Pool = pool.Name
		}
		if h.leased() {
			h.Lease.Pool = pool.Name
		}
		h.Announce, h.Advertisements = pool.Announce, a.advertisements(pool, h.Advertisements)
	}
	if old, has := a.held(h.Address.Is4()); has {
		s.release(a, old)
	}
	if len(a.grant.Held) == 0 {
		s.granted++
	}
	if h.leased() {
		s.clients[h.Lease.MAC] = a
	}
	s.count(a, h, 1)
	a.grant.Held, a.grant.Share = append(a.grant.Held, h), a.Share
	if s.users[h.Address] = append(s.users[h.Address], a); a.Share != "" {
		s.byShare[a.Share] = append(s.byShare[a.Share], h.Address)
	}
}

func (s *assignment) release(a *applicant, h Held) {
	if a.grant.Held = slices.DeleteFunc(a.grant.Held, func(x Held) bool { return x == h }); len(a.grant.Held) == 0 {
		s.granted--
	}
	s.count(a, h, -1)
	s.users[h.Address] = slices.DeleteFunc(s.users[h.Address], func(x *applicant) bool { return x == a })
}

// suits reports whether an address is what its Service asks for. One that is not
// stays until another has been found.
func (s *assignment) suits(a *applicant, h Held) bool {
	if asked, explicit := a.asksFor(h.Address.Is4()); explicit && a.invalid == nil {
		return h.is(asked)
	}
	// Naming a pool that does not exist, or has been renamed, moves nothing.
	if a.invalid != nil || a.Pool == h.Pool || !slices.ContainsFunc(s.Pools, func(p model.Pool) bool { return p.Name == a.Pool }) {
		return true
	}
	pool, _ := s.poolOf(h)
	return pool.Name == a.Pool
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
		pool, pooled := s.poolOf(Held{Address: addr})
		others := s.users[addr]
		switch {
		case !addr.IsGlobalUnicast() || !a.canTake(addr):
		case wasOurs && (len(others) == 0 || a.Share != "" && others[0].Share == a.Share):
			s.give(a, Held{Address: addr, Pool: a.Pool, Delegated: slices.Contains(a.Captured, addr), Lease: leaseOf(a.Record, addr)})
		case addr.Is4() && slices.Contains(a.Addresses, netip.IPv4Unspecified()):
			s.adoptLease(a, addr)
		case pooled && s.serves(pool, a) && s.suits(a, Held{Address: addr}) && s.obstacle(a, addr, pool) == nil:
			s.give(a, Held{Address: addr})
		}
	}
}

// delegate leaves an address to kube-proxy or the CNI if all of its Services ask for that.
// With a local policy that takes an election, since they drop the packets on a node with no pod.
func (s *assignment) delegate() {
	kept := map[netip.Addr]fault{}
	for _, a := range s.applicants {
		for _, h := range a.grant.Held {
			if !a.delegates(h) {
				kept[h.Address] = fault{notDelegated, "lbctl forwards it, since it shares its address with a Service of another method; give all the method Delegate"}
			} else if a.overflows() {
				kept[h.Address] = fault{noElection, "lbctl forwards it, since Delegate with a local policy needs an election of its own; " +
					"widen --local-vrids, and give all Services of the address one policy"}
			}
		}
	}
	for _, a := range s.applicants {
		for i, h := range a.grant.Held {
			why, isKept := kept[h.Address]
			if a.grant.Held[i].Delegated = !isKept; isKept && a.delegates(h) {
				a.fault = why
			}
		}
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
