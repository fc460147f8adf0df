package config

import (
	"fmt"
	"net/url"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/lbctl/lbctl/internal/model"
)

// match is the requests that a route is for. No two routes of a VIP have the same.
type match struct{ scheme, host, path string }

func matchOf(r model.Route) match { return match{r.Scheme, r.Host, r.Path} }

// routes reads a list of routes. It leaves out the bad ones, and the rest stay valid.
func (r *reader) routes(list *yaml.Node) (routes []model.Route) {
	taken := map[match]bool{}
	for _, n := range items(list) {
		var (
			route  model.Route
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
		case taken[matchOf(route)]:
			r.fail(n, "there is already a route for %s; remove one, or give it another host or path", route)
		default:
			if cookie { // One for each Service, since a client may use several.
				route.Target.Cookie = "lbctl." + route.Target.Service.Namespace + "." + route.Target.Service.Name
			}
			routes, taken[matchOf(route)] = append(routes, route), true
		}
		for i := faults; i < len(r.errors); i++ {
			r.errors[i].Route = true
		}
	}
	return routes
}

// keepRoutes adds the old routes that the new ones do not replace.
func keepRoutes(next, old []model.Route) []model.Route {
	replaced := make(map[match]bool, len(next))
	for _, r := range next {
		replaced[matchOf(r)] = true
	}
	kept := slices.DeleteFunc(slices.Clone(old), func(r model.Route) bool { return replaced[matchOf(r)] })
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

func parseTarget(text string) (t model.Target, err error) {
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
func (r *reader) checkProxying(n *yaml.Node, vip *model.Entry, given map[string]bool) {
	if !given["method"] && given["routes"] {
		vip.Method = model.HTTP
	}
	if vip.Method == model.PROXY && vip.ProxyProtocol == 0 {
		vip.ProxyProtocol = 1
	}
	switch site := vip.Site; {
	case given["proxyProtocol"] && vip.Method != model.PROXY:
		r.fail(n, "proxyProtocol is for method PROXY; set that method, or remove the field")
	case given["routes"] && vip.Method != model.HTTP:
		r.fail(n, "routes are for method HTTP; set that method, or remove them")
	case !given["routes"] && (given["certificates"] || given["httpPort"] || given["httpsPort"]):
		r.fail(n, "certificates, httpPort and httpsPort are for routes; add one, such as {service: default/web}")
	case given["httpsPort"] && len(site.Certificates) == 0:
		r.fail(n, "httpsPort needs certificates; add them, or remove it")
	}
}
