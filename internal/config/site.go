package config

import (
	"fmt"
	"net/url"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/lbctl/lbctl/internal/haproxy"
	"github.com/lbctl/lbctl/pkg/informers"
)

// Site is what a VIP serves by host and path. The fields with no YAML name here are
// set by the translations of lbctl's predecessors alone.
type Site struct {
	Routes []Route `json:"routes,omitempty"`
	// Port and TLSPort are 0 for 80 and 443.
	Port    uint16 `json:"port,omitempty"`
	TLSPort uint16 `json:"tlsPort,omitempty"`
	// Certificates are paths. With none there is no TLS port.
	Certificates []string `json:"certificates,omitempty"`

	HSTS      bool         `json:"hsts,omitempty"`
	NoRoute   haproxy.Page `json:"noRoute,omitzero"`
	StatsPort uint16       `json:"statsPort,omitempty"`
	// Streams are plain TCP ports. Each has the number of its Target's port.
	Streams []Target `json:"streams,omitempty"`
}

// Route sends some requests to a Target.
type Route struct {
	// Host and Path are as in haproxy.Route.
	Host        string `json:"host,omitempty"`
	Path        string `json:"path,omitempty"`
	Target      Target `json:"target"`
	StripPrefix bool   `json:"stripPrefix,omitempty"`
	IgnoreCase  bool   `json:"ignoreCase,omitempty"`
	// Scheme limits it to "http" or "https".
	Scheme string `json:"scheme,omitempty"`
}

func (r Route) String() string {
	if r.Host+r.Path == "" {
		return "/"
	}
	return r.Host + r.Path
}

// Clashes reports whether two routes are for the same requests.
func (r Route) Clashes(other Route) bool {
	return r.Host == other.Host && r.Path == other.Path && r.Scheme == other.Scheme
}

// Target is one port of a Service.
type Target struct {
	Service informers.Name `json:"service"`
	// Port is a number or a name, or empty for the Service's only TCP port.
	Port string `json:"port,omitempty"`
	// Cookie names one that ties a client to its pod.
	Cookie string `json:"cookie,omitempty"`
	// Scheduler, if set, replaces the VIP's.
	Scheduler    string `json:"scheduler,omitempty"`
	ViaClusterIP bool   `json:"viaClusterIP,omitempty"`
}

func (t Target) String() string { return strings.TrimSuffix(t.Service.String()+":"+t.Port, ":") }

// AllServices returns the Services that the VIP uses in any way, some perhaps twice.
func (v VIP) AllServices() []informers.Name {
	names := slices.Clone(v.Services)
	for _, r := range v.Site.Routes {
		names = append(names, r.Target.Service)
	}
	for _, t := range v.Site.Streams {
		names = append(names, t.Service)
	}
	return names
}

// routes reads a list of routes. It leaves out the bad ones, whose faults spoil nothing else.
func (r *reader) routes(list *yaml.Node) (routes []Route) {
	for _, n := range items(list) {
		var (
			route  Route
			cookie bool
		)
		faults := len(r.errors)
		given := r.mapping(n, "{host: shop.example, path: /api, service: shop/api:80}", fields{
			"host":        one(r, &route.Host, ParseHost),
			"path":        one(r, &route.Path, ParsePrefix),
			"service":     one(r, &route.Target, parseTarget),
			"stripPrefix": one(r, &route.StripPrefix, parseBool),
			"cookie":      one(r, &cookie, parseBool),
		})
		switch {
		case len(r.errors) > faults:
		case !given["service"]:
			r.fail(n, "this route has no service; add one")
		case slices.ContainsFunc(routes, route.Clashes):
			r.fail(n, "there is already a route for %s; remove one, or give it another host or path", route)
		default:
			if cookie { // One for each Service, since a client may use several.
				route.Target.Cookie = "lbctl." + route.Target.Service.Namespace + "." + route.Target.Service.Name
			}
			routes = append(routes, route)
		}
		for i := faults; i < len(r.errors); i++ {
			r.errors[i].Route = true
		}
	}
	return routes
}

// keepRoutes adds the old routes that the new ones do not replace.
func keepRoutes(next, old []Route) []Route {
	kept := slices.DeleteFunc(slices.Clone(old), func(r Route) bool { return slices.ContainsFunc(next, r.Clashes) })
	return slices.Concat(next, kept)
}

var hostName = regexp.MustCompile(`^(\*\.)?[a-z0-9_]([-a-z0-9_.]{0,251}[a-z0-9_])?$`)

// ParseHost accepts a host name, or "*." and a domain.
func ParseHost(text string) (string, error) {
	if host := strings.TrimSuffix(strings.ToLower(trim(text)), "."); host == "" || host == "*" {
		return "", nil
	} else if hostName.MatchString(host) {
		return host, nil
	}
	return "", fmt.Errorf("%s is not a host name; write one like shop.example or \"*.example\", in ASCII, with no scheme, port or path", quote(text))
}

// ParsePrefix accepts the start of a URL path, and returns it as clients send it.
func ParsePrefix(text string) (string, error) {
	u, err := url.ParseRequestURI(strings.ReplaceAll(text, " ", "%20"))
	if text == "" {
		return "", nil
	} else if err != nil || !strings.HasPrefix(text, "/") || strings.ContainsAny(text, "?#*") || len(text) > 1024 {
		return "", fmt.Errorf("%s is not a path; write whole segments like /api, with no \"*\", query or control character, in up to 1024 bytes", quote(text))
	}
	return strings.TrimRight(u.EscapedPath(), "/"), nil
}

func parseTarget(text string) (t Target, err error) {
	name, port, hasPort := strings.Cut(text, ":")
	if t.Service, err = parseService(trim(name)); err != nil {
		return t, err
	}
	if t.Port = trim(port); hasPort && !dnsLabel.MatchString(t.Port) {
		return t, fmt.Errorf("%s is not a port; write the number or the name of one of the Service's", quote(t.Port))
	}
	return t, nil
}

func parseFilePath(text string) (string, error) {
	if !filepath.IsAbs(text) || strings.ContainsFunc(text, func(r rune) bool { return r < ' ' }) {
		return "", fmt.Errorf("%s is not an absolute path; mount the Secret into lbctl's Pod and name its folder, like /etc/lbctl/tls/shop", quote(text))
	}
	return filepath.Clean(text), nil
}

func parseProxyProtocol(text string) (int, error) {
	version, err := parseChoice("PROXY protocol version", "v"+strings.TrimPrefix(strings.ToLower(text), "v"), []string{"v1", "v2"})
	return map[string]int{"v1": 1, "v2": 2}[version], err
}

// checkProxying reports the fields that the VIP's method has no use for, and fills in
// what follows from the others.
func (r *reader) checkProxying(n *yaml.Node, vip *VIP, given map[string]bool) {
	if !given["method"] && given["routes"] {
		vip.Method = HTTP
	}
	if vip.Method == PROXY && vip.ProxyProtocol == 0 {
		vip.ProxyProtocol = 1
	}
	switch site := vip.Site; {
	case given["proxyProtocol"] && vip.Method != PROXY:
		r.fail(n, "proxyProtocol is for method PROXY; set that method, or remove the field")
	case given["routes"] && vip.Method != HTTP:
		r.fail(n, "routes are for method HTTP; set that method, or remove them")
	case !given["routes"] && (given["certificates"] || given["httpPort"] || given["httpsPort"]):
		r.fail(n, "certificates, httpPort and httpsPort are for routes; add one, such as {service: default/web}")
	case given["httpsPort"] && len(site.Certificates) == 0:
		r.fail(n, "httpsPort needs certificates; add them, or remove it")
	}
}
