package haproxy

import (
	"crypto/sha256"
	"fmt"
	"net/netip"
	"regexp"
	"slices"
	"strings"

	"github.com/lbctl/lbctl/internal/model"
)

var unplain = regexp.MustCompile(`[^A-Za-z0-9.]+`)

// identifier turns any text into a name that needs no quoting and is still of help in a log.
func identifier(text string) string {
	readable, sum := strings.Trim(unplain.ReplaceAllString(text, "_"), "_"), sha256.Sum256([]byte(text))
	return fmt.Sprintf("%.60s-%x", readable, sum[:6])
}

func listenerName(l model.Listener) string { return identifier("on " + l.Address.String()) }

func backendName(id string) string { return identifier("to " + id) }

// serverLine is the name and the settings of one of a backend's servers.
func serverLine(b model.ProxyBackend, addr netip.AddrPort) string {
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
func shape(listeners []model.Listener) []model.Listener {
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
	model.ProxyBackend
	HTTP bool
}

// backendsOf returns each backend once.
func backendsOf(listeners []model.Listener) (backends []backend) {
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
