package plan

import (
	"fmt"
	"net/netip"
	"slices"

	"github.com/lbctl/lbctl/internal/host"
	"github.com/lbctl/lbctl/internal/neighbours"
	"github.com/lbctl/lbctl/internal/problem"
	"github.com/lbctl/lbctl/pkg/informers"
)

// Nodes is the cluster's Nodes, indexed. The zero value has none.
type Nodes struct {
	list      []informers.Node
	byName    map[string]informers.Node
	byAddress map[netip.Addr]informers.Node
}

// IndexNodes returns list with its indexes.
func IndexNodes(list []informers.Node) Nodes {
	nodes := Nodes{list, map[string]informers.Node{}, map[netip.Addr]informers.Node{}}
	for _, n := range list {
		nodes.byName[n.Name] = n
		for _, addr := range n.Addresses {
			nodes.byAddress[addr] = n
		}
	}
	return nodes
}

// Update indexes a new list. A kubelet can mistake a VIP for its node's address;
// such addresses are left out, and a Node that has no other keeps its last.
func (n Nodes) Update(list []informers.Node, isVIP func(netip.Addr) bool) Nodes {
	list = slices.Clone(list)
	for i, node := range list {
		if slices.ContainsFunc(node.Addresses, isVIP) {
			if list[i].Addresses = slices.DeleteFunc(slices.Clone(node.Addresses), isVIP); len(list[i].Addresses) == 0 {
				list[i].Addresses = n.byName[node.Name].Addresses
			}
		}
	}
	return IndexNodes(list)
}

// Mistaken reports the Nodes whose kubelet or CNI has taken a VIP for their address.
func Mistaken(list []informers.Node, isVIP func(netip.Addr) bool) (problems []problem.Problem) {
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

// List returns the Nodes in their first order.
func (n Nodes) List() []informers.Node { return n.list }

// Get returns the named Node.
func (n Nodes) Get(name string) (node informers.Node, found bool) {
	node, found = n.byName[name]
	return node, found
}

// NameOf names the Node that has addr, or else gives the address.
func (n Nodes) NameOf(addr netip.Addr) string {
	if node, found := n.byAddress[addr]; found {
		return node.Name
	}
	return addr.String()
}

// Neighbours returns the selected Nodes other than self, then the listed
// addresses that belong to none of them.
func (n Nodes) Neighbours(self string, listed []netip.Addr) (all []neighbours.Neighbour) {
	for _, node := range n.list {
		if node.Selected && node.Name != self && len(node.Addresses) > 0 {
			all = append(all, neighbours.Neighbour{Name: node.Name, Addresses: node.Addresses})
		}
	}
	for _, addr := range listed {
		if !n.byAddress[addr].Selected {
			all = append(all, neighbours.Neighbour{Name: addr.String(), Addresses: []netip.Addr{addr}})
		}
	}
	return all
}

// MaxVIPs is the most that a node takes on: two for each Service that the pools can serve.
const MaxVIPs = 6000

// Admit says why an address must not become a VIP, or returns nil. It is for
// new VIPs only: one in service stays, even if a kubelet mistakes it for the
// node's address.
func Admit(addr netip.Addr, nodes Nodes, listed []netip.Addr, links []host.Link) error {
	const cure = "choose an address that nothing else uses"
	if node, taken := nodes.byAddress[addr]; taken {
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
