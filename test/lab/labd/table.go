package main

import (
	"fmt"
	"slices"
	"time"

	moby "github.com/moby/ipvs"
	"golang.org/x/sys/unix"

	"github.com/lbctl/lbctl/test/lab/wire"
)

// AwaitEntry returns as soon as a host's IPVS table has a backend.
func (m *Machine) AwaitEntry(e wire.Entry, _ *bool) error {
	m.mu.Lock()
	var err error
	if m.tables[e.Host] == nil {
		m.tables[e.Host], err = moby.New("/run/netns/" + e.Host)
	}
	table := m.tables[e.Host]
	m.mu.Unlock()
	if err != nil {
		return err
	}
	service := &moby.Service{AddressFamily: unix.AF_INET, Protocol: unix.IPPROTO_TCP, Address: e.Service.Addr().AsSlice(), Port: e.Service.Port(), Netmask: 0xffffffff}
	for start := time.Now(); time.Since(start) < 90*time.Second; time.Sleep(max(time.Millisecond, time.Since(start)/50)) {
		list, _ := table.GetDestinations(service) // fails until the service is there
		if slices.ContainsFunc(list, func(d *moby.Destination) bool { return d.Address.Equal(e.Backend.AsSlice()) }) {
			return nil
		}
	}
	return fmt.Errorf("%s never got %s", e.Service, e.Backend)
}
