package legacy

import (
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/lbctl/lbctl/internal/config"
	"github.com/lbctl/lbctl/internal/model"
)

// AnnotationPrefix starts the annotations of service-loadbalancer.
const AnnotationPrefix = "serviceloadbalancer/lb."

var algorithms = map[string]string{"roundrobin": "rr", "leastconn": "lc", "first": "fo", "source": "sh"}

// ParseAlgorithm returns the scheduler that stands for one of HAProxy's algorithms.
func ParseAlgorithm(text string) (scheduler string, err error) {
	if scheduler = algorithms[strings.ToLower(strings.TrimSpace(text))]; scheduler == "" {
		err = fmt.Errorf("%q is no algorithm; use one of %s", text, strings.Join(slices.Sorted(maps.Keys(algorithms)), ", "))
	}
	return scheduler, err
}

// ParseTCPServices reads "name:port,...".
func ParseTCPServices(text string) (ports map[string][]uint16, err error) {
	ports = map[string][]uint16{}
	for _, item := range strings.Fields(strings.ReplaceAll(text, ",", " ")) {
		name, number, _ := strings.Cut(item, ":")
		port, err := strconv.ParseUint(number, 10, 16)
		if err != nil || port == 0 || name == "" {
			return nil, fmt.Errorf("%q is not a Service and its port; write them like mysql:3306,redis:6379", item)
		}
		ports[name] = append(ports[name], uint16(port))
	}
	return ports, nil
}

// ServiceLB is how service-loadbalancer was started.
type ServiceLB struct {
	// Site has all but the routes and the streams.
	Site          model.Site
	Scheduler     string
	TCPServices   map[string][]uint16
	TargetService string
	ViaClusterIP  bool
}

// Services is the part of a cluster that Translate reads.
type Services interface {
	ServiceNames() []model.Name
	Service(model.Name) (model.Service, bool)
	Slices(model.Name) []model.Slice
}

// Translate exposes the Services on all the node's addresses. A Service's bad
// annotation is reported and left out, and a path goes to the first Service with a ready pod.
func (s ServiceLB) Translate(cluster Services) config.Result {
	t := translation{vip: model.Entry{Address: netip.IPv4Unspecified(), Method: model.HTTP, Scheduler: s.Scheduler, Site: s.Site}, taken: map[model.Route]model.Name{}}
	var served, idle []model.Name
	for _, name := range cluster.ServiceNames() {
		if slices.ContainsFunc(cluster.Slices(name), func(s model.Slice) bool {
			return slices.ContainsFunc(s.Endpoints, func(e model.Endpoint) bool { return e.Ready })
		}) {
			served = append(served, name)
		} else {
			idle = append(idle, name)
		}
	}
	suffix := func(p model.ServicePort) string { return strings.TrimSuffix(fmt.Sprint(":", p.Number), ":80") }
	for _, name := range append(served, idle...) {
		service, _ := cluster.Service(name)
		if service.LoadBalancer != nil || s.TargetService != "" && s.TargetService != name.Name && s.TargetService != name.String() {
			continue
		}
		t.service = name
		wish := t.annotations(service.Annotations, len(s.Site.Certificates) > 0)
		for _, port := range slices.SortedFunc(slices.Values(service.Ports), func(a, b model.ServicePort) int { return strings.Compare(suffix(a), suffix(b)) }) {
			wish.Target.Service, wish.Target.Port, wish.Target.ViaClusterIP = name, fmt.Sprint(port.Number), s.ViaClusterIP
			switch {
			case port.Protocol != "TCP":
			case slices.Contains(s.TCPServices[name.Name], port.Number):
				t.vip.Site.Streams = append(t.vip.Site.Streams, wish.Target)
			default:
				t.expose(wish, "/"+name.Name+suffix(port))
			}
		}
	}
	// Their order must not follow the pods, or HAProxy would be reloaded for them.
	slices.SortStableFunc(t.vip.Site.Routes, func(a, b model.Route) int { return a.Target.Service.Compare(b.Target.Service) })
	slices.SortStableFunc(t.vip.Site.Streams, func(a, b model.Target) int { return a.Service.Compare(b.Service) })
	return config.Result{Config: model.Config{VIPs: []model.Entry{t.vip}}, Errors: t.errors}
}

type translation struct {
	vip     model.Entry
	service model.Name
	taken   map[model.Route]model.Name
	errors  []config.Error
}

// wish is what a Service's annotations ask for.
type wish struct {
	model.Route
	prefixes []string
}

func (t *translation) fail(format string, args ...any) {
	t.errors = append(t.errors, config.Error{Advisory: true, Message: fmt.Sprint("Service ", t.service, ": ") + fmt.Sprintf(format, args...)})
}

func (t *translation) annotations(all map[string]string, haveTLS bool) (w wish) {
	w.Scheme = "http"
	for _, name := range slices.Sorted(maps.Keys(all)) {
		var (
			on  bool
			err error
		)
		text := strings.TrimSpace(all[name])
		switch name {
		case "algorithm":
			w.Target.Scheduler, err = ParseAlgorithm(text)
		case "host":
			w.Host, err = config.ParseHost(text)
		case "aclMatch":
			w.prefixes, w.IgnoreCase, err = parseACL(text)
		case "cookie-sticky-session":
			if on, err = parseBool(text); on {
				w.Target.Cookie = "SERVERID"
			}
		case "sslTerm": // In doubt it stays off the plain port.
			if on, err = parseBool(text); on || err != nil {
				w.Scheme = "https"
			}
			if on && !haveTLS {
				err = errors.New("it is not served, since there is no --ssl-cert; add one")
			}
		}
		if err != nil {
			t.fail("annotation %s%s: %v", AnnotationPrefix, name, err)
		}
	}
	if w.Scheme != "https" {
		w.prefixes, w.IgnoreCase = nil, false
	}
	return w
}

func parseBool(text string) (bool, error) {
	on, err := strconv.ParseBool(text)
	if err != nil {
		err = fmt.Errorf("%q is neither true nor false; write one of the two", text)
	}
	return on, err
}

// parseACL reads the arguments of HAProxy's path_beg, of which only -i and paths are safe.
func parseACL(text string) (prefixes []string, ignoreCase bool, err error) {
	for _, word := range strings.Fields(text) {
		if word == "-i" {
			ignoreCase = true
		} else if prefix, err := config.ParsePrefix(word); err != nil {
			return nil, false, fmt.Errorf("%w; only -i and paths are understood", err)
		} else {
			prefixes = append(prefixes, prefix)
		}
	}
	return prefixes, ignoreCase, nil
}

// expose adds one port's routes: by path, and by host with or without that path.
func (t *translation) expose(w wish, path string) {
	add := func(host, path string, strip bool) {
		key := model.Route{Host: host, Path: path, Scheme: w.Scheme}
		if first, taken := t.taken[key]; !taken {
			route := w.Route
			route.Host, route.Path, route.StripPrefix = host, path, strip
			t.vip.Site.Routes, t.taken[key] = append(t.vip.Site.Routes, route), t.service
		} else if first != t.service {
			t.fail("%s already leads to %s; rename one, or pass --namespace", key, first)
		}
	}
	for _, prefix := range w.prefixes {
		add("", prefix, false)
	}
	if w.prefixes == nil {
		add("", path, true)
	}
	if w.Host != "" {
		add(w.Host, "", false)
		if w.prefixes == nil {
			add(w.Host, path, true)
		}
	}
}
