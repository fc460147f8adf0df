package ipvs

import (
	"errors"
	"net/netip"
	"sync"
	"time"

	"github.com/lbctl/lbctl/internal/linux/firewall"
	"github.com/lbctl/lbctl/internal/linux/host"
)

// Rules is the node's iptables chains; see firewall.Rules.
type Rules interface {
	Install(firewall.Layer) error
	Uninstall(firewall.Layer) error
	Due() bool
	Repair() (repaired []string, err error)
}

// RoutingTable is a host.LocalTable.
type RoutingTable interface {
	Ensure(...netip.Prefix) (added []string, err error)
	Routes() ([]netip.Prefix, error)
	RemoveRoute(netip.Prefix) error
	RemoveRules(ipv4 bool) error
}

// Tables is the node's nftables tables; see firewall.Tables.
type Tables interface {
	Install(firewall.Layer)
	Uninstall(firewall.Layer) error
	Repair() (repaired []string, err error)
}

// NodeOptions are a Node's drivers.
type NodeOptions struct {
	Rules  Rules
	Tables Tables
	// Loop recirculates packets, unless NoRecirculation is set.
	Loop            Loop
	NoRecirculation bool
	// DropsIPv6Loop, if set, reports whether firewalld would drop the IPv6 packets that come out of the Loop.
	DropsIPv6Loop func() bool
	// IdleTimeout is how long an idle TCP connection lasts. EnsureIdleTimeout is that of ipvs.Timeouts.
	IdleTimeout       time.Duration
	EnsureIdleTimeout func(time.Duration) (raised bool, err error)
	// Own routes the node's own connections to VIPs, and Relays the packets that other nodes pass on.
	Own, Relays RoutingTable
	// EnsureSysctls is that of package host.
	EnsureSysctls func(host.Needs) (changed []string, err error)
}

// Node keeps the settings that all VIPs share: iptables rules, sysctls and routes.
// It is safe for concurrent use.
type Node struct {
	NodeOptions

	mu       sync.Mutex
	prepared map[firewall.Layer]bool
	relayed  map[netip.Prefix]bool
	// recirculates has the families that need the Loop, and loopExists is whether there may be one.
	recirculates map[firewall.Family]bool
	loopExists   bool
	// withoutIPv6 means that the rules for that family have been removed for DropsIPv6Loop.
	withoutIPv6 bool
}

// NewNode returns a Node that takes over the routes of an earlier agent.
func NewNode(o NodeOptions) (*Node, error) {
	n := &Node{NodeOptions: o, prepared: map[firewall.Layer]bool{}, relayed: map[netip.Prefix]bool{}}
	n.recirculates, n.loopExists = map[firewall.Family]bool{}, o.Loop.Exists()
	routes, err := n.Relays.Routes()
	for _, route := range routes {
		n.relayed[route] = true
	}
	if err == nil && o.NoRecirculation {
		err = n.StopRecirculating()
	}
	if err == nil {
		_, err = n.EnsureSysctls(host.Needs{})
	}
	return n, err
}

// Prepare readies the node to forward a family, the first time it is asked.
func (n *Node) Prepare(family firewall.Family) error {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.install(firewall.Layer{Family: family})
}

func (n *Node) install(layer firewall.Layer) error {
	if n.prepared[layer] {
		return nil
	}
	n.prepared[layer] = true
	_, err := n.EnsureSysctls(n.needs())
	_, routeErr := n.ensureRoutes(layer)
	if n.Tables.Install(layer); layer.Part == firewall.Relay {
		n.Tables.Install(firewall.Layer{Family: layer.Family, Part: firewall.Lookup})
	}
	err = errors.Join(err, routeErr, n.Rules.Install(layer))
	n.prepared[layer] = err == nil
	return err
}

// Relay starts or stops taking in a VIP's packets from other nodes. The rules for
// that come with a family's first such VIP, and go with its last.
func (n *Node) Relay(vip netip.Addr, on bool) (err error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	route, layer := netip.PrefixFrom(vip, vip.BitLen()), firewall.Layer{Family: firewall.FamilyOf(vip), Part: firewall.Relay}
	switch {
	case on == n.relayed[route]:
	case on:
		_, err = n.Relays.Ensure(route)
		n.relayed[route] = err == nil
	default:
		if err = n.Relays.RemoveRoute(route); err == nil && len(n.relayedIn(layer.Family)) == 1 {
			n.prepared[layer] = false
			err = errors.Join(n.Relays.RemoveRules(vip.Is4()), n.Rules.Uninstall(layer), n.Tables.Uninstall(layer),
				n.Tables.Uninstall(firewall.Layer{Family: layer.Family, Part: firewall.Lookup}))
		}
		if err == nil {
			delete(n.relayed, route)
		}
	}
	if on && err == nil {
		return n.install(layer)
	}
	return err
}

func (n *Node) relayedIn(family firewall.Family) (routes []netip.Prefix) {
	for route, relayed := range n.relayed {
		if relayed && firewall.FamilyOf(route.Addr()) == family {
			routes = append(routes, route)
		}
	}
	return routes
}

func (n *Node) ensureRoutes(layer firewall.Layer) (added []string, err error) {
	if layer.Part == firewall.Relay {
		return n.Relays.Ensure(n.relayedIn(layer.Family)...)
	}
	return n.Own.Ensure(host.Everything(layer.Family == firewall.IPv4))
}

func (n *Node) needs() (needs host.Needs) {
	needs.IdleTimeout = n.IdleTimeout
	for layer, prepared := range n.prepared {
		if prepared {
			needs.IPv4, needs.IPv6 = needs.IPv4 || layer.Family == firewall.IPv4, needs.IPv6 || layer.Family == firewall.IPv6
			needs.DirectRouting = needs.DirectRouting || layer.Part == firewall.Relay
		}
	}
	return needs
}
