package lan

import (
	"errors"
	"net"
	"net/netip"
	"os"
	"slices"
	"time"

	"github.com/mdlayher/ndp"
	"golang.org/x/net/ipv6"
)

// FindRouter solicits a router advertisement on a link, and returns its sender's link-local address.
func FindRouter(link string) (netip.Addr, error) {
	const patience = 4 * time.Second // A router may answer only every 3 s.
	iface, err := net.InterfaceByName(link)
	if err != nil {
		return netip.Addr{}, err
	}
	conn, err := listenNDP(iface, ipv6.ICMPTypeRouterAdvertisement)
	if err != nil {
		return netip.Addr{}, err
	}
	defer func() { _ = conn.Close() }()
	own, _ := iface.Addrs()
	err = errors.Join(conn.JoinGroup(netip.IPv6LinkLocalAllNodes()), conn.SetReadDeadline(time.Now().Add(patience)), conn.WriteTo(&ndp.RouterSolicitation{}, nil, netip.IPv6LinkLocalAllRouters()))
	for err == nil {
		var from netip.Addr
		if _, _, from, err = conn.ReadFrom(); err == nil && !has(own, from) {
			return from.WithZone(""), nil
		}
	}
	if errors.Is(err, os.ErrDeadlineExceeded) {
		err = errors.New("no router advertisement arrives")
	}
	return netip.Addr{}, err
}

func has(addresses []net.Addr, addr netip.Addr) bool {
	return slices.ContainsFunc(addresses, func(a net.Addr) bool {
		subnet, is := a.(*net.IPNet)
		return is && subnet.IP.Equal(addr.AsSlice())
	})
}
