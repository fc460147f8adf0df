package model

import (
	"net/netip"
	"strings"
	"time"
)

// Listener is one TCP port.
type Listener struct {
	Address netip.AddrPort
	// HTTP means that requests take the first of the Routes that fits. Otherwise
	// there is one, which takes every connection.
	HTTP   bool
	Routes []ProxyRoute
	// Certificates turn on TLS. Each is a PEM file with a chain and its key, or a
	// folder with tls.crt and tls.key. The first is for clients that fit none.
	Certificates []string
	HSTS         bool
	NoRoute      Page
	// Stats means that it serves HAProxy's statistics page, and nothing else.
	Stats bool
}

// ProxyRoute picks a Backend.
type ProxyRoute struct {
	// Host is in lower case. It may start with "*.", or be empty for all.
	Host string
	// Path matches whole segments. It has no slash at its end, so it is empty for all.
	Path       string
	IgnoreCase bool
	Backend    ProxyBackend
}

// Wildcard reports whether the route is for all hosts under a domain.
func (r ProxyRoute) Wildcard() bool { return strings.HasPrefix(r.Host, "*.") }

// ProxyBackend is a group of servers.
type ProxyBackend struct {
	// ID is any text. Backends with the same one must be equal.
	ID      string
	Balance Balance
	// Affinity is how long a client's address stays with its server.
	Affinity time.Duration
	// Cookie names one that ties an HTTP client to its server.
	Cookie string
	// Strip is how many bytes of the path give way to a slash.
	Strip int
	// ProxyProtocol is the version of the header that is sent, or 0 for none.
	ProxyProtocol int
	// Servers take new connections. Draining ones keep theirs for as long as they like.
	Servers, Draining []netip.AddrPort
	// DrainTimeout is as for a Balancer.
	DrainTimeout *time.Duration
}

// Balance is an algorithm that allows servers to come and go.
type Balance string

// The algorithms.
const (
	RoundRobin Balance = "roundrobin"
	LeastConn  Balance = "leastconn"
	SourceHash Balance = "source"
	First      Balance = "first"
	Random     Balance = "random"
)
