package metrics

import (
	"strings"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/lbctl/lbctl/internal/model/problem"
	"github.com/lbctl/lbctl/internal/model/status"
)

var (
	buildDesc       = prometheus.NewDesc("lbctl_build_info", "Always 1.", []string{"version"}, nil)
	readyDesc       = prometheus.NewDesc("lbctl_ready", "1 if this node could take over its VIPs.", nil, nil)
	heldDesc        = prometheus.NewDesc("lbctl_vip_held", "1 if this node holds the VIP.", []string{"vip"}, nil)
	backendsDesc    = prometheus.NewDesc("lbctl_vip_backends", "The VIP's backends.", []string{"vip", "state"}, nil)
	activeDesc      = prometheus.NewDesc("lbctl_vip_active_connections", "Open connections through this node.", []string{"vip"}, nil)
	connectionsDesc = prometheus.NewDesc("lbctl_vip_connections_total", "Connections through this node.", []string{"vip"}, nil)
	bytesDesc       = prometheus.NewDesc("lbctl_vip_bytes_total", "Bytes through this node, from and to clients.", []string{"vip", "direction"}, nil)
	announcedDesc   = prometheus.NewDesc("lbctl_vip_announced", "1 if a BGP peer has the VIP's route from this node.", []string{"vip"}, nil)
	sessionDesc     = prometheus.NewDesc("lbctl_bgp_session_up", "1 if this node's session with the peer is established.", []string{"peer"}, nil)
	routesDesc      = prometheus.NewDesc("lbctl_bgp_routes", "Routes that this node has sent the peer.", []string{"peer"}, nil)
	configDesc      = prometheus.NewDesc("lbctl_config_version", "The resourceVersion of the ConfigMap that this agent has last read.", nil, nil)
	drainedDesc     = prometheus.NewDesc("lbctl_drained", "1 if this node is drained or cordoned.", nil, nil)
	silentDesc      = prometheus.NewDesc("lbctl_silent_peers", "Nodes that should run an agent, and that this one does not hear.", nil, nil)
	backupDesc      = prometheus.NewDesc("lbctl_vip_backup", "1 if this node could take the VIP over.", []string{"vip"}, nil)
	// Prometheus gives a target labels named namespace and service, which would replace ours.
	serviceDesc = prometheus.NewDesc("lbctl_service_info", "Always 1, for each VIP of a Service.", []string{"service_namespace", "service_name", "vip"}, nil)
	podsDesc    = prometheus.NewDesc("lbctl_service_backends", "The Service's backends.", []string{"service_namespace", "service_name", "state"}, nil)
	pendingDesc = prometheus.NewDesc("lbctl_service_pending", "1 for a Service that waits for an address.", []string{"service_namespace", "service_name", "reason"}, nil)
	zeroDesc    = prometheus.NewDesc("lbctl_service_scaled_to_zero", "1 for a Service with no endpoint at all.", []string{"service_namespace", "service_name"}, nil)
	ailingDesc  = prometheus.NewDesc("lbctl_service_problems", "The Service's current problems.", []string{"service_namespace", "service_name", "code"}, nil)
	poolDesc    = prometheus.NewDesc("lbctl_pool_addresses", "The pool's addresses.", []string{"pool", "state"}, nil)
)

// Follow adds the metrics that come from a report, which is taken at each scrape.
func (m *Metrics) Follow(report func() status.Report) {
	m.registry.MustRegister(reporter(report))
}

type reporter func() status.Report

func (reporter) Describe(out chan<- *prometheus.Desc) {
	for _, desc := range []*prometheus.Desc{
		buildDesc, readyDesc, heldDesc, backendsDesc, activeDesc, connectionsDesc, bytesDesc, poolDesc, announcedDesc, sessionDesc, routesDesc,
		drainedDesc, silentDesc, backupDesc, serviceDesc, podsDesc, pendingDesc, ailingDesc, zeroDesc, configDesc,
	} {
		out <- desc
	}
}

func (report reporter) Collect(out chan<- prometheus.Metric) {
	gauge := func(desc *prometheus.Desc, value float64, labels ...string) {
		out <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, value, labels...)
	}
	counter := func(desc *prometheus.Desc, value uint64, labels ...string) {
		out <- prometheus.MustNewConstMetric(desc, prometheus.CounterValue, float64(value), labels...)
	}
	one, r := map[bool]float64{true: 1}, report()
	for _, n := range r.Nodes {
		gauge(buildDesc, 1, n.Version)
		gauge(configDesc, float64(n.Config))
		gauge(readyDesc, one[n.Ready])
		gauge(drainedDesc, one[n.Drained])
		gauge(silentDesc, float64(n.SilentPeers))
	}
	for _, v := range r.VIPs {
		vip, traffic := v.Address.String(), v.Traffic()
		if v.Elected() {
			gauge(heldDesc, one[v.Held()], vip)
			gauge(backupDesc, one[v.Backup], vip)
		}
		if v.BGP != nil {
			gauge(announcedDesc, one[v.Announced()], vip)
		}
		if healthy, total := v.Backends(); len(v.Ports)+len(v.Services) > 0 {
			gauge(backendsDesc, float64(healthy), vip, "healthy")
			gauge(backendsDesc, float64(total-healthy), vip, "unhealthy")
			gauge(activeDesc, float64(traffic.Active), vip)
			counter(connectionsDesc, traffic.Connections, vip)
			counter(bytesDesc, traffic.BytesIn, vip, "in")
			counter(bytesDesc, traffic.BytesOut, vip, "out")
		}
	}
	collectServices(r, gauge)
	for _, s := range r.Sessions {
		gauge(sessionDesc, one[s.Up], s.Peer)
		gauge(routesDesc, float64(s.Routes), s.Peer)
	}
	for _, p := range r.Pools {
		gauge(poolDesc, float64(p.Used), p.Name, "used")
		if !p.DHCP {
			gauge(poolDesc, p.Size-float64(p.Used), p.Name, "free")
		}
	}
}

func collectServices(r status.Report, gauge func(*prometheus.Desc, float64, ...string)) {
	byService, zero := map[string][]status.VIP{}, map[string]float64{}
	for _, v := range r.VIPs {
		for _, s := range v.Services {
			if byService[s.Name] = append(byService[s.Name], v); s.ScaledToZero {
				zero[s.Name] = 1
			}
		}
	}
	for service, vips := range byService {
		namespace, name, _ := strings.Cut(service, "/")
		for _, v := range vips {
			gauge(serviceDesc, 1, namespace, name, v.Address.String())
		}
		if gauge(zeroDesc, zero[service], namespace, name); vips[0].Delegated { // Its backends are not known.
			continue
		}
		// A pod has an address in each family, and counts once.
		healthy, total := status.CountBackends(vips[:1], func(b status.Backend) bool { return b.Service == service })
		gauge(podsDesc, float64(healthy), namespace, name, "healthy")
		gauge(podsDesc, float64(total-healthy), namespace, name, "unhealthy")
	}
	for _, p := range r.Pending {
		namespace, name, _ := strings.Cut(p.Service, "/")
		gauge(pendingDesc, 1, namespace, name, p.Reason)
	}
	counts := map[problem.Problem]float64{}
	for _, p := range r.Problems {
		if p.Service != "" {
			counts[problem.Problem{Service: p.Service, Code: p.Code}]++
		}
	}
	for p, count := range counts {
		namespace, name, _ := strings.Cut(p.Service, "/")
		gauge(ailingDesc, count, namespace, name, string(p.Code))
	}
}
