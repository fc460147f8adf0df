package host

import (
	"errors"
	"fmt"
	"net"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

const rulePriority = 108

// LocalRoute sends the node's own packets that bear Mark through loopback, by a
// routing rule and a table of one route.
//
// IPVS balances a node's own connections even where the VIP is elsewhere. If it
// picks a backend on that very node, it keeps the packet's route, and that
// leads out to the LAN. So such packets must be routed locally beforehand.
type LocalRoute struct {
	Mark  uint32
	Table int
}

func (l LocalRoute) route(ipv4 bool) (*netlink.Route, int) {
	family, bits := unix.AF_INET, 32
	if !ipv4 {
		family, bits = unix.AF_INET6, 128
	}
	const loopback = 1 // its index in every network namespace
	all := &net.IPNet{IP: make(net.IP, bits/8), Mask: net.CIDRMask(0, bits)}
	return &netlink.Route{Table: l.Table, Type: unix.RTN_LOCAL, Scope: unix.RT_SCOPE_HOST, LinkIndex: loopback, Dst: all}, family
}

// Ensure adds the rule and the route of one family, and names those it added.
func (l LocalRoute) Ensure(ipv4 bool) (added []string, err error) {
	route, family := l.route(ipv4)
	rule := netlink.NewRule()
	rule.Family, rule.Priority, rule.Table, rule.Mark, rule.IifName = family, rulePriority, l.Table, l.Mark, "lo"
	for what, addErr := range map[string]error{"the route in": netlink.RouteAdd(route), "the rule for": netlink.RuleAdd(rule)} {
		if what = fmt.Sprint(what, " routing table ", l.Table); addErr == nil {
			added = append(added, what)
		} else if !errors.Is(addErr, unix.EEXIST) {
			err = errors.Join(err, fmt.Errorf("add %s: %w", what, addErr))
		}
	}
	return added, err
}

// Remove removes the route and every rule that leads to it, whatever its mark.
func (l LocalRoute) Remove() error {
	absent := func(err error) bool {
		return errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ESRCH) || errors.Is(err, unix.EAFNOSUPPORT) || errors.Is(err, unix.EOPNOTSUPP)
	}
	for _, ipv4 := range []bool{true, false} {
		route, family := l.route(ipv4)
		rule := netlink.NewRule()
		rule.Family, rule.Priority, rule.Table = family, rulePriority, l.Table
		var err error
		for err == nil {
			err = netlink.RuleDel(rule)
		}
		if absent(err) {
			err = netlink.RouteDel(route)
		}
		if err != nil && !absent(err) {
			return fmt.Errorf("remove routing table %d: %w", l.Table, err)
		}
	}
	return nil
}
