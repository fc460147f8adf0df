package agent

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"os"
	"time"

	"github.com/lbctl/lbctl/internal/model/status"
)

// listen opens the read-only HTTP port and the control socket.
func (a *agent) listen() (public, control net.Listener, err error) {
	if public, err = net.Listen("tcp", a.HTTPAddress); err != nil {
		return nil, nil, fmt.Errorf("%w: free the port or set --http-address", err)
	}
	_ = os.Remove(a.socket()) // we hold the lock, so any such file is stale
	if control, err = net.Listen("unix", a.socket()); err != nil {
		return nil, nil, fmt.Errorf("%w: choose a shorter, writable --run-dir", err)
	}
	return offVIPs{public, a.elector.Carries}, control, os.Chmod(a.socket(), 0o600)
}

// offVIPs resets connections to a VIP. The rules close the port on most, but not on one that is only held.
type offVIPs struct {
	net.Listener
	isVIP func(netip.Addr) bool
}

func (l offVIPs) Accept() (net.Conn, error) {
	for {
		conn, err := l.Listener.Accept()
		if err != nil || !l.isVIP(conn.LocalAddr().(*net.TCPAddr).AddrPort().Addr().Unmap()) {
			return conn, err
		}
		_, _ = conn.(*net.TCPConn).SetLinger(0), conn.Close()
	}
}

func serve(ctx context.Context, listener net.Listener, handler http.Handler) error {
	server := &http.Server{Handler: handler, ReadTimeout: 10 * time.Second, WriteTimeout: 30 * time.Second, IdleTimeout: 2 * time.Minute}
	defer context.AfterFunc(ctx, func() { _ = server.Close() })()
	if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}

func (a *agent) publicRoutes() http.Handler {
	mux := http.NewServeMux()
	mux.Handle("GET /healthz", answer(func(context.Context) (string, error) { return "ok", a.controller.Alive() }))
	mux.Handle("GET /readyz", answer(func(context.Context) (string, error) { return "ok", a.ready() }))
	if a.elector != nil {
		mux.Handle("GET /status", answerJSON(func(*http.Request) (status.Report, error) { return a.report(), nil }))
	}
	if a.KeepalivedVIP != nil {
		mux.Handle("GET /health", answer(func(context.Context) (string, error) { return "OK", a.controller.Alive() }))
	}
	mux.Handle("GET /metrics", a.metrics.Handler())
	return mux
}

// answer serves what do returns as text, with status 503 for an error.
func answer(do func(context.Context) (string, error)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		text, err := do(r.Context())
		if err != nil {
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
			return
		}
		_, _ = io.WriteString(w, text+"\n") // the client has left
	}
}

func answerJSON[T any](do func(*http.Request) (T, error)) http.HandlerFunc {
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
