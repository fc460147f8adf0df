package plan

import (
	"fmt"
	"net/netip"
	"slices"

	"github.com/lbctl/lbctl/internal/model"
	"github.com/lbctl/lbctl/internal/model/problem"
)

// Mistaken reports the Nodes whose kubelet or CNI has taken a VIP for their address.
func Mistaken(list []model.Node, isVIP func(netip.Addr) bool) (problems []problem.Problem) {
	for _, node := range list {
		if i := slices.IndexFunc(node.Addresses, isVIP); i >= 0 {
			problems = append(problems, problem.New(problem.VIPIsNodeAddress, node.Name, "its kubelet has taken the VIP %s for the node's address; set its --node-ip", node.Addresses[i]))
		}
		if i := slices.IndexFunc(node.CNIAddresses, isVIP); i >= 0 {
			problems = append(problems, problem.New(problem.VIPIsNodeAddress, node.Name,
				"its CNI has taken the VIP %s for the node's address; have it use the Node's own (flannel: --public-ip, Calico: IP_AUTODETECTION_METHOD=kubernetes-internal-ip)", node.CNIAddresses[i]))
		}
	}
	return problems
}

// Admit says why an address must not become a VIP, or returns nil. It is for
// new VIPs only: one in service stays, even if a kubelet mistakes it for the
// node's address.
func Admit(addr netip.Addr, nodes model.Nodes, listed []netip.Addr, links []model.Link) error {
	const cure = "choose an address that nothing else uses"
	if node, taken := nodes.WithAddress(addr); taken {
		return fmt.Errorf("refused: it is the address of node %s; %s", node.Name, cure)
	}
	if slices.Contains(listed, addr) {
		return fmt.Errorf("refused: it is listed under neighbours; %s", cure)
	}
	for _, link := range links {
		if link.Has(addr) {
			return fmt.Errorf("refused: it is this node's address on %s; %s", link.Name, cure)
		}
		for _, subnet := range link.Subnets() {
			edge := subnet.Masked().Addr() == addr || addr.Is4() && !subnet.Contains(addr.Next())
			if subnet.Contains(addr) && edge && subnet.Bits() < addr.BitLen()-1 {
				return fmt.Errorf("refused: it is the network or broadcast address of %s; choose one inside the subnet", subnet.Masked())
			}
		}
	}
	return nil
}

// NotARouter refuses the address of one of the node's BGP peers.
func NotARouter(addr netip.Addr, sessions []model.Session) error {
	if i := slices.IndexFunc(sessions, func(s model.Session) bool { return s.Address == addr }); i >= 0 {
		return fmt.Errorf("refused: it is the address of the BGP peer %s; choose an address that nothing else uses", sessions[i].Name)
	}
	return nil
}

// OffSubnet reports a pool with addresses that no client on the node's links would ask for. It cannot tell for a family of which they have no subnet.
func OffSubnet(pool model.Pool, links []model.Link) (problems []problem.Problem) {
	links = slices.DeleteFunc(slices.Clone(links), func(l model.Link) bool { return pool.Interface != "" && l.Name != pool.Interface })
	for _, r := range pool.Ranges {
		known := slices.ContainsFunc(links, func(l model.Link) bool {
			return slices.ContainsFunc(l.Subnets(), func(p netip.Prefix) bool { return p.Addr().Is4() == r.First.Is4() })
		})
		if known && !pool.Routed && !pool.Announce.Routes() && (!model.OnLink(r.First, links) || !model.OnLink(r.Last, links)) {
			return []problem.Problem{problem.New(problem.OffSubnet, "pool "+pool.Name, "%s is not within a subnet of its link, so clients reach it only by a route to that LAN; correct it, or set routed: true", r)}
		}
	}
	return nil
}
