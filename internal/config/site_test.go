package config

import (
	"fmt"
	"strings"
	"testing"

	"github.com/lbctl/lbctl/internal/model"
)

func site(fields string) Result {
	return ParseFile([]byte("vips: [{address: 192.0.2.10, " + fields + "}]"))
}

func TestRoutesAsPeopleTypeThem(t *testing.T) {
	for route, want := range map[string]string{
		"service: web": "/ default/web", "host: Shop.Example., service: 'x/api : http'": "shop.example x/api:http", "host: '*', path: /, service: web:80": "/ default/web:80",
		"path: /a b/é/, service: web": "/a%20b/%C3%A9 default/web", "host: '*.example', path: /a%2Fb, service: web": "*.example/a%2Fb default/web",
	} {
		r := site("routes: {" + route + "}")
		if len(r.Errors) > 0 || r.VIPs[0].Method != model.HTTP || fmt.Sprint(r.VIPs[0].Site.Routes[0], r.VIPs[0].Site.Routes[0].Target) != want {
			t.Errorf("%s gave %+v", route, r)
		}
	}
}

func TestProxyMistakes(t *testing.T) {
	for fields, want := range map[string]string{
		"routes: {host: 'http://a', service: web}": "no scheme", "routes: {path: api, service: web}": "like /api", "routes: {path: '/a/*', service: web}": "whole segments",
		`routes: {path: "/a\nb", service: web}`: "control character", "routes: {path: /a}": "no service", "routes: [service: a, service: b]": "already a route for /",
		"method: NAT, routes: {service: web}": "for method HTTP", "proxyProtocol: v2": "for method PROXY", "method: PROXY, proxyProtocol: 3": "did you mean",
		"certificates: /a": "are for routes", "routes: {service: web}, certificates: shop": "mount the Secret", "routes: {service: web}, tls: /a": "certificates",
	} {
		if got := fmt.Sprint(site(fields).Errors); !strings.Contains(got, want) {
			t.Errorf("%s: got %s, want %q", fields, got, want)
		}
	}
}

func TestABadRouteStopsNoOther(t *testing.T) {
	last := site("routes: [{path: /a, service: a}, {path: /b, service: b}]").Config
	next, _ := site("routes: [{path: /a, service: A}, {path: /b, service: new}, {path: /c, service: c}]").Over(last)
	if got := fmt.Sprint(next.VIPs[0].AllServices()); got != "[default/new default/c default/a]" {
		t.Errorf("got %s", got)
	}
}
