package host

import (
	"errors"
	"fmt"
	"net"
	"net/netip"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

const rulePriority = 108

// LocalTable is a routing table whose routes deliver packets to this node, and the
// rule that sends it those with a mark. Unlike an address, it answers no ARP.
//
// Both claim to be the kernel's own: when systemd-networkd starts, it deletes all others that it does not know.
type LocalTable struct {
	Table      int
	Mark, Mask uint32
	// OwnOnly limits it to packets that this node sends.
	OwnOnly bool
}

// Everything returns the prefix of all addresses of a family.
func Everything(ipv4 bool) netip.Prefix {
	if ipv4 {
		return netip.PrefixFrom(netip.IPv4Unspecified(), 0)
	}
	return netip.PrefixFrom(netip.IPv6Unspecified(), 0)
}

func (l LocalTable) route(to netip.Prefix) *netlink.Route {
	const loopback = 1 // its index in every network namespace
	dst := &net.IPNet{IP: to.Addr().AsSlice(), Mask: net.CIDRMask(to.Bits(), to.Addr().BitLen())}
	return &netlink.Route{Table: l.Table, Type: unix.RTN_LOCAL, Scope: unix.RT_SCOPE_HOST, LinkIndex: loopback, Dst: dst}
}

// rule matches ours whatever their mark.
func (l LocalTable) rule(ipv4 bool) *netlink.Rule {
	rule := netlink.NewRule()
	rule.Family, rule.Priority, rule.Table = map[bool]int{true: unix.AF_INET, false: unix.AF_INET6}[ipv4], rulePriority, l.Table
	return rule
}

// Ensure adds routes of one family, and its rule. It names those that were missing.
func (l LocalTable) Ensure(routes ...netip.Prefix) (added []string, err error) {
	note := func(what string, addErr error) {
		if what = fmt.Sprint(what, " routing table ", l.Table); addErr == nil {
			added = append(added, what)
		} else if !errors.Is(addErr, unix.EEXIST) {
			err = errors.Join(err, fmt.Errorf("add %s: %w", what, addErr))
		}
	}
	present := map[netip.Prefix]bool{}
	if len(routes) > 1 { // One list costs less than a refused request for each.
		listed, _ := l.Routes()
		for _, to := range listed {
			present[to] = true
		}
	}
	for _, to := range routes {
		if !present[to] {
			route := l.route(to)
			route.Protocol = unix.RTPROT_KERNEL
			note(to.String()+" in", netlink.RouteAdd(route))
		}
	}
	if len(routes) > 0 {
		note("the rule for", l.addRule(routes[0].Addr().Is4()))
	}
	return added, err
}

// addRule adds the rule, and then removes any that an agent with other marks has left.
func (l LocalTable) addRule(ipv4 bool) error {
	rule := l.rule(ipv4)
	if rule.Mark, rule.Mask, rule.Protocol = l.Mark, &l.Mask, unix.RTPROT_KERNEL; l.OwnOnly {
		rule.IifName = "lo"
	}
	if err := netlink.RuleAdd(rule); err != nil {
		return err
	}
	all, err := dump(func() ([]netlink.Rule, error) {
		return netlink.RuleListFiltered(rule.Family, rule, netlink.RT_FILTER_TABLE)
	})
	for range len(all) - 1 { // The kernel deletes the first that matches, and the new one is last.
		err = errors.Join(err, netlink.RuleDel(l.rule(ipv4)))
	}
	return err
}

// Routes lists the table's routes.
func (l LocalTable) Routes() (routes []netip.Prefix, err error) {
	found, err := dump(func() ([]netlink.Route, error) {
		return netlink.RouteListFiltered(netlink.FAMILY_ALL, &netlink.Route{Table: l.Table}, netlink.RT_FILTER_TABLE)
	})
	for _, r := range found {
		if r.Dst != nil {
			addr, _ := netip.AddrFromSlice(r.Dst.IP)
			bits, _ := r.Dst.Mask.Size()
			routes = append(routes, netip.PrefixFrom(addr.Unmap(), bits))
		}
	}
	return routes, l.failure("list", err)
}

// RemoveRoute removes one route, if it is there.
func (l LocalTable) RemoveRoute(to netip.Prefix) error {
	return l.failure("remove a route from", netlink.RouteDel(l.route(to)))
}

// RemoveRules removes every rule of a family that leads to the table.
func (l LocalTable) RemoveRules(ipv4 bool) (err error) {
	for err == nil {
		err = netlink.RuleDel(l.rule(ipv4))
	}
	return l.failure("remove the rule for", err)
}

// Remove removes the rules and the routes.
func (l LocalTable) Remove() error {
	routes, err := l.Routes()
	err = errors.Join(err, l.RemoveRules(true), l.RemoveRules(false))
	for _, to := range routes {
		err = errors.Join(err, l.RemoveRoute(to))
	}
	return err
}

// failure explains err, unless it only says that there is no such thing.
func (l LocalTable) failure(verb string, err error) error {
	for _, absent := range []error{nil, unix.ENOENT, unix.ESRCH, unix.EAFNOSUPPORT, unix.EOPNOTSUPP} {
		if errors.Is(err, absent) {
			return nil
		}
	}
	return fmt.Errorf("%s routing table %d: %w", verb, l.Table, err)
}
