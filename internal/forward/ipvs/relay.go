package ipvs

import (
	"errors"
	"net/netip"
	"slices"
	"sync"

	"github.com/lbctl/lbctl/internal/linux/firewall"
	"github.com/lbctl/lbctl/internal/model"
)

// relay sets up what all of a VIP's tiered ports share.
func (a application) relay(vip model.VIP) error {
	if err := a.set(firewall.AddressIn(firewall.Relayed, vip.Address), true); err != nil {
		return err
	}
	return a.Relay(vip.Address, true)
}

func (a application) stopRelaying(addr netip.Addr) error {
	if err := a.Relay(addr, false); err != nil {
		return err
	}
	return a.set(firewall.AddressIn(firewall.Relayed, addr), false)
}

// forgetRelayed clears conntrack if a tiered port has changed and has a backend of weight 0.
// The kernel walks its whole table for that, so it is done once for all the VIPs.
// If it fails, so does each Apply of those VIPs, until it succeeds or is no longer needed.
func (f *Forwarder) forgetRelayed(vips []model.VIP, outcomes []model.Outcome) {
	forget := sync.OnceValue(f.ForgetRelayed)
	idle := func(d model.Destination) bool { return d.Weight == 0 }
	drains := func(port model.Port) bool {
		return port.Tiers != nil && (slices.ContainsFunc(port.Destinations, idle) || f.Table.Draining(keyOf(port)))
	}
	for i, vip := range vips {
		due := outcomes[i].IPVSChanges > 0 || f.uncleared[vip.Address]
		delete(f.uncleared, vip.Address)
		if due && slices.ContainsFunc(vip.Ports, drains) && forget() != nil {
			outcomes[i].Err, f.uncleared[vip.Address] = errors.Join(outcomes[i].Err, forget()), true
		}
	}
}

func (a application) setUplinks(addr netip.Addr, links []string) (err error) {
	for _, link := range links {
		want := firewall.AddressIn(firewall.Uplink, addr)
		want.Link = link
		err = errors.Join(err, a.set(want, true))
	}
	for m := range a.members[addr] {
		if m.Set == firewall.Uplink && !slices.Contains(links, m.Link) {
			err = errors.Join(err, a.set(m, false))
		}
	}
	return err
}
