package host

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"github.com/lbctl/lbctl/internal/linux/rawnl"
)

// Address is a /32 or /128 on a link: the form that every VIP has.
type Address struct {
	IP   netip.Addr
	link uint32
	// Permanent means that it has no lifetime.
	Permanent bool
	tentative bool // An IPv6 address gets its route a moment after it is added.
	scope     uint8
}

// Addresses lists the /32 and /128 addresses that match. It leaves out a global
// one on a loopback or dummy link: no VIP goes there, so it is someone's copy.
func Addresses(match func(netip.Addr) bool) ([]Address, error) {
	all, err := listAddresses()
	found := make([]Address, 0, len(all))
	foreign := map[int]bool{} // by link
	for _, a := range all {
		if !a.prefix.IsSingleIP() || !match(a.prefix.Addr()) {
			continue
		}
		global := a.prefix.Addr().IsGlobalUnicast()
		if _, known := foreign[a.link]; global && !known {
			links, err := listLinks(a.link)
			foreign[a.link] = err != nil || links[0].kind == "dummy" || links[0].flags&unix.IFF_LOOPBACK != 0
		}
		if !global || !foreign[a.link] {
			found = append(found, Address{
				IP: a.prefix.Addr(), link: uint32(a.link), scope: a.scope,
				Permanent: a.flags&unix.IFA_F_PERMANENT != 0, tentative: a.flags&unix.IFA_F_TENTATIVE != 0,
			})
		}
	}
	return found, err
}

// Renew has the kernel remove the addresses after lifetime, unless they are renewed
// again. One that has gone since it was listed, it puts back.
func Renew(addresses []Address, lifetime time.Duration) error {
	if len(addresses) == 0 {
		return nil
	}
	request := rawnl.NewRequest(80 * len(addresses))
	seconds, zero := nl.Uint32Attr(uint32(lifetime/time.Second)), nl.Uint32Attr(0)
	lifetimes4 := slices.Concat(seconds, seconds, zero, zero)
	// With no preferred lifetime, an IPv6 address is never chosen as a source.
	lifetimes6, flags6 := slices.Concat(zero, seconds, zero, zero), nl.Uint32Attr(unix.IFA_F_NODAD|unix.IFA_F_NOPREFIXROUTE)
	for _, a := range addresses {
		if a.message(request, unix.RTM_NEWADDR, unix.NLM_F_CREATE|unix.NLM_F_REPLACE); a.IP.Is4() {
			request.Attribute(unix.IFA_CACHEINFO, lifetimes4)
		} else {
			request.Attribute(unix.IFA_CACHEINFO, lifetimes6).Attribute(unix.IFA_FLAGS, flags6)
		}
	}
	if err := rtnetlink.Ask(request, nil); err != nil {
		return fmt.Errorf("renew addresses: %w", err)
	}
	return nil
}

// Remove takes the address off its link, if it is still there.
func (a Address) Remove() error {
	// With IFA_ADDRESS, the kernel spares the same address with another length.
	err := rtnetlink.Ask(a.message(new(rawnl.Request), unix.RTM_DELADDR, 0).Attribute(unix.IFA_ADDRESS, a.IP.AsSlice()), nil)
	if err != nil && !errors.Is(err, unix.EADDRNOTAVAIL) && !errors.Is(err, unix.ENODEV) {
		return fmt.Errorf("remove address %s: %w", a.IP, err)
	}
	return nil
}

func (a Address) message(request *rawnl.Request, kind, flags uint16) *rawnl.Request {
	header := nl.IfAddrmsg{IfAddrmsg: unix.IfAddrmsg{Family: familyOf(a.IP), Prefixlen: uint8(a.IP.BitLen()), Scope: a.scope, Index: a.link}}
	return request.Message(kind, flags, header.Serialize()).Attribute(unix.IFA_LOCAL, a.IP.AsSlice())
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
// that cannot be told, or not yet, it says yes.
func (a Address) Delivered() bool {
	if a.tentative || !a.IP.IsGlobalUnicast() {
		return true
	}
	route, err := routeTo(a.IP, 0)
	if err != nil {
		return !errors.Is(err, unix.ENETUNREACH)
	}
	return route.kind == unix.RTN_LOCAL
}
