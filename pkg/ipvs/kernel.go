package ipvs

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"time"

	moby "github.com/moby/ipvs"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// Kernel is the part of moby/ipvs's Handle that a Table uses.
type Kernel interface {
	GetServices() ([]*moby.Service, error)
	GetService(*moby.Service) (*moby.Service, error)
	NewService(*moby.Service) error
	UpdateService(*moby.Service) error
	DelService(*moby.Service) error
	GetDestinations(*moby.Service) ([]*moby.Destination, error)
	NewDestination(*moby.Service, *moby.Destination) error
	UpdateDestination(*moby.Service, *moby.Destination) error
	DelDestination(*moby.Service, *moby.Destination) error
}

var (
	// ErrUnavailable means that the kernel has no IPVS, or has not loaded it.
	ErrUnavailable = errors.New("this kernel has no IPVS")
	// ErrNoScheduler means that the kernel lacks a Service's scheduler.
	ErrNoScheduler = errors.New("this kernel lacks the scheduler")
)

// Open connects to IPVS in the current network namespace. Load the ip_vs
// module first.
func Open() (*moby.Handle, error) {
	// moby/ipvs would succeed without IPVS, and fail obscurely on every call.
	if _, err := netlink.GenlFamilyGet("IPVS"); err != nil {
		return nil, ErrUnavailable
	}
	handle, err := moby.New("")
	if err != nil {
		return nil, fmt.Errorf("open IPVS: %w", err)
	}
	return handle, nil
}

const (
	flagPersistent = 0x1
	flagHashed     = 0x2 // the kernel's own bookkeeping
	flagFallback   = 0x8 // sh and mh: pass over a destination of weight 0
	flagHashPort   = 0x10
)

func (k Key) encode() *moby.Service {
	addr := k.Address.Addr()
	s := &moby.Service{
		Protocol: uint16(k.Protocol.Number()), Address: addr.AsSlice(), Port: k.Address.Port(), FWMark: k.Mark,
		AddressFamily: unix.AF_INET, Netmask: 0xffffffff,
	}
	if addr.Is6() {
		s.AddressFamily, s.Netmask = unix.AF_INET6, 128
	}
	return s
}

func (s Service) encode() *moby.Service {
	out := s.Key.encode()
	out.SchedName = s.Scheduler
	if s.Persistence > 0 {
		out.Flags |= flagPersistent
		out.Timeout = uint32(s.Persistence / time.Second)
	}
	if s.Scheduler == "sh" || s.Scheduler == "mh" {
		out.Flags |= flagFallback
		if s.HashPort {
			out.Flags |= flagHashPort
		}
	}
	return out
}

func (d Destination) encode() *moby.Destination {
	out := &moby.Destination{Address: d.Address.Addr().AsSlice(), Port: d.Address.Port(), Weight: d.Weight, ConnectionFlags: moby.ConnectionFlagMasq}
	if d.Tunnel {
		out.ConnectionFlags = moby.ConnectionFlagTunnel
	} else if d.Direct {
		out.ConnectionFlags = moby.ConnectionFlagDirectRoute
	}
	return out
}

func sameService(have, want *moby.Service) bool {
	return have.SchedName == want.SchedName && have.Flags&^flagHashed == want.Flags &&
		have.Timeout == want.Timeout && have.Netmask == want.Netmask
}

func sameDestination(have, want *moby.Destination) bool {
	return have.Weight == want.Weight && have.ConnectionFlags&moby.ConnectionFlagFwdMask == want.ConnectionFlags &&
		have.UpperThreshold == want.UpperThreshold && have.LowerThreshold == want.LowerThreshold
}

func addrPort(ip net.IP, port uint16) netip.AddrPort {
	addr, _ := netip.AddrFromSlice(ip)
	return netip.AddrPortFrom(addr.Unmap(), port)
}
