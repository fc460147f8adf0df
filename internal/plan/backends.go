package plan

import (
	"net/netip"
	"slices"

	"github.com/lbctl/lbctl/internal/config"
	"github.com/lbctl/lbctl/pkg/informers"
)

// tier ranks a backend. New connections go to the best tier that a port has.
// So if every backend looks dead, the probes are doubted and all are kept.
type tier int

const (
	ready tier = iota
	terminating
	readyButSilent
	terminatingAndSilent
	unusable
)

func (t tier) String() string {
	return map[tier]string{ready: "ready", terminating: "it is terminating", unusable: "it is not ready"}[t]
}

func (t tier) given(looksDead bool) tier {
	switch {
	case looksDead && t == ready:
		return readyButSilent
	case looksDead && t == terminating:
		return terminatingAndSilent
	}
	return t
}

type backend struct {
	tier tier
	// node is where it runs, or zero if that is not known.
	node informers.Node
	// absence says why it is unusable, if it is not for lack of readiness.
	absence string
}

// Foreign is the Reason of a backend that is left to its own node.
const Foreign = "it is on another node, and the traffic policy is Local"

// Backend says how a backend stands.
type Backend struct {
	Address netip.AddrPort
	// Service is zero for a fixed backend, and Node empty if it is not known.
	Service informers.Name
	Node    string
	// Route is the one that leads to it, if any, and Pool is its backend in HAProxy.
	Route, Pool string
	// InUse means that it takes new connections, which as a last resort it may despite Reason.
	InUse  bool
	Reason string
}

func (b backend) own(in Inputs) bool { return b.node.Name == in.Self }

// keepLocal narrows a port to this node's pods. A node with none keeps them all:
// it will not hold the VIP, but its own processes still connect through it.
func (c *claim) keepLocal(in Inputs) Standing {
	local, best := map[netip.AddrPort]backend{}, unusable
	for addr, b := range c.backends {
		if b.own(in) {
			check, checked := c.check(addr)
			best = min(best, b.tier.given(checked && in.Health.Failing(check)))
		} else {
			b = backend{tier: unusable, absence: Foreign} // listed still, so that its connections can finish
		}
		local[addr] = b
	}
	if best == unusable {
		return Unable
	}
	if c.backends, c.port.Direct = local, true; best != ready {
		return Reluctant
	}
	return Willing
}

func fixedBackends(port config.Port, in Inputs) map[netip.AddrPort]backend {
	backends := map[netip.AddrPort]backend{}
	for _, addr := range port.Backends {
		node, known := in.Nodes.byAddress[addr.Addr()]
		if slices.Contains(in.Own, addr.Addr()) {
			node.Name = in.Self
		} else if !known && slices.Contains(in.Listed, addr.Addr()) {
			node = informers.Node{Name: addr.Addr().String(), Addresses: []netip.Addr{addr.Addr()}}
		}
		backends[addr] = backend{tier: ready, node: node}
	}
	return backends
}

// podBackends returns a Service port's endpoints in the VIP's family. Each
// slice has its own number for the port, which is how a named target port can
// differ between pods.
func podBackends(all []informers.Slice, port informers.Port, vip netip.Addr, nodes Nodes) map[netip.AddrPort]backend {
	backends := map[netip.AddrPort]backend{}
	for _, slice := range all {
		for _, target := range slice.Ports {
			if target.Name != port.Name || target.Protocol != port.Protocol {
				continue
			}
			for _, e := range slice.Endpoints {
				if e.Address.Is4() != vip.Is4() || e.Address == vip {
					continue
				}
				// An address can be in two slices while it moves between them.
				addr, b := netip.AddrPortFrom(e.Address, target.Number), podBackend(e, nodes)
				if other, twice := backends[addr]; !twice || b.tier < other.tier {
					backends[addr] = b
				}
			}
		}
	}
	return backends
}

func podBackend(e informers.Endpoint, nodes Nodes) backend {
	node, exists := nodes.byName[e.Node]
	switch {
	case e.Node != "" && !exists && len(nodes.list) > 0: // the pod outlives its deleted Node for a while
		return backend{tier: unusable, absence: "its Node has been deleted"}
	case e.Ready && !e.Terminating:
		return backend{tier: ready, node: node}
	case e.Serving && e.Terminating:
		return backend{tier: terminating, node: node}
	}
	return backend{tier: unusable, node: node}
}
