package ipvs

import (
	"errors"
	"fmt"
	"net/netip"
	"sync"
	"time"

	moby "github.com/moby/ipvs"
	"golang.org/x/sys/unix"
)

// Table changes the kernel's IPVS table. Sync and Extend compare with what the
// kernel holds, so repeating one is safe and repairs outside changes. It is
// safe for concurrent use.
type Table struct {
	drainTimeout time.Duration

	mu     sync.Mutex // also guards kernel, whose calls steal each other's replies
	kernel Kernel
	// unlisted has an entry for each Service with a draining destination, and in it when each of those left the Service.
	unlisted map[Key]map[netip.AddrPort]time.Time
}

// NewTable returns a Table on kernel. A destination that is no longer listed
// keeps its connections, at weight 0, for at most drainTimeout.
func NewTable(kernel Kernel, drainTimeout time.Duration) *Table {
	return &Table{kernel: kernel, drainTimeout: drainTimeout, unlisted: map[Key]map[netip.AddrPort]time.Time{}}
}

// Keys lists the kernel's services, whoever made them. One that matches on a
// firewall mark has only its Mark.
func (t *Table) Keys() ([]Key, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	services, err := t.kernel.GetServices()
	if err != nil {
		return nil, fmt.Errorf("list IPVS services: %w", err)
	}
	var keys []Key
	for _, s := range services {
		if s.FWMark != 0 {
			keys = append(keys, Key{Mark: s.FWMark})
		} else {
			keys = append(keys, Key{Protocol: ProtocolOf(uint8(s.Protocol)), Address: addrPort(s.Address, s.Port)})
		}
	}
	return keys, nil
}

// Missing reports whether the kernel is sure that it has no such service.
func (t *Table) Missing(key Key) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	_, err := t.kernel.GetService(key.encode())
	return errors.Is(err, unix.ESRCH)
}

// Sync makes the kernel's service equal want. A destination that still has
// connections stays at weight 0, and a later Sync removes it. The count is of
// the writes made, leaving out removals of drained destinations.
func (t *Table) Sync(want Service) (changes int, err error) { return t.sync(want, true) }

// Extend is Sync for a caller whose knowledge may be out of date: it leaves
// alone the destinations that want does not list.
func (t *Table) Extend(want Service) (changes int, err error) { return t.sync(want, false) }

// Follow is Sync for a caller who knows what the last Sync of the service wanted. Where
// only destinations differ and none is draining, it writes at once, and reads the kernel only
// if that refuses. So it may leave an outside change in place.
func (t *Table) Follow(last, want Service) (changes int, err error) {
	settings := last
	settings.Destinations = want.Destinations
	if !settings.Equal(want) || t.Draining(want.Key) {
		return t.Sync(want)
	}
	have := make(map[netip.AddrPort]*moby.Destination, len(last.Destinations))
	for _, d := range last.Destinations {
		if d.stays(last.Key.Protocol) {
			have[d.Address] = d.encode()
		}
	}
	t.mu.Lock()
	s := &serviceSync{Table: t, want: want, service: want.encode(), prune: true, uncounted: true}
	err = s.syncDestinations(have)
	t.mu.Unlock()
	if err != nil {
		changes, err = t.Sync(want)
	}
	return s.changes + changes, err
}

// Draining reports whether the last Sync of a service left something for a later one to remove.
func (t *Table) Draining(key Key) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.unlisted[key] != nil
}

// Delete removes a service, if it exists.
func (t *Table) Delete(key Key) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if err := t.kernel.DelService(key.encode()); err != nil && !errors.Is(err, unix.ESRCH) {
		return fmt.Errorf("delete IPVS service %s: %w", key, err)
	}
	delete(t.unlisted, key)
	return nil
}

func (t *Table) sync(want Service, prune bool) (int, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	s := &serviceSync{Table: t, want: want, service: want.encode(), prune: prune}
	// A service whose settings the kernel refuses still follows its destinations.
	exists, err := s.syncSettings()
	if exists {
		have, failure := s.destinations()
		if failure == nil {
			failure = s.syncDestinations(have)
		}
		err = errors.Join(err, failure)
	}
	if err != nil {
		err = fmt.Errorf("IPVS service %s: %w", want.Key, err)
	}
	return s.changes, err
}
