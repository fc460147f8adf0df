package dataplane

import (
	"cmp"
	"errors"
	"net/netip"

	"github.com/lbctl/lbctl/internal/firewall"
	"github.com/lbctl/lbctl/internal/plan"
)

// relay sets up what all of a VIP's tiered ports share.
func (a application) relay(vip plan.VIP) error {
	if err := a.set(firewall.AddressIn(firewall.Relayed, vip.Address), true); err != nil {
		return err
	}
	if vip.Link != "" { // Until it is known, the last agent's holds.
		if err := a.setUplink(vip.Address, vip.Link); err != nil {
			return err
		}
	}
	return a.Relay(vip.Address, true)
}

func (a application) stopRelaying(addr netip.Addr) error {
	if err := cmp.Or(a.Relay(addr, false), a.setUplink(addr, "")); err != nil {
		return err
	}
	return a.set(firewall.AddressIn(firewall.Relayed, addr), false)
}

func (a application) setUplink(addr netip.Addr, link string) (err error) {
	want := firewall.AddressIn(firewall.Uplink, addr)
	if want.Link = link; link != "" {
		err = a.set(want, true)
	}
	for m := range a.members[addr] {
		if m.Set == firewall.Uplink && m != want {
			err = errors.Join(err, a.set(m, false))
		}
	}
	return err
}
