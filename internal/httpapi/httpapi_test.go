package httpapi

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/lbctl/lbctl/internal/model/status"
)

var starting = Routes{Alive: func() error { return nil }, Ready: func() error { return errors.New("starting") }, Metrics: http.NotFoundHandler()}

func TestRoutes(t *testing.T) {
	all := starting
	all.OldHealth, all.Report = true, func(status.Query) status.Report { return status.Report{Nodes: []status.Node{{Name: "a"}}} }
	for _, c := range []struct {
		routes             Routes
		method, path, want string
	}{
		{starting, http.MethodGet, "/healthz", "200 ok\n"},
		{starting, http.MethodGet, "/readyz", "503 starting\n"},
		{starting, http.MethodGet, "/health", "404"},
		{starting, http.MethodGet, "/status", "404"},
		{all, http.MethodGet, "/health", "200 OK\n"},
		{all, http.MethodGet, "/status", `200 {"nodes":[{"name":"a"`},
		{all, http.MethodPost, "/status", "405"},
		{all, http.MethodPost, "/drain", "404"},
	} {
		w := httptest.NewRecorder()
		c.routes.Handler().ServeHTTP(w, httptest.NewRequest(c.method, c.path, nil))
		if got := fmt.Sprint(w.Code, " ", w.Body); !strings.HasPrefix(got, c.want) {
			t.Errorf("%s %s: got %q, want %q", c.method, c.path, got, c.want)
		}
	}
}

func TestThePortIsClosedOnAVIP(t *testing.T) {
	var held atomic.Bool
	listener, err := Listen("127.0.0.1:0", func(addr netip.Addr) bool { return held.Load() && addr.IsLoopback() })
	if err != nil {
		t.Fatal(err)
	}
	if _, err := Listen(listener.Addr().String(), nil); err == nil || !strings.Contains(err.Error(), "--http-address") {
		t.Errorf("a port in use gives %v", err)
	}
	ctx, stop := context.WithCancel(t.Context())
	ended := make(chan error)
	go func() { ended <- Serve(ctx, listener, starting.Handler()) }()
	client := http.Client{Transport: &http.Transport{DisableKeepAlives: true}}
	for _, isVIP := range []bool{false, true, false} {
		held.Store(isVIP)
		response, err := client.Get("http://" + listener.Addr().String() + "/healthz")
		if err == nil {
			_ = response.Body.Close()
		}
		if (err != nil) != isVIP {
			t.Errorf("on a VIP: %v; the error: %v", isVIP, err)
		}
	}
	stop()
	if err := <-ended; err != nil {
		t.Error(err)
	}
}
