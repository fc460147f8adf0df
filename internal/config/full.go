package config

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/lbctl/lbctl/internal/model"
)

// ParseFile parses the full form: a config file, or the ConfigMap's lbctl.yaml.
func ParseFile(data []byte) Result { return parseFile(data, newBudget(sourceLimits)) }

func parseFile(data []byte, b *budget) Result {
	roots, err := documents(data, b)
	if err != nil {
		return Result{Errors: []Error{*err}}
	}
	return parseFull(roots)
}

func parseFull(roots []*yaml.Node) Result {
	var (
		r      reader
		config model.Config
		lines  = map[netip.Addr]int{}
	)
	readVIPs := func(list *yaml.Node) {
		for _, n := range items(list) {
			faults := len(r.errors)
			vip := r.vip(n)
			if line, twice := lines[vip.Address]; twice && vip.Address.IsValid() {
				r.fail(n, "already listed on line %d; put all its services and ports in one entry", line)
			} else {
				lines[vip.Address] = n.Line
			}
			if slices.ContainsFunc(config.BGP.Peers, func(p model.BGPPeer) bool { return p.Address.Text == vip.Address.String() }) {
				r.fail(n, "it is the address of a BGP peer; choose one that nothing else uses")
			}
			if !r.invalidSince(faults) {
				config.VIPs = append(config.VIPs, vip)
			}
			for i := faults; i < len(r.errors); i++ {
				r.errors[i].VIP, r.errors[i].Services = vip.Address, vip.AllServices()
			}
		}
	}
	if len(roots) > 0 {
		var later []func() // They may name what is under bgp, and take the default method.
		afterBGP := func(read func(*yaml.Node)) func(*yaml.Node) {
			return func(n *yaml.Node) { later = append(later, func() { read(n) }) }
		}
		r.mapping(roots[0], "vips: [...]", fields{
			"vips":       afterBGP(readVIPs),
			"pools":      afterBGP(func(list *yaml.Node) { config.Pools = r.pools(list, config.BGP.Advertisements) }),
			"method":     one(&r, &r.method, parseDefaultMethod),
			"neighbours": many(&r, &config.Neighbours, parseAddress),
			"bgp":        func(n *yaml.Node) { config.BGP = r.bgp(n) },
		})
		for _, read := range later {
			read()
		}
	}
	if len(roots) > 1 {
		r.fail(roots[1], "a second YAML document starts here; remove the \"---\" and join the lists")
	}
	return Result{Config: config, Errors: r.errors, method: r.method}
}

func (r *reader) vip(n *yaml.Node) model.Entry {
	vip := model.Entry{Method: model.NAT, Scheduler: defaultScheduler}
	var ports []*yaml.Node // read last: they depend on the address
	faults := len(r.errors)
	given := r.mapping(n, "address: 192.0.2.10", fields{
		"address":      one(r, &vip.Address, parseAddress),
		"services":     many(r, &vip.Services, parseService),
		"method":       one(r, &vip.Method, parseMethod),
		"scheduler":    one(r, &vip.Scheduler, parseScheduler),
		"interface":    one(r, &vip.Interface, parseInterface),
		"sourceRanges": many(r, &vip.SourceRanges, parseSourceRange),
		"ports":        func(n *yaml.Node) { ports = items(n) },
		"check":        func(n *yaml.Node) { vip.Check = r.check(n) },

		"drainTimeout":   one(r, &vip.DrainTimeout, parseDrainTimeout),
		"routed":         one(r, &vip.Routed, parseBool),
		"announce":       one(r, &vip.Announce, parseAnnounce),
		"advertisements": many(r, &vip.Advertisements, listedIn(r.advertisements, "advertisement")),

		"proxyProtocol": one(r, &vip.ProxyProtocol, parseProxyProtocol),
		"routes":        func(n *yaml.Node) { vip.Site.Routes = r.routes(n) },
		"certificates":  many(r, &vip.Site.Certificates, parseFilePath),
		"httpPort":      one(r, &vip.Site.Port, parsePort),
		"httpsPort":     one(r, &vip.Site.TLSPort, parsePort),
	})
	if !given["method"] && !given["routes"] {
		vip.Method, vip.Defaulted = cmp.Or(r.method, model.NAT), true
	}
	if !r.invalidSince(faults) {
		r.checkProxying(n, &vip, given)
		r.checkAdvertisements(n, vip.Announce, vip.Advertisements)
	}
	for _, field := range []string{"ports", "sourceRanges", "check", "scheduler"} {
		if given[field] && vip.Method == model.Delegate {
			r.fail(n, "with method Delegate lbctl forwards nothing, so it has no use for %s; remove the field, or choose another method", field)
		}
	}
	if !given["address"] && !r.invalidSince(faults) {
		r.fail(n, "this entry has no address; add one, or remove the \"-\" that starts it")
	}
	if len(vip.SourceRanges) > 0 && len(vip.Services)+len(ports) == 0 && !given["routes"] && len(r.errors) == faults {
		r.fail(n, "sourceRanges guard served ports, and this VIP has none; add services or ports, or use the host's firewall")
	}
	// Two entries run together. Which VIPs are invalid cannot be told.
	if countKey(n, "address") > 1 {
		vip.Address = netip.Addr{}
	}
	lines := map[string]int{}
	for _, n := range ports {
		port := r.port(n, vip.Address)
		name := fmt.Sprintf("%d/%s", port.Port, port.Protocol)
		if line, twice := lines[name]; twice && port.Port != 0 {
			r.fail(n, "port %s is already claimed on line %d; list all its backends in one entry", name, line)
		}
		lines[name] = n.Line
		vip.Ports = append(vip.Ports, port)
	}
	return vip
}

