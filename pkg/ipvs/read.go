package ipvs

import (
	"errors"
	"fmt"
	"net/netip"

	moby "github.com/moby/ipvs"
	"golang.org/x/sys/unix"
)

// Reading is what the kernel has of one service.
type Reading struct {
	// Connections counts those ever scheduled, and wraps at 2^32.
	Connections       uint32
	BytesIn, BytesOut uint64
	Destinations      map[netip.AddrPort]DestinationReading
}

// DestinationReading is what the kernel has of one destination.
type DestinationReading struct {
	Weight int
	// Active counts established connections, or for UDP the live flows.
	Active int
	// Direct is as in Destination. Connections and BytesOut are as in Reading, and lag by up to 2 s.
	Direct      bool
	Connections uint32
	BytesOut    uint64
}

// Read returns nil if the kernel has no such service.
func (t *Table) Read(key Key) (*Reading, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	s := &serviceSync{Table: t, service: key.encode()}
	service, err := t.kernel.GetService(s.service)
	if errors.Is(err, unix.ESRCH) {
		return nil, nil
	} else if err != nil {
		return nil, fmt.Errorf("read IPVS service %s: %w", key, err)
	}
	r := &Reading{service.Stats.Connections, service.Stats.BytesIn, service.Stats.BytesOut, map[netip.AddrPort]DestinationReading{}}
	destinations, err := s.destinations()
	for addr, d := range destinations {
		if key.Protocol == UDP {
			d.ActiveConnections += d.InactiveConnections
		}
		r.Destinations[addr] = readingOf(d)
	}
	return r, err
}

func readingOf(d *moby.Destination) DestinationReading {
	return DestinationReading{d.Weight, d.ActiveConnections, d.ConnectionFlags&moby.ConnFwdMask != moby.ConnFwdMasq, d.Stats.Connections, d.Stats.BytesOut}
}
