package status

import (
	"fmt"
	"net/netip"
	"strings"

	"github.com/lbctl/lbctl/internal/model/problem"
)

// HolderProblems reports a VIP that has no holder, or several.
func HolderProblems(addr netip.Addr, holders []string) []problem.Problem {
	switch {
	case len(holders) == 0:
		return []problem.Problem{problem.New(problem.NoHolder, addr, "no node holds it; see its other problems, check that its pool has a node that is up, or with a local traffic policy start a pod on one of lbctl's nodes")}
	case len(holders) > 1:
		return []problem.Problem{problem.New(problem.TwoHolders, addr, "%s hold it; let VRRP (IP protocol 112) pass between them, or use --unicast", strings.Join(holders, " and "))}
	}
	return nil
}

// OffSubnet reports a VIP that no client on its link would ask for.
func OffSubnet(addr netip.Addr, link string) problem.Problem {
	return problem.New(problem.OffSubnet, addr, "it is in no subnet of %s, so clients reach it only by a route to that LAN; correct the address, or set routed: true on the VIP or its pool", link)
}

// BackendProblem reports a backend that has failed a trial from a node. Where clients come with their own
// address, a NetworkPolicy may admit them and not another node, so silence there proves nothing.
func BackendProblem(vip netip.Addr, p Port, b Backend, node string) (found problem.Problem, fails bool) {
	subject := fmt.Sprintf("%s/%s", netip.AddrPortFrom(vip, p.Port), p.Protocol)
	switch {
	case b.Tried == Refuses:
		found = problem.New(problem.BackendFailing, subject, "%s refuses connections; check that its program listens on port %d and not on loopback alone, or correct the targetPort", b.Address, b.Address.Port())
	case b.Tried == Silent && b.TriedOn != "", b.Tried == Silent && !b.Direct && (b.Node == node || !p.Spread && p.Method != "DR"):
		found = problem.New(problem.BackendFailing, subject, "%s does not answer; check that a NetworkPolicy or a firewall admits the nodes, and the routes to it", b.Address)
	default:
		return found, false
	}
	found.Service = b.Service
	return found, true
}