// invalidSince reports whether any fault past the first few concerns more than a route.
func (r *reader) invalidSince(faults int) bool {
	return slices.ContainsFunc(r.errors[faults:], func(e Error) bool { return !e.Route })
}

func countKey(mapping *yaml.Node, key string) (count int) {
	for pair := range slices.Chunk(mapping.Content, 2) {
		if pair[0].Value == key {
			count++
		}
	}
	return count
}

func (r *reader) port(n *yaml.Node, vip netip.Addr) model.FixedPort {
	port := model.FixedPort{Protocol: model.TCP}
	faults := len(r.errors)
	given := r.mapping(n, "{port: 80, backends: [192.0.2.1:8080]}", fields{
		"port":     one(r, &port.Port, parsePort),
		"protocol": one(r, &port.Protocol, parseProtocol),
		"backends": many(r, &port.Backends, parseBackend),
	})
	if !given["port"] && len(r.errors) == faults {
		r.fail(n, "this entry has no port; add one")
	}
	for i, backend := range port.Backends {
		if backend.Port() == 0 {
			port.Backends[i] = netip.AddrPortFrom(backend.Addr(), port.Port)
		}
		if backend.Addr() == vip {
			r.fail(n, "backend %s is the VIP itself; list the servers' own addresses", backend.Addr())
		} else if vip.IsValid() && backend.Addr().Is4() != vip.Is4() {
			r.fail(n, "backend %s is not of the VIP's address family; give it a VIP of its own family", backend.Addr())
		}
	}
	slices.SortFunc(port.Backends, netip.AddrPort.Compare)
	port.Backends = slices.Compact(port.Backends)
	return port
}

// check reads "check: tcp" or the fields of a check.
func (r *reader) check(n *yaml.Node) model.Check {
	check := model.Check{Interval: time.Second, Timeout: time.Second, Rise: 2, Fall: 3}
	faults := len(r.errors)
	if readType := one(r, &check.Type, parseCheckType); n.Kind == yaml.ScalarNode {
		readType(n)
	} else {
		r.mapping(n, "type: http", fields{
			"type":     readType,
			"path":     one(r, &check.Path, parsePath),
			"interval": one(r, &check.Interval, parseDuration),
			"timeout":  one(r, &check.Timeout, parseDuration),
			"rise":     one(r, &check.Rise, parseCount),
			"fall":     one(r, &check.Fall, parseCount),
		})
	}
	switch {
	case len(r.errors) > faults:
	case check.Type == "":
		r.fail(n, "this check has no type; add type: tcp, http or https")
	case check.Type == "tcp" && check.Path != "":
		r.fail(n, "a tcp check has no path; remove the path, or use type: http")
	case check.Type != "tcp" && check.Path == "":
		check.Path = "/"
	}
	return check
}

// parseDefaultMethod takes those that suit any backend.
func parseDefaultMethod(text string) (model.Method, error) {
	word, err := parseChoice("default method", text, []string{string(model.NAT), string(model.DSR)})
	return model.Method(word), err
}
