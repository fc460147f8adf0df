package ipam

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"strings"
	"time"

	"github.com/lbctl/lbctl/internal/model"
)

// leasePending is a reason that appears nowhere: the status stays as it is until the server has had its time.
const leasePending = "pending"

type leaseRequest struct {
	model.Lease
	link string
	// borrowed means that the MAC address comes from an annotation, and so may be some machine's.
	borrowed bool
}

// answer is the outcome of a leaseRequest.
type answer struct {
	address netip.Addr
	err     error
	at      time.Time
}

// lease returns the address that a server has leased to a Service. Until then, it notes the request.
func (s *assignment) lease(a *applicant, pool model.Pool) (Held, fault) {
	lease := s.newLease(a, pool)
	request := leaseRequest{lease, cmp.Or(pool.Interface, a.foreign.Interface), lease.MAC == a.foreign.MAC}
	s.requests, s.clients[request.MAC] = append(s.requests, request), a
	answer, answered := s.answers[request]
	if !answered {
		return Held{}, faultf(leasePending, "waiting for a DHCP server")
	} else if answer.err != nil {
		return Held{}, faultf(leaseFailed, "no lease for %s: %v", request.MAC, answer.err)
	}
	if err := s.leasable(answer.address); err != nil {
		return Held{}, faultf(leaseFailed, "the DHCP server has leased it %s, which is not free (%v); take that out of the server's range", answer.address, err)
	}
	return Held{Address: answer.address, Lease: request.Lease}, fault{}
}

// adoptLease keeps the address that kube-vip has leased. The holder then asks the server for it.
func (s *assignment) adoptLease(a *applicant, addr netip.Addr) {
	if pools := s.poolsFor(a, true); len(pools) > 0 && s.leasable(addr) == nil {
		s.give(a, Held{Address: addr, Lease: s.newLease(a, pools[0])})
	}
}

func (s *assignment) leasable(addr netip.Addr) error {
	if len(s.users[addr]) > 0 {
		return errors.New("another Service has it")
	}
	return s.Reserved(addr)
}

// newLease makes up a client. A Service that is created anew gets the same one, and so most often the same address.
func (s *assignment) newLease(a *applicant, pool model.Pool) model.Lease {
	const maxLabel = 63
	name := strings.TrimRight(fmt.Sprintf("%.*s", maxLabel, a.Name.Name+"-"+a.Name.Namespace), "-")
	lease := model.Lease{Pool: pool.Name, MAC: a.foreign.MAC, HostName: cmp.Or(a.foreign.HostName, name)}
	old, _ := a.held(true)
	taken := func(mac string) bool { // by a Service that it has left its lease to, or by the lease that it is leaving
		return s.clients[mac] != nil && (s.clients[mac] != a || mac == old.Lease.MAC)
	}
	for n := 0; lease.MAC == "" || taken(lease.MAC); n++ {
		sum := sha256.Sum256(fmt.Appendf(nil, "lbctl/lease/%s/%s/%d", s.Identity, a.Name, n))
		sum[0] = sum[0]&^1 | 2 // unicast, and locally administered
		lease.MAC = net.HardwareAddr(sum[:6]).String()
	}
	if lease.MAC == a.foreign.MAC {
		lease.ClientID = a.foreign.HostName
	}
	return lease
}
