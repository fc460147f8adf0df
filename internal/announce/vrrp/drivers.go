package vrrp

import (
	"context"
	"net/netip"
	"time"

	"github.com/lbctl/lbctl/internal/linux/firewall"
	"github.com/lbctl/lbctl/internal/linux/host"
	"github.com/lbctl/lbctl/internal/linux/lan"
	"github.com/lbctl/lbctl/internal/model"
	"github.com/lbctl/lbctl/internal/peer"
	"github.com/lbctl/lbctl/pkg/keepalived"
)

// Drivers are all that an Announcer touches. The simulator has its own.
type Drivers struct {
	NewDaemon  func(keepalived.Options) (Daemon, error)
	Host       Host
	Adverts    Adverts
	Heartbeats peer.Transport
	Pinger     Pinger
	// Screen is nil if the Daemon ignores other clusters' adverts by itself.
	Screen Screen
}

// Pinger is a lan.Pinger.
type Pinger interface {
	Send(netip.Addr)
	Answers() map[netip.Addr]int
	Close()
}

// Screen keeps other clusters' adverts from the Daemon; see firewall.AdvertScreen.
type Screen interface {
	Ensure([]firewall.Election) error
}

// Daemon speaks VRRP; see keepalived.Daemon.
type Daemon interface {
	Apply(context.Context, []keepalived.Instance) (changed bool, err error)
	Stop()
	States() map[keepalived.ID]keepalived.State
	SetEligible(keepalived.ID, bool) error
	SetPenalty(points uint8) error
	Feed(patience time.Duration)
}

// Host is the node's links and addresses; see packages host and lan.
type Host interface {
	Links() ([]model.Link, error)
	// WatchLinks calls onChange whenever Links may have changed, until ctx ends.
	WatchLinks(ctx context.Context, onChange func()) error
	Probe(link string, addresses []netip.Addr) lan.Answers
	Neighbours(link string, except []netip.Addr, limit int) []netip.Addr
	Listen(link string, peers []netip.Addr) (lan.Reception, error)
	Announce(link string, addresses []netip.Addr) error

	Addresses(match func(netip.Addr) bool) ([]host.Address, error)
	Renew([]host.Address, time.Duration) error
	Remove(host.Address) error
	Delivered(host.Address) bool
}

// Adverts listens to VRRP beside the Daemon; see lan.Adverts.
type Adverts interface {
	Join(link string) error
	Speakers() []lan.Speaker
	LastHeard(link string, vrid uint8) time.Time
	Contender(match func(lan.Speaker) bool) (lan.Speaker, bool)
	Close() error
}

// OpenDrivers opens those of a real node. name is that of the installation.
func OpenDrivers(name string, heartbeatPort uint16) (d Drivers, err error) {
	if d.Pinger, err = lan.NewPinger(); err != nil {
		return d, err
	}
	if keepalived.AcceptsAnyAnchor() {
		d.Screen = firewall.NewAdvertScreen(name)
	}
	d.Host, d.NewDaemon = Linux{}, func(o keepalived.Options) (Daemon, error) { return keepalived.New(o) }
	if d.Adverts, err = lan.ListenAdverts(); err != nil {
		return d, err
	}
	d.Heartbeats, err = peer.ListenUDP(netip.AddrPortFrom(netip.IPv6Unspecified(), heartbeatPort))
	return d, err
}

// Linux is the Host that this process runs on.
type Linux struct{}

// Links implements Host.
func (Linux) Links() ([]model.Link, error) {
	found, err := host.Links()
	links := make([]model.Link, len(found))
	for i, link := range found {
		links[i] = model.Link(link)
	}
	return links, err
}

// WatchLinks implements Host.
func (Linux) WatchLinks(ctx context.Context, onChange func()) error {
	return host.WatchLinks(ctx, onChange)
}

// Probe implements Host.
func (Linux) Probe(link string, addresses []netip.Addr) lan.Answers {
	return lan.Probe(link, addresses)
}

// Neighbours implements Host.
func (Linux) Neighbours(link string, except []netip.Addr, limit int) []netip.Addr {
	return lan.Neighbours(link, except, limit)
}

// Listen implements Host.
func (Linux) Listen(link string, peers []netip.Addr) (lan.Reception, error) {
	return lan.Listen(link, peers)
}

// Announce implements Host.
func (Linux) Announce(link string, addresses []netip.Addr) error {
	return lan.Announce(link, addresses)
}

// Addresses implements Host.
func (Linux) Addresses(match func(netip.Addr) bool) ([]host.Address, error) {
	return host.Addresses(match)
}

// Renew implements Host.
func (Linux) Renew(addresses []host.Address, lifetime time.Duration) error {
	return host.Renew(addresses, lifetime)
}

// Remove implements Host.
func (Linux) Remove(a host.Address) error { return a.Remove() }

// Delivered implements Host.
func (Linux) Delivered(a host.Address) bool { return a.Delivered() }
