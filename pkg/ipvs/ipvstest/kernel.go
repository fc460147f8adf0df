// Package ipvstest has an in-memory ipvs.Kernel for tests.
package ipvstest

import (
	"fmt"
	"maps"
	"net"
	"slices"
	"strconv"

	moby "github.com/moby/ipvs"
	"golang.org/x/sys/unix"

	"github.com/lbctl/lbctl/pkg/ipvs"
)

// Kernel keeps state and refuses what Linux refuses, with the same errors. It
// has the schedulers rr, wlc and mh. The zero value is an empty table.
type Kernel struct {
	// Fail, if set, runs before every call; its error becomes the call's.
	Fail func() error
	// Writes counts the calls that would change the table.
	Writes int

	services map[string]*service
}

type service struct {
	moby.Service
	destinations map[string]*moby.Destination
}

func hostPort(ip net.IP, port uint16) string {
	return net.JoinHostPort(ip.String(), strconv.Itoa(int(port)))
}

func name(s *moby.Service) string {
	if s.FWMark != 0 {
		return fmt.Sprint("mark-", s.FWMark)
	}
	return fmt.Sprintf("%s/%s", hostPort(s.Address, s.Port), ipvs.ProtocolOf(uint8(s.Protocol)))
}

// Dump returns one sorted line for each service, such as
// "192.0.2.10:80/TCP rr 0s 10.0.0.1:8080=1". A "d" follows the weight of a
// destination with direct routing.
func (k *Kernel) Dump() []string {
	var lines []string
	for _, key := range slices.Sorted(maps.Keys(k.services)) {
		s := k.services[key]
		line := fmt.Sprintf("%s %s %ds", key, s.SchedName, s.Timeout)
		for _, addr := range slices.Sorted(maps.Keys(s.destinations)) {
			line += fmt.Sprintf(" %s=%d", addr, s.destinations[addr].Weight)
			if s.destinations[addr].ConnectionFlags == moby.ConnectionFlagDirectRoute {
				line += "d"
			}
		}
		lines = append(lines, line)
	}
	return lines
}

// SetConnections sets the connection counts of an existing destination.
func (k *Kernel) SetConnections(key ipvs.Key, destination string, active, inactive int) {
	d := k.services[key.String()].destinations[destination]
	d.ActiveConnections, d.InactiveConnections = active, inactive
}

// begin starts a call that makes the given number of writes.
func (k *Kernel) begin(writes int) (err error) {
	if k.Fail != nil {
		err = k.Fail()
	}
	k.Writes += writes
	return err
}

// with runs a call on an existing service.
func (k *Kernel) with(writes int, s *moby.Service, call func(*service) error) error {
	if err := k.begin(writes); err != nil {
		return err
	}
	if have := k.services[name(s)]; have != nil {
		return call(have)
	}
	return unix.ESRCH
}

func (s *service) configure(to *moby.Service) error {
	if !slices.Contains([]string{"rr", "wlc", "mh"}, to.SchedName) {
		return unix.ENOENT
	}
	if to.AddressFamily == unix.AF_INET6 && (to.Netmask < 1 || to.Netmask > 128) {
		return unix.EINVAL
	}
	s.Service = *to
	s.Flags |= 0x2 // "hashed"
	return nil
}

// GetServices implements ipvs.Kernel.
func (k *Kernel) GetServices() ([]*moby.Service, error) {
	if err := k.begin(0); err != nil {
		return nil, err
	}
	var list []*moby.Service
	for _, s := range k.services {
		list = append(list, new(s.Service))
	}
	return list, nil
}

// GetService implements ipvs.Kernel.
func (k *Kernel) GetService(s *moby.Service) (found *moby.Service, err error) {
	err = k.with(0, s, func(have *service) error {
		found = new(have.Service)
		return nil
	})
	return found, err
}

// NewService implements ipvs.Kernel.
func (k *Kernel) NewService(s *moby.Service) error {
	if err := k.begin(1); err != nil {
		return err
	}
	if k.services[name(s)] != nil {
		return unix.EEXIST
	}
	added := &service{destinations: map[string]*moby.Destination{}}
	if err := added.configure(s); err != nil {
		return err
	}
	if k.services == nil {
		k.services = map[string]*service{}
	}
	k.services[name(s)] = added
	return nil
}

// UpdateService implements ipvs.Kernel.
func (k *Kernel) UpdateService(s *moby.Service) error {
	return k.with(1, s, func(have *service) error { return have.configure(s) })
}

// DelService implements ipvs.Kernel.
func (k *Kernel) DelService(s *moby.Service) error {
	return k.with(1, s, func(*service) error {
		delete(k.services, name(s))
		return nil
	})
}

// GetDestinations implements ipvs.Kernel.
func (k *Kernel) GetDestinations(s *moby.Service) (list []*moby.Destination, err error) {
	err = k.with(0, s, func(have *service) error {
		for _, d := range have.destinations {
			list = append(list, new(*d))
		}
		return nil
	})
	return list, err
}

// NewDestination implements ipvs.Kernel.
func (k *Kernel) NewDestination(s *moby.Service, d *moby.Destination) error {
	return k.with(1, s, func(have *service) error {
		if have.destinations[hostPort(d.Address, d.Port)] != nil {
			return unix.EEXIST
		}
		have.destinations[hostPort(d.Address, d.Port)] = new(*d)
		return nil
	})
}

// UpdateDestination implements ipvs.Kernel.
func (k *Kernel) UpdateDestination(s *moby.Service, d *moby.Destination) error {
	return k.with(1, s, func(have *service) error {
		old := have.destinations[hostPort(d.Address, d.Port)]
		if old == nil {
			return unix.ENOENT
		}
		old.Weight, old.ConnectionFlags = d.Weight, d.ConnectionFlags
		old.UpperThreshold, old.LowerThreshold = d.UpperThreshold, d.LowerThreshold
		return nil
	})
}

// DelDestination implements ipvs.Kernel.
func (k *Kernel) DelDestination(s *moby.Service, d *moby.Destination) error {
	return k.with(1, s, func(have *service) error {
		if have.destinations[hostPort(d.Address, d.Port)] == nil {
			return unix.ENOENT
		}
		delete(have.destinations, hostPort(d.Address, d.Port))
		return nil
	})
}
