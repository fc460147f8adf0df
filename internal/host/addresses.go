package host

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"time"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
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

// Renew has the kernel remove the addresses after lifetime, unless they are renewed
// again. One that has gone since it was listed, it puts back. It sends all requests
// at once and asks for no acknowledgements, since it runs every second.
func Renew(addresses []Address, lifetime time.Duration) error {
	if len(addresses) == 0 {
		return nil
	}
	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_RAW|unix.SOCK_CLOEXEC, unix.NETLINK_ROUTE)
	if err != nil {
		return fmt.Errorf("renew addresses: %w", err)
	}
	defer func() { _ = unix.Close(fd) }()
	var requests []byte
	for _, a := range addresses {
		requests = append(requests, a.renewal(uint32(lifetime/time.Second))...)
	}
	err = unix.Sendto(fd, requests, 0, &unix.SockaddrNetlink{Family: unix.AF_NETLINK})
	refusal := make([]byte, unix.NLMSG_HDRLEN+4)
	if n, _, _ := unix.Recvfrom(fd, refusal, unix.MSG_DONTWAIT); n == len(refusal) {
		err = cmp.Or(err, error(unix.Errno(-int32(binary.NativeEndian.Uint32(refusal[unix.NLMSG_HDRLEN:])))))
	}
	if err != nil {
		return fmt.Errorf("renew addresses: %w", err)
	}
	return nil
}

func (a Address) renewal(seconds uint32) []byte {
	header, preferred, flags := nl.NewIfAddrmsg(unix.AF_INET), seconds, uint32(0)
	if a.IP.Is6() { // With no preferred lifetime it is never chosen as a source.
		header.Family, preferred, flags = unix.AF_INET6, 0, unix.IFA_F_NODAD|unix.IFA_F_NOPREFIXROUTE
	}
	lifetimes := slices.Concat(nl.Uint32Attr(preferred), nl.Uint32Attr(seconds), make([]byte, 8))
	header.Index, header.Scope, header.Prefixlen = uint32(a.raw.LinkIndex), uint8(a.raw.Scope), uint8(a.IP.BitLen())
	request := nl.NewNetlinkRequest(unix.RTM_NEWADDR, unix.NLM_F_CREATE|unix.NLM_F_REPLACE)
	request.Data = []nl.NetlinkRequestData{
		header, nl.NewRtAttr(unix.IFA_LOCAL, a.IP.AsSlice()), nl.NewRtAttr(unix.IFA_CACHEINFO, lifetimes), nl.NewRtAttr(unix.IFA_FLAGS, nl.Uint32Attr(flags)),
	}
	return request.Serialize()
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
