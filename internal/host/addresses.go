package host

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// Address is a /32 or /128 on a link: the form that every VIP has.
type Address struct {
	IP netip.Addr
	// Permanent means that it has no lifetime.
	Permanent bool

	raw netlink.Addr
}

// Addresses lists the /32 and /128 addresses that match. It leaves out a global
// one on a loopback or dummy link: no VIP goes there, so it is someone's copy.
func Addresses(match func(netip.Addr) bool) (found []Address, err error) {
	all, err := listAddresses()
	foreign := map[int]bool{} // by link
	for _, a := range all {
		prefix := prefixOf(a)
		if !prefix.IsSingleIP() || !match(prefix.Addr()) {
			continue
		}
		if _, known := foreign[a.LinkIndex]; !known {
			link, err := netlink.LinkByIndex(a.LinkIndex)
			foreign[a.LinkIndex] = err != nil || link.Type() == "dummy" || link.Attrs().Flags&net.FlagLoopback != 0
		}
		if !foreign[a.LinkIndex] || !prefix.Addr().IsGlobalUnicast() {
			found = append(found, Address{prefix.Addr(), a.Flags&unix.IFA_F_PERMANENT != 0, a})
		}
	}
	return found, err
}

// Renew has the kernel remove the address after lifetime, unless it is renewed
// again. If the address has gone since it was listed, Renew puts it back.
func (a Address) Renew(lifetime time.Duration) error {
	renewed := a.request()
	renewed.ValidLft = int(lifetime / time.Second)
	if a.IP.Is4() {
		renewed.PreferedLft = renewed.ValidLft
	} else { // With no preferred lifetime it is never chosen as a source.
		renewed.Flags = unix.IFA_F_NODAD | unix.IFA_F_NOPREFIXROUTE
	}
	if err := netlink.AddrReplace(nil, renewed); err != nil {
		return fmt.Errorf("renew address %s: %w", a.IP, err)
	}
	return nil
}

// Remove takes the address off its link, if it is still there.
func (a Address) Remove() error {
	err := netlink.AddrDel(nil, a.request())
	if err != nil && !errors.Is(err, unix.EADDRNOTAVAIL) && !errors.Is(err, unix.ENODEV) {
		return fmt.Errorf("remove address %s: %w", a.IP, err)
	}
	return nil
}

func (a Address) request() *netlink.Addr {
	return &netlink.Addr{IPNet: a.raw.IPNet, LinkIndex: a.raw.LinkIndex, Scope: a.raw.Scope, Broadcast: net.IPv4zero}
}

// RemoveAddresses removes the Addresses that match, and returns them.
func RemoveAddresses(match func(netip.Addr) bool) (removed []netip.Addr, err error) {
	addresses, err := Addresses(match)
	for _, a := range addresses {
		err = errors.Join(err, a.Remove())
		removed = append(removed, a.IP)
	}
	return removed, err
}

// Delivered reports whether the kernel's routes deliver the address locally. If
// that cannot be told, it says yes.
func (a Address) Delivered() bool {
	if !a.IP.IsGlobalUnicast() {
		return true
	}
	routes, err := netlink.RouteGet(a.IP.AsSlice())
	if err != nil {
		return !errors.Is(err, unix.ENETUNREACH)
	}
	return len(routes) == 0 || routes[0].Type == unix.RTN_LOCAL
}
