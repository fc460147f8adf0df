package plan

import (
	"net/netip"
	"slices"

	"github.com/lbctl/lbctl/internal/model"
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
	node model.Node
	// absence says why it is unusable, if it is not for lack of readiness.
	absence string
	// elsewhere is its tier on its own node, if it is model.Foreign.
	elsewhere tier
}

// state is the tier on which all nodes agree.
func (b backend) state() tier {
	if b.absence == model.Foreign {
		return b.elsewhere
	}
	return b.tier
}

func (b backend) own(in model.Snapshot) bool { return b.node.Name == in.Self }

// onHost reports whether the backend at addr is its node itself, as a pod on the host network is.
func (b backend) onHost(addr netip.Addr) bool { return slices.Contains(b.node.Addresses, addr) }

func fixedBackends(port model.FixedPort, in model.Snapshot) map[netip.AddrPort]backend {
	backends := map[netip.AddrPort]backend{}
	for _, addr := range port.Backends {
		node, known := in.Nodes.WithAddress(addr.Addr())
		if slices.Contains(in.Own, addr.Addr()) {
			node.Name = in.Self
		} else if !known && slices.Contains(in.Listed, addr.Addr()) {
			node = model.Node{Name: addr.Addr().String(), Addresses: []netip.Addr{addr.Addr()}}
		}
		backends[addr] = backend{tier: ready, node: node}
	}
	return backends
}

// podBackends returns a Service port's endpoints in the VIP's family. Each
// slice has its own number for the port, which is how a named target port can
// differ between pods.
func podBackends(all []model.Slice, port model.ServicePort, vip netip.Addr, nodes model.Nodes) map[netip.AddrPort]backend {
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

func podBackend(e model.Endpoint, nodes model.Nodes) backend {
	node, exists := nodes.Get(e.Node)
	switch {
	case e.Node != "" && !exists && len(nodes.List()) > 0: // the pod outlives its deleted Node for a while
		return backend{tier: unusable, absence: "its Node has been deleted"}
	case e.Ready && !e.Terminating:
		return backend{tier: ready, node: node}
	case (e.Serving || e.Ready) && e.Terminating: // With publishNotReadyAddresses it is ready whether it serves or not.
		return backend{tier: terminating, node: node}
	}
	return backend{tier: unusable, node: node}
}

// hasEndpoints reports whether a Service has any in the VIP's family, whatever their ports.
func hasEndpoints(all []model.Slice, vip netip.Addr) bool {
	return slices.ContainsFunc(all, func(slice model.Slice) bool {
		return slices.ContainsFunc(slice.Endpoints, func(e model.Endpoint) bool { return e.Address.Is4() == vip.Is4() && e.Address != vip })
	})
}
