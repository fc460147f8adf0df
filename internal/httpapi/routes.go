package httpapi

import (
	"context"
	"encoding/json"
	"io"
	"net/http"

	"github.com/lbctl/lbctl/internal/model/status"
)

// Routes are what the port tells.
type Routes struct {
	Alive, Ready func() error
	Metrics      http.Handler
	// Report, if set, adds /status.
	Report func() status.Report
	// OldHealth adds the path that kube-keepalived-vip's manifests probe.
	OldHealth bool
}

// Handler serves them.
func (r Routes) Handler() http.Handler {
	mux := http.NewServeMux()
	mux.Handle("GET /healthz", Text(func(context.Context) (string, error) { return "ok", r.Alive() }))
	mux.Handle("GET /readyz", Text(func(context.Context) (string, error) { return "ok", r.Ready() }))
	mux.Handle("GET /metrics", r.Metrics)
	if r.Report != nil {
		mux.Handle("GET /status", JSON(func(*http.Request) (status.Report, error) { return r.Report(), nil }))
	}
	if r.OldHealth {
		mux.Handle("GET /health", Text(func(context.Context) (string, error) { return "OK", r.Alive() }))
	}
	return mux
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
