// Package haproxy renders HAProxy's config and runs HAProxy as a supervised child.
// Listeners change by a reload, and servers through the runtime API.
package haproxy

import (
	"crypto/sha256"
	"fmt"
	"net/netip"
	"regexp"
	"slices"
	"strings"
	"time"
)

// Listener is one TCP port.
type Listener struct {
	Address netip.AddrPort
	// HTTP means that requests take the first of the Routes that fits. Otherwise
	// there is one, which takes every connection.
	HTTP   bool
	Routes []Route
	// Certificates turn on TLS. Each is a PEM file with a chain and its key, or a
	// folder with tls.crt and tls.key. The first is for clients that fit none.
	Certificates []string
	HSTS         bool
	NoRoute      Page
	// Stats means that it serves HAProxy's statistics page, and nothing else.
	Stats bool
}

// Page is a fixed answer. The zero value is a plain 404.
type Page struct {
	Status int    `json:"status,omitempty"`
	Page   string `json:"page,omitempty"`
}

// MaxPage is the longest Page that fits in HAProxy's buffer.
const MaxPage = 15000

// Route picks a Backend.
type Route struct {
	// Host is in lower case. It may start with "*.", or be empty for all.
	Host string
	// Path matches whole segments. It has no slash at its end, so it is empty for all.
	Path       string
	IgnoreCase bool
	Backend    Backend
}

// Wildcard reports whether the route is for all hosts under a domain.
func (r Route) Wildcard() bool { return strings.HasPrefix(r.Host, "*.") }

// Balance is an algorithm that allows servers to come and go.
type Balance string

// The algorithms.
const (
	RoundRobin Balance = "roundrobin"
	LeastConn  Balance = "leastconn"
	Source     Balance = "source"
	First      Balance = "first"
	Random     Balance = "random"
)

// Backend is a group of servers.
type Backend struct {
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
}

var unplain = regexp.MustCompile(`[^A-Za-z0-9.]+`)

// identifier turns any text into a name that needs no quoting and is still of help in a log.
func identifier(text string) string {
	readable, sum := strings.Trim(unplain.ReplaceAllString(text, "_"), "_"), sha256.Sum256([]byte(text))
	return fmt.Sprintf("%.60s-%x", readable, sum[:6])
}

// Name is the listener's in HAProxy.
func (l Listener) Name() string { return identifier("on " + l.Address.String()) }

// Bind is the listener's address as HAProxy writes it.
func (l Listener) Bind() string { return address(l.Address) }

// Name is the backend's in HAProxy.
func (b Backend) Name() string { return identifier("to " + b.ID) }

// Server is the name and the settings of one of the backend's servers.
func (b Backend) Server(addr netip.AddrPort) string {
	return serverName(addr) + " " + address(addr) + map[int]string{1: " send-proxy", 2: " send-proxy-v2"}[b.ProxyProtocol]
}

func serverName(addr netip.AddrPort) string {
	return fmt.Sprintf("%s:%d", addr.Addr().WithZone(""), addr.Port())
}

func address(addr netip.AddrPort) string {
	if addr.Addr().Is4() {
		return "ipv4@" + serverName(addr)
	}
	return "ipv6@" + serverName(addr)
}

// shape returns the listeners without what the runtime API can change.
func shape(listeners []Listener) []Listener {
	listeners = slices.Clone(listeners)
	for i := range listeners {
		routes := slices.Clone(listeners[i].Routes)
		for j := range routes {
			routes[j].Backend.Servers, routes[j].Backend.Draining = nil, nil
		}
		listeners[i].Routes = routes
	}
	return listeners
}

// backend is a Backend with what it takes from its listener.
type backend struct {
	Backend
	HTTP bool
}

// backendsOf returns each backend once.
func backendsOf(listeners []Listener) (backends []backend) {
	seen := map[string]bool{}
	for _, l := range listeners {
		for _, r := range l.Routes {
			if !seen[r.Backend.ID] {
				seen[r.Backend.ID] = true
				backends = append(backends, backend{r.Backend, l.HTTP})
			}
		}
	}
	return backends
}
