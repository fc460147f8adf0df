package httpapi

import (
	"context"
	"encoding/json"
	"io"
	"net/http"
	"net/netip"

	"github.com/lbctl/lbctl/internal/model/status"
)

// PrivateStatus is the answer of a closed /status. The API server's own refusal is 403.
const PrivateStatus = http.StatusUnauthorized

// Routes are what the port tells.
type Routes struct {
	Alive, Ready func() error
	Metrics      http.Handler
	// Report, if set, adds /status.
	Report func(status.Query) status.Report
	// Private closes it.
	Private bool
	// More are further handlers, by their pattern.
	More map[string]http.Handler
	// OldHealth adds the path that kube-keepalived-vip's manifests probe.
	OldHealth bool
}

// Handler serves them.
func (r Routes) Handler() http.Handler {
	mux := http.NewServeMux()
	mux.Handle("GET /healthz", Text(func(context.Context) (string, error) { return "ok", r.Alive() }))
	mux.Handle("GET /readyz", Text(func(context.Context) (string, error) { return "ok", r.Ready() }))
	mux.Handle("GET /metrics", r.Metrics)
	if r.Private {
		mux.HandleFunc("GET /status", func(w http.ResponseWriter, _ *http.Request) {
			http.Error(w, "this agent runs with --private-status; use \"kubectl lb status\"", PrivateStatus)
		})
	} else if r.Report != nil {
		mux.Handle("GET /status", JSON(func(request *http.Request) (status.Report, error) { return r.Report(queryOf(request)), nil }))
	}
	for pattern, handler := range r.More {
		mux.Handle(pattern, handler)
	}
	if r.OldHealth {
		mux.Handle("GET /health", Text(func(context.Context) (string, error) { return "OK", r.Alive() }))
	}
	return mux
}

func queryOf(r *http.Request) status.Query {
	values := r.URL.Query()
	q := status.Query{Service: values.Get("service")}
	for _, text := range values["try"] {
		if addr, err := netip.ParseAddr(text); err == nil {
			q.Try = append(q.Try, addr)
		}
	}
	return q
}

// Text serves what do returns as text, with status 503 for an error.
func Text(do func(context.Context) (string, error)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		text, err := do(r.Context())
		if err != nil {
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
			return
		}
		_, _ = io.WriteString(w, text+"\n") // the client has left
	}
}

// JSON is Text for data.
func JSON[T any](do func(*http.Request) (T, error)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		value, err := do(r)
		if err != nil {
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
			return
		}
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(value) // the client has left
	}
}
