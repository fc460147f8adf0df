package lan

import (
	"errors"
	"net"
	"net/netip"

	"github.com/mdlayher/ndp"
)

// Announce has the machines on a link put its MAC address into their caches for these addresses.
func Announce(link string, addresses []netip.Addr) (err error) {
	iface, err := net.InterfaceByName(link)
	if err != nil {
		return err
	}
	for ipv4, open := range openers {
		if family := ofFamily(addresses, ipv4); len(family) > 0 {
			err = errors.Join(err, announce(open, iface, family))
		}
	}
	return err
}

func announce(open func(*net.Interface) (asker, error), iface *net.Interface, addresses []netip.Addr) error {
	a, err := open(iface)
	if err != nil {
		return err
	}
	for _, addr := range addresses {
		err = errors.Join(err, a.announce(addr))
	}
	return errors.Join(err, a.Close())
}

func (r resolver) announce(addr netip.Addr) error { return r.request(addr, addr) }

func (d discovery) announce(addr netip.Addr) error {
	target := &ndp.LinkLayerAddress{Direction: ndp.Target, Addr: d.own}
	// Without Router, a machine that routes by way of the address would drop that route. keepalived sets it too.
	return d.WriteTo(&ndp.NeighborAdvertisement{Router: true, Override: true, TargetAddress: addr, Options: []ndp.Option{target}}, nil, netip.IPv6LinkLocalAllNodes())
}
