// Package metrics declares what lbctl exports to Prometheus. A label is a VIP, a Service, a pool, a peer,
// or one of a few fixed values.
package metrics

import (
	"log/slog"
	"net/http"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/lbctl/lbctl/internal/model/problem"
)

// The kinds of drift.
const (
	DriftIPVS     = "ipvs"
	DriftIPSet    = "ipset"
	DriftIPTables = "iptables"
	DriftNFTables = "nftables"
	DriftSysctl   = "sysctl"
	DriftRoute    = "route"
	DriftHAProxy  = "haproxy"
)

// Metrics are an agent's counters.
type Metrics struct {
	ChangeLatency     prometheus.Histogram
	ApplyErrors       prometheus.Counter
	IPVSWrites        prometheus.Counter
	Transitions       *prometheus.CounterVec
	Lookups           *prometheus.CounterVec
	KeepalivedLoads   prometheus.Counter
	KeepalivedCrashes prometheus.Counter
	HAProxyLoads      prometheus.Counter
	HAProxyCrashes    prometheus.Counter
	BIRDLoads         prometheus.Counter
	BIRDCrashes       prometheus.Counter

	driftRepairs, apiRequests *prometheus.CounterVec
	registry                  *prometheus.Registry
}

// New returns zeroed Metrics, which also report the problems on board.
func New(board *problem.Board) *Metrics {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}), problems{board})
	with := promauto.With(registry)
	named := func(name, help string) prometheus.CounterOpts {
		return prometheus.CounterOpts{Namespace: "lbctl", Name: name, Help: help}
	}
	m := &Metrics{
		driftRepairs: with.NewCounterVec(named("drift_repairs_total", "Times that lbctl undid an outside change."), []string{"kind"}),
		ChangeLatency: with.NewHistogram(prometheus.HistogramOpts{
			Name: "lbctl_change_latency_seconds", Help: "Time from hearing of a change to having applied it.", Buckets: prometheus.ExponentialBuckets(0.001, 3, 10),
		}),
		ApplyErrors:       with.NewCounter(named("apply_errors_total", "Times that a change to a VIP failed, and was left to be retried.")),
		apiRequests:       with.NewCounterVec(named("api_requests_total", "Requests to the API server."), []string{"kind"}),
		IPVSWrites:        with.NewCounter(named("ipvs_writes_total", "Changes to IPVS services and destinations.")),
		Transitions:       with.NewCounterVec(named("vrrp_transitions_total", "Times that a group entered a VRRP state."), []string{"state"}),
		Lookups:           with.NewCounterVec(named("lookups_total", "Times that the node asked its peers about a connection that it did not know."), []string{"result"}),
		KeepalivedLoads:   with.NewCounter(named("keepalived_loads_total", "Starts, reloads and stops of keepalived for a new config.")),
		KeepalivedCrashes: with.NewCounter(named("keepalived_crashes_total", "Times that keepalived died or hung.")),
		HAProxyLoads:      with.NewCounter(named("haproxy_loads_total", "Starts and reloads of HAProxy.")),
		HAProxyCrashes:    with.NewCounter(named("haproxy_crashes_total", "Times that HAProxy died or hung.")),
		BIRDLoads:         with.NewCounter(named("bird_loads_total", "Starts, reloads and stops of BIRD for a new config.")),
		BIRDCrashes:       with.NewCounter(named("bird_crashes_total", "Times that BIRD died or hung.")),
		registry:          registry,
	}
	for _, state := range []string{"MASTER", "BACKUP", "FAULT"} {
		m.Transitions.WithLabelValues(state)
	}
	for _, result := range []string{"found", "none", "unanswered", "circled"} {
		m.Lookups.WithLabelValues(result)
	}
	for _, kind := range []string{DriftIPVS, DriftIPSet, DriftIPTables, DriftNFTables, DriftSysctl, DriftRoute, DriftHAProxy} {
		m.driftRepairs.WithLabelValues(kind)
	}
	return m
}

// Repaired counts and logs one repair of drift.
func (m *Metrics) Repaired(logger *slog.Logger, kind string, what any) {
	logger.Warn("repaired drift", "kind", kind, "what", what)
	m.driftRepairs.WithLabelValues(kind).Inc()
}

// CountRequests wraps the transport to the API server.
func (m *Metrics) CountRequests(next http.RoundTripper) http.RoundTripper {
	return promhttp.RoundTripperFunc(func(r *http.Request) (*http.Response, error) {
		kind := "read"
		switch {
		case r.Method != http.MethodGet:
			kind = "write"
		case r.URL.Path == "/readyz":
			kind = "ping"
		case r.URL.Query().Has("watch"):
			kind = "watch"
		}
		m.apiRequests.WithLabelValues(kind).Inc()
		return next.RoundTrip(r)
	})
}

// Handler serves the metrics.
func (m *Metrics) Handler() http.Handler {
	return promhttp.HandlerFor(m.registry, promhttp.HandlerOpts{})
}

var problemsDesc = prometheus.NewDesc("lbctl_problems", "Current problems. The log has their details.", []string{"code"}, nil)

type problems struct{ board *problem.Board }

func (problems) Describe(out chan<- *prometheus.Desc) { out <- problemsDesc }

func (p problems) Collect(out chan<- prometheus.Metric) {
	counts := map[problem.Code]float64{}
	for _, found := range p.board.List() {
		counts[found.Code]++
	}
	for code, count := range counts {
		out <- prometheus.MustNewConstMetric(problemsDesc, prometheus.GaugeValue, count, string(code))
	}
}
