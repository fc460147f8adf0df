package ipvs

import (
	"errors"
	"maps"
	"net/netip"
	"slices"
	"time"

	moby "github.com/moby/ipvs"
)

// ExpiryPause lets the kernel drop the connections of a deleted destination. It does so in
// the background, with expire_nodest_conn, and spares those whose destination is back before it gets to them.
const ExpiryPause = 50 * time.Millisecond

// Forget has the kernel forget the connections of some of the services' destinations. Those are gone
// for ExpiryPause, and then again for longer if a busy kernel has not got to their connections.
func (t *Table) Forget(keys []Key, forgets func(Key, netip.AddrPort, DestinationReading) bool) (err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for pause := ExpiryPause; len(keys) > 0 && err == nil && pause <= 8*ExpiryPause; pause *= 2 {
		keys, err = t.removeFor(pause, keys, forgets)
	}
	return err
}

// removeFor returns the services that had such a destination with connections.
func (t *Table) removeFor(pause time.Duration, keys []Key, forgets func(Key, netip.AddrPort, DestinationReading) bool) (_ []Key, err error) {
	removed := map[Key][]*moby.Destination{}
	for _, key := range keys {
		destinations, _ := t.kernel.GetDestinations(key.encode()) // A service that has gone has no connections.
		for _, d := range destinations {
			if d.ActiveConnections+d.InactiveConnections > 0 && forgets(key, addrPort(d.Address, d.Port), readingOf(d)) {
				err, removed[key] = errors.Join(err, t.kernel.DelDestination(key.encode(), d)), append(removed[key], d)
			}
		}
	}
	if len(removed) > 0 {
		time.Sleep(pause)
	}
	for key, destinations := range removed {
		for _, d := range destinations {
			err = errors.Join(err, t.kernel.NewDestination(key.encode(), d))
		}
	}
	return slices.Collect(maps.Keys(removed)), err
}
