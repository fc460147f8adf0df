package plan

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strconv"

	"github.com/lbctl/lbctl/internal/model"
	"github.com/lbctl/lbctl/internal/model/problem"
)

// balances are the nearest that HAProxy has to IPVS's schedulers, but for round robin.
var balances = map[string]model.Balance{
	"lc": model.LeastConn, "wlc": model.LeastConn, "sed": model.LeastConn, "nq": model.LeastConn,
	"sh": model.SourceHash, "mh": model.SourceHash, "fo": model.First, "ovf": model.First, "twos": model.Random,
}

// proxyBackend has HAProxy do what IPVS would for a weighed port.
func proxyBackend(id string, p model.Port) model.ProxyBackend {
	b := model.ProxyBackend{ID: id, Balance: cmp.Or(balances[p.Scheduler], model.RoundRobin), Affinity: p.Persistence, DrainTimeout: p.DrainTimeout}
	for _, d := range p.Destinations {
		if d.Weight > 0 {
			b.Servers = append(b.Servers, d.Address)
		} else {
			b.Draining = append(b.Draining, d.Address)
		}
	}
	return b
}

// addProxy gives a whole port to HAProxy.
func addProxy(p *model.Port, c claim) {
	backend, http := proxyBackend(p.Key.Address.String(), *p), c.request.Method == model.HTTP
	if c.request.Method == model.PROXY {
		backend.ProxyProtocol = c.request.ProxyProtocol
	}
	for i := range p.Backends {
		p.Backends[i].Pool = backend.ID
	}
	p.Proxy, p.Direct, p.Near = &model.Listener{Address: p.Key.Address, HTTP: http, Routes: []model.ProxyRoute{{Backend: backend}}}, false, nil
}

// siteClaims returns the ports of a VIP's routes and streams.
func (v *draft) siteClaims(entry model.Entry, request model.Request, in model.Snapshot) (claims []claim) {
	site := entry.Site
	listen := func(number uint16, l model.Listener, backends []model.Backend) {
		p := v.port(model.TCP, number, request)
		l.Address, p.Proxy, p.Method, p.Backends = p.Key.Address, &l, model.HTTP, backends
		claims = append(claims, claim{port: p})
	}
	if len(site.Routes) > 0 || v.Address.IsUnspecified() {
		plain, secure, backends := v.routes(site, request, in)
		listen(cmp.Or(site.Port, 80), model.Listener{HTTP: true, Routes: plain, NoRoute: site.NoRoute}, backends)
		if len(site.Certificates) > 0 {
			listen(cmp.Or(site.TLSPort, 443), model.Listener{HTTP: true, Routes: secure, NoRoute: site.NoRoute, Certificates: site.Certificates, HSTS: site.HSTS}, backends)
		}
	}
	if site.StatsPort != 0 {
		listen(site.StatsPort, model.Listener{Stats: true}, nil)
	}
	request.Method = model.PROXY
	for _, target := range site.Streams {
		if c, found := v.target(target, request, in); found {
			claims = append(claims, c)
		}
	}
	return claims
}

// routes returns those of each scheme, with the longest host first, and then the longest path.
func (v *draft) routes(site model.Site, request model.Request, in model.Snapshot) (plain, secure []model.ProxyRoute, backends []model.Backend) {
	for _, r := range site.Routes {
		var weighed model.Port // With no backends the route answers 503, rather than leave its requests to another.
		if c, found := v.target(r.Target, request, in); found {
			c.port.Key.Address = netip.AddrPortFrom(v.Address, cmp.Or(site.Port, 80))
			weighed = v.weigh(c, in)
		}
		route := model.ProxyRoute{Host: r.Host, Path: r.Path, IgnoreCase: r.IgnoreCase, Backend: proxyBackend(fmt.Sprint(v.Address, " ", r, " ", r.Scheme), weighed)}
		if route.Backend.Cookie = r.Target.Cookie; r.StripPrefix && r.Path != "" {
			route.Backend.Strip = len(r.Path) + len("/")
		}
		for _, b := range weighed.Backends {
			b.Route, b.Pool = r.String(), route.Backend.ID
			backends = append(backends, b)
		}
		if r.Scheme != "https" {
			plain = append(plain, route)
		}
		if r.Scheme != "http" {
			secure = append(secure, route)
		}
	}
	length := func(r model.ProxyRoute) int {
		return len(r.Host) + map[bool]int{false: 1000}[r.Wildcard() || r.Host == ""]
	}
	for _, routes := range [][]model.ProxyRoute{plain, secure} {
		slices.SortStableFunc(routes, func(a, b model.ProxyRoute) int { return cmp.Or(length(b)-length(a), len(b.Path)-len(a.Path)) })
	}
	return plain, secure, backends
}

// target returns a claim to the number of a Target's port.
func (v *draft) target(t model.Target, request model.Request, in model.Snapshot) (c claim, found bool) {
	service, found := v.service(t.Service, in)
	if !found {
		return c, false
	}
	ports := slices.DeleteFunc(slices.Clone(service.Ports), func(p model.ServicePort) bool {
		return p.Protocol != string(model.TCP) || t.Port != "" && t.Port != p.Name && t.Port != strconv.Itoa(int(p.Number))
	})
	if len(ports) != 1 {
		v.reportOn(t.Service, problem.ServiceMissing, v.Address, "%s fits %d of the Service's TCP ports; name one of them, as in %s:80", t, len(ports), t.Service)
		return c, false
	}
	request.Scheduler = cmp.Or(t.Scheduler, request.Scheduler)
	c = claim{port: v.port(model.TCP, ports[0].Number, request), request: request}
	c.port.Owner, c.port.Persistence = t.Service, service.Affinity

	if t.ViaClusterIP && service.ClusterIP.IsValid() {
		c.backends = map[netip.AddrPort]backend{netip.AddrPortFrom(service.ClusterIP, ports[0].Number): {tier: ready}}
	} else if c.backends = podBackends(service.Slices, ports[0], v.Address, in.Nodes); len(c.backends) == 0 {
		// Unlike IPVS, a proxy can cross to the other family.
		other := map[bool]netip.Addr{true: netip.IPv6Unspecified(), false: netip.IPv4Unspecified()}[v.Address.Is4()]
		c.backends = podBackends(service.Slices, ports[0], other, in.Nodes)
	}
	v.checkTargetPort(t.Service, service, ports[0], v.Address, len(c.backends))
	v.screen(t.Service, c.backends, in)
	return c, true
}
