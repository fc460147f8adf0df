package ipvs

import (
	"cmp"
	"net/netip"
	"slices"

	"github.com/lbctl/lbctl/internal/linux/firewall"
	"github.com/lbctl/lbctl/internal/model"
)

// No step here shuts out a client that both the old and the new ranges allow.

// guard sets a port's source ranges.
func (a application) guard(port model.Port) error {
	own := firewall.Member{Set: firewall.Allowed, Key: keyOf(port)}
	if port.Bundled {
		port.Sources = nil
	}
	if err := a.allow(own, port.Sources); err != nil {
		return err
	}
	// A Bundled port is Guarded too, so that it stays closed under the first release's rules.
	if err := cmp.Or(a.set(firewall.Member{Set: firewall.Bundled, Key: own.Key}, port.Bundled), a.set(firewall.Member{Set: firewall.Guarded, Key: own.Key}, port.Restricted)); err != nil {
		return err
	}
	return a.allowOnly(own, port.Sources)
}

// bundledSources returns the ranges that a VIP's Bundled ports share.
func bundledSources(vip model.VIP) []netip.Prefix {
	if i := slices.IndexFunc(vip.Ports, func(p model.Port) bool { return p.Bundled }); i >= 0 {
		return vip.Ports[i].Sources
	}
	return nil
}

// unbundled gives each port its own copy of the ranges, which any kernel can hold.
func unbundled(vip model.VIP) model.VIP {
	vip.Ports = slices.Clone(vip.Ports)
	for i := range vip.Ports {
		vip.Ports[i].Bundled = false
	}
	return vip
}

// allow adds a member like m for each source.
func (a application) allow(m firewall.Member, sources []netip.Prefix) error {
	for _, m.Source = range sources {
		if err := a.set(m, true); err != nil {
			return err
		}
	}
	return nil
}

// allowOnly removes the members like m of all other sources.
func (a application) allowOnly(like firewall.Member, sources []netip.Prefix) error {
	wanted := make(map[netip.Prefix]bool, len(sources))
	for _, source := range sources {
		wanted[source] = true
	}
	for m := range a.members[like.Addr()] {
		if m.Set == like.Set && m.Key == like.Key && !wanted[m.Source] {
			if err := a.set(m, false); err != nil {
				return err
			}
		}
	}
	return nil
}
