package ipvs

import (
	"errors"
	"net/netip"
	"time"

	moby "github.com/moby/ipvs"
	"golang.org/x/sys/unix"
)

// ExpiryPause lets the kernel drop the connections of a deleted destination. It does so in
// the background, with expire_nodest_conn, and spares those whose destination is back before it gets to them.
const ExpiryPause = 50 * time.Millisecond

// Forget has the kernel forget the connections of some of the services' destinations. Those are gone for ExpiryPause.
func (t *Table) Forget(keys []Key, forgets func(Key, netip.AddrPort, DestinationReading) bool) (err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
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
		time.Sleep(ExpiryPause)
	}
	for key, destinations := range removed {
		for _, d := range destinations {
			err = errors.Join(err, t.kernel.NewDestination(key.encode(), d))
		}
	}
	return err
}

// AddDraining adds a destination of weight 0 to a service, unless it is there. Like any that is not listed, it stays until it has drained.
func (t *Table) AddDraining(key Key, d Destination) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	d.Weight = 0
	if err := t.kernel.NewDestination(key.encode(), d.encode()); !errors.Is(err, unix.EEXIST) {
		return err
	}
	return nil
}
