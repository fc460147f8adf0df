package bgp

import (
	"net/netip"
	"os"
	"time"

	"github.com/lbctl/lbctl/internal/announce/bgp/bird"
	"github.com/lbctl/lbctl/internal/linux/host"
	"github.com/lbctl/lbctl/internal/linux/lan"
	"github.com/lbctl/lbctl/internal/model"
)

// Drivers are all that an Announcer touches. The simulator has its own.
type Drivers struct {
	Daemon Daemon
	Local  LocalRoutes
	Host   Host
	Nodes  Nodes
}

// Daemon speaks BGP; see bird.Daemon.
type Daemon interface {
	Apply(c bird.Config, forwarding bool) (changed bool, err error)
	States() (map[string]bird.State, error)
	Feed(patience time.Duration)
	Stop()
}

// LocalRoutes make the node take in packets for VIPs; see host.AnyIP.
type LocalRoutes interface {
	List() ([]netip.Addr, error)
	Add(netip.Addr) error
	Remove(netip.Addr) error
	EnsureStrictARP() error
}

// Host is the node's links and files. Its fields are those of packages host, lan and os.
type Host struct {
	Links      func() ([]model.Link, error)
	LinkTo     func(netip.Addr) (index int)
	FindRouter func(link string) (netip.Addr, error)
	ReadFile   func(name string) ([]byte, error)
}

// Linux returns the Host that this process runs on.
func Linux(links func() ([]model.Link, error)) Host {
	return Host{links, host.LinkTo, lan.FindRouter, os.ReadFile}
}

// Nodes is the heartbeats between the agents, and the demotions that they carry.
type Nodes interface {
	// Standing returns this node's heartbeat, the reasons for its demotion, and the heartbeats that it hears.
	Standing() (self model.Heartbeat, reasons string, heard []model.Heartbeat)
	SetRouting(model.Routing)
	// SetStopping demotes the node for good.
	SetStopping()
}
