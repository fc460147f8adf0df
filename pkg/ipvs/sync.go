package ipvs

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"time"

	moby "github.com/moby/ipvs"
	"golang.org/x/sys/unix"
)

// handshakeGrace is how long inactive connections keep an unlisted destination
// in the table. IPVS counts a handshake in progress as inactive, but also two
// minutes of TIME_WAIT, which is not worth waiting for.
const handshakeGrace = 3 * time.Second

// serviceSync is one run of Sync, Extend or Follow.
type serviceSync struct {
	*Table
	want    Service
	service *moby.Service
	prune   bool
	created bool
	// uncounted means that the destinations do not come from the kernel, and so have no counts of connections.
	uncounted bool
	changes   int
}

func (s *serviceSync) count(err error) error {
	if err == nil {
		s.changes++
	}
	return err
}

func (s *serviceSync) syncSettings() (exists bool, err error) {
	have, err := s.kernel.GetService(s.service)
	switch {
	case errors.Is(err, unix.ESRCH):
		err = s.count(s.kernel.NewService(s.service))
		exists, s.created = err == nil, err == nil
	case err != nil:
		return false, err
	case sameService(have, s.service):
		return true, nil
	default:
		exists, err = true, s.count(s.kernel.UpdateService(s.service))
	}
	if errors.Is(err, unix.ENOENT) {
		err = fmt.Errorf("%w %q: install the ip_vs_%[2]s module or choose another", ErrNoScheduler, s.want.Scheduler)
	}
	return exists, err
}

func (s *serviceSync) syncDestinations(have map[netip.AddrPort]*moby.Destination) error {
	// Give weight before taking any, so that the service turns no client away in between.
	listed := make(map[netip.AddrPort]bool, len(s.want.Destinations))
	var errs []error
	for _, weighted := range []bool{true, false} {
		for _, d := range s.want.Destinations {
			if (d.Weight > 0) != weighted {
				continue
			}
			if listed[d.Address] = true; d.stays(s.want.Key.Protocol) {
				if err := s.write(d, have[d.Address]); err != nil {
					errs = append(errs, err)
				}
				delete(have, d.Address)
			}
		}
	}
	for addr := range have {
		if !s.prune && !listed[addr] {
			delete(have, addr)
		}
	}
	return errors.Join(append(errs, s.retire(have, listed))...)
}

// write brings one destination up to date. current is nil if the kernel lacks it.
func (s *serviceSync) write(d Destination, current *moby.Destination) error {
	switch want := d.encode(); {
	case current == nil && d.Weight == 0 && d.Reserved:
		return s.reserve(want)
	case current == nil:
		return s.count(s.kernel.NewDestination(s.service, want))
	case !sameDestination(current, want):
		return s.count(s.kernel.UpdateDestination(s.service, want))
	}
	return nil
}

// reserve adds a destination of weight 0. mh gives a place only to one that has
// had some weight.
func (s *serviceSync) reserve(d *moby.Destination) error {
	weighted := *d
	weighted.Weight = 1
	if err := s.count(s.kernel.NewDestination(s.service, &weighted)); err != nil {
		return err
	}
	return s.count(s.kernel.UpdateDestination(s.service, d))
}

// retire stops new connections to the idle destinations, and removes those
// that have drained.
func (s *serviceSync) retire(idle map[netip.AddrPort]*moby.Destination, listed map[netip.AddrPort]bool) error {
	var errs []error
	stopped := s.uncounted
	for addr, d := range idle {
		switch {
		case s.want.Key.Protocol == UDP:
			errs = append(errs, s.count(s.kernel.DelDestination(s.service, d)))
			delete(idle, addr)
		case d.Weight != 0:
			d.Weight = 0
			errs = append(errs, s.count(s.kernel.UpdateDestination(s.service, d)))
			stopped = true
		}
	}
	if err := errors.Join(errs...); err != nil {
		return err
	}
	counts := idle
	if stopped && len(idle) > 0 { // Only a count taken at weight 0 can no longer rise.
		var err error
		if counts, err = s.destinations(); err != nil {
			return err
		}
	}

	unlisted, draining := map[netip.AddrPort]time.Time{}, false
	for addr := range idle {
		d := counts[addr]
		if d == nil {
			continue
		}
		busy := d.ActiveConnections+d.InactiveConnections > 0
		if !listed[addr] {
			since, ok := s.unlisted[s.want.Key][addr]
			if !ok {
				since = time.Now()
			}
			age := time.Since(since)
			if busy = busy && age < *cmp.Or(s.want.DrainTimeout, &s.drainTimeout) && (d.ActiveConnections > 0 || age < handshakeGrace); busy {
				unlisted[addr] = since
			}
		}
		if draining = draining || busy; !busy {
			errs = append(errs, s.kernel.DelDestination(s.service, d))
		}
	}
	if s.unlisted[s.want.Key] = unlisted; !draining {
		delete(s.unlisted, s.want.Key)
	}
	return errors.Join(errs...)
}

func (s *serviceSync) destinations() (map[netip.AddrPort]*moby.Destination, error) {
	if s.created { // so it has none
		return nil, nil
	}
	list, err := s.kernel.GetDestinations(s.service)
	if err != nil {
		return nil, fmt.Errorf("list destinations: %w", err)
	}
	byAddress := make(map[netip.AddrPort]*moby.Destination, len(list))
	for _, d := range list {
		byAddress[addrPort(d.Address, d.Port)] = d
	}
	return byAddress, nil
}
