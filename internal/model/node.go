package model

import (
	"net/netip"
	"slices"
)

// Node is what a load balancer reads of a Kubernetes Node.
type Node struct {
	Name string `json:"name"`
	// Addresses has the internal addresses first.
	Addresses []netip.Addr `json:"addresses,omitempty"`
	// CNIAddresses are those that flannel or Calico has taken for the node's.
	CNIAddresses []netip.Addr      `json:"cniAddresses,omitempty"`
	Labels       map[string]string `json:"labels,omitempty"`
	// Annotations are kept only for the node that reads them.
	Annotations map[string]string `json:"annotations,omitempty"`
	// Selected means that the node matches the node selector.
	Selected bool `json:"selected,omitempty"`
	// ForwardsOnly means that it is a peer which holds and announces nothing.
	ForwardsOnly bool `json:"forwardsOnly,omitempty"`
	Cordoned     bool `json:"cordoned,omitempty"`
	// Avoided means that it is excluded from external load balancers, or that its network is unavailable.
	Avoided bool `json:"avoided,omitempty"`
	// Distribution is that of its Kubernetes, if the Node shows one.
	Distribution string `json:"distribution,omitempty"`
}

// Announces reports whether the node may hold or announce VIPs.
func (n Node) Announces() bool { return n.Selected && !n.ForwardsOnly }

// AddressLike returns its first address of another's family, or a zero one.
func (n Node) AddressLike(other netip.Addr) netip.Addr {
	if i := slices.IndexFunc(n.Addresses, func(addr netip.Addr) bool { return addr.Is4() == other.Is4() }); i >= 0 {
		return n.Addresses[i]
	}
	return netip.Addr{}
}

// Nodes is the cluster's Nodes, indexed. The zero value has none.
type Nodes struct {
	list      []Node
	byName    map[string]Node
	byAddress map[netip.Addr]Node
}

// Update indexes a new list. A kubelet can mistake a VIP for its node's address;
// such addresses are left out, and a Node that has no other keeps its last.
func (n Nodes) Update(list []Node, isVIP func(netip.Addr) bool) Nodes {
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

// List returns the Nodes in their first order.
func (n Nodes) List() []Node { return n.list }

// Get returns the named Node.
func (n Nodes) Get(name string) (node Node, found bool) {
	node, found = n.byName[name]
	return node, found
}

// WithAddress returns the Node that has addr.
func (n Nodes) WithAddress(addr netip.Addr) (node Node, found bool) {
	node, found = n.byAddress[addr]
	return node, found
}

// NameOf names the Node that has addr, or else gives the address.
func (n Nodes) NameOf(addr netip.Addr) string {
	if node, found := n.byAddress[addr]; found {
		return node.Name
	}
	return addr.String()
}

// Peers returns the selected Nodes other than self, then the listed
// addresses that belong to none of them.
func (n Nodes) Peers(self string, listed []netip.Addr) (all []Peer) {
	for _, node := range n.list {
		if node.Selected && node.Name != self && len(node.Addresses) > 0 {
			all = append(all, Peer{Name: node.Name, Addresses: node.Addresses})
		}
	}
	for _, addr := range listed {
		if !n.byAddress[addr].Selected {
			all = append(all, Peer{Name: addr.String(), Addresses: []netip.Addr{addr}})
		}
	}
	return all
}

// IndexNodes returns list with its indexes.
func IndexNodes(list []Node) Nodes {
	nodes := Nodes{list, map[string]Node{}, map[netip.Addr]Node{}}
	for _, n := range list {
		nodes.byName[n.Name] = n
		for _, addr := range n.Addresses {
			nodes.byAddress[addr] = n
		}
	}
	return nodes
}
