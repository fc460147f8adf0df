package ipam

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/lbctl/lbctl/internal/model"
	"github.com/lbctl/lbctl/internal/model/problem"
	"github.com/lbctl/lbctl/pkg/informers"
)

// The conditions on a Service. With its ingress addresses they are a stored
// format, from which a lost ledger is rebuilt.
const (
	allocatedCondition = informers.Prefix + "Allocated"
	// electionCondition has the Service's VRID as its reason.
	electionCondition = informers.Prefix + "OwnElection"
	vridFormat        = "VRID%d"
	// leaseCondition has the Lease of the Service's IPv4 address in its message.
	leaseCondition = informers.Prefix + "Leased"
	leaseFormat    = "pool %s leases it as %s with the host name %s"
	clientIDFormat = " and the client ID %s"
	// poolCondition is there while the Service has an address that no pool has.
	poolCondition = informers.Prefix + "InPool"
	// foreignCondition is there while an annotation of another tool has no effect.
	foreignCondition = informers.Prefix + "AnnotationsHonoured"
)

func conditionOf(r informers.Record, kind string) (metav1.Condition, bool) {
	if i := slices.IndexFunc(r.Conditions, func(c metav1.Condition) bool { return c.Type == kind }); i >= 0 {
		return r.Conditions[i], true
	}
	return metav1.Condition{}, false
}

// Refusal returns why a Service is not served as it asks, if that is so.
func Refusal(r informers.Record) (p problem.Problem, refused bool) {
	c, found := conditionOf(r, allocatedCondition)
	if stray, outside := conditionOf(r, poolCondition); outside && c.Status == metav1.ConditionTrue {
		c = stray
	}
	return problem.Problem{Code: problem.Code(c.Reason), Subject: r.Name.String(), Message: c.Message, Service: r.Name.String()}, found && c.Status != metav1.ConditionTrue
}

func vridOf(r informers.Record) (vrid uint8) {
	condition, _ := conditionOf(r, electionCondition)
	_, _ = fmt.Sscanf(condition.Reason, vridFormat, &vrid) // 0 if there is none
	return vrid
}

func leaseOf(r informers.Record, addr netip.Addr) (l model.Lease) {
	if condition, found := conditionOf(r, leaseCondition); found && addr.Is4() {
		if n, _ := fmt.Sscanf(condition.Message, leaseFormat+clientIDFormat, &l.Pool, &l.MAC, &l.HostName, &l.ClientID); n >= 3 {
			return l
		}
	}
	return model.Lease{}
}

// ingress is a Service's addresses, and those of them that are delegated.
type ingress struct{ addresses, delegated []netip.Addr }

func (i ingress) equal(other ingress) bool {
	return slices.Equal(i.addresses, other.addresses) && slices.Equal(i.delegated, other.delegated)
}

func ingressOf(r informers.Record) ingress { return ingress{r.Ingress, r.Captured} }

// status is lbctl's part of a Service's status.
type status struct {
	ingress
	conditions []metav1.Condition // allocatedCondition first, or none
}

func (a *applicant) status() status {
	s := status{ingress: ingress{addresses: a.grant.Addresses()}}
	for _, h := range a.grant.Held {
		if h.Delegated {
			s.delegated = append(s.delegated, h.Address)
		}
	}
	allocated := metav1.Condition{Type: allocatedCondition, Status: metav1.ConditionTrue, Reason: "Allocated", Message: fmt.Sprint("served on ", s.addresses)}
	if a.overflows() {
		allocated.Message += "; it has no election of its own, so any node may hold it, and DSR takes the place of NAT"
	}
	if a.fault != (fault{}) {
		allocated.Status, allocated.Reason, allocated.Message = metav1.ConditionFalse, a.fault.reason, a.fault.message
	}
	s.conditions = []metav1.Condition{allocated}
	if a.grant.VRID != 0 {
		s.conditions = append(s.conditions, metav1.Condition{
			Type: electionCondition, Status: metav1.ConditionTrue, Reason: fmt.Sprintf(vridFormat, a.grant.VRID), Message: "held by a node that has one of its pods",
		})
	}
	if h, _ := a.held(true); h.leased() {
		message := fmt.Sprintf(leaseFormat, h.Lease.Pool, h.Lease.MAC, h.Lease.HostName)
		if h.Lease.ClientID != "" {
			message += fmt.Sprintf(clientIDFormat, h.Lease.ClientID)
		}
		s.conditions = append(s.conditions, metav1.Condition{Type: leaseCondition, Status: metav1.ConditionTrue, Reason: "Leased", Message: message})
	}
	if len(a.strays) > 0 {
		s.conditions = append(s.conditions, metav1.Condition{Type: poolCondition, Status: metav1.ConditionFalse, Reason: "OutsidePools", Message: fmt.Sprintf(
			"it keeps %v, which no pool has any more; to renumber it, name an address in the annotation %saddresses, or another pool in %[2]spool", a.strays, informers.Prefix)})
	}
	if notices := a.notices(); len(notices) > 0 {
		s.conditions = append(s.conditions, metav1.Condition{
			Type: foreignCondition, Status: metav1.ConditionFalse, Reason: "AnnotationIgnored", Message: fmt.Sprintf("%.1000s", strings.Join(notices, ". ")),
		})
	}
	return s
}

// addTrouble tells each Service what is wrong with its address on this node.
func (s *assignment) addTrouble(trouble map[netip.Addr]problem.Problem) {
	for _, a := range s.applicants {
		for _, addr := range a.grant.Addresses() {
			if p, found := trouble[addr]; found && a.fault == (fault{}) {
				a.fault = fault{string(p.Code), p.Message}
			}
		}
	}
}

// shownBy reports whether the Service has this status already.
func (s status) shownBy(r informers.Record) bool {
	return s.equal(ingressOf(r)) && len(s.conditions) == len(r.Conditions) &&
		!slices.ContainsFunc(s.conditions, func(want metav1.Condition) bool {
			have, _ := conditionOf(r, want.Type)
			return have.Status != want.Status || have.Reason != want.Reason || have.Message != want.Message
		})
}

// update is a status that a Service should get.
type update struct {
	informers.Record
	status
}

// updates returns the statuses to write: those of our Services, and empty ones
// for Services that were ours.
func (s *assignment) updates(records []informers.Record) (updates []update) {
	ours := map[model.Name]bool{}
	for _, a := range s.applicants {
		ours[a.Name] = true
		// With no pool, a ledger may be left over from an earlier installation, and the Service another tool's.
		stranger := len(s.Pools)+len(a.grant.Held)+len(a.Conditions) == 0
		if want := a.status(); !want.shownBy(a.Record) && a.fault.reason != leasePending && !stranger {
			updates = append(updates, update{a.Record, want})
		}
	}
	for _, r := range records {
		if !ours[r.Name] && len(r.Conditions) > 0 {
			updates = append(updates, update{Record: r})
		}
	}
	return updates
}
