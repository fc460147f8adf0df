package health

import (
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/lbctl/lbctl/internal/model"
)

// checkClient uses no proxy and follows no redirect, so a check reaches its
// backend and nothing else. Like the kubelet's probes it verifies no
// certificate: it sends no secret, and knows the backend only by address.
var checkClient = &http.Client{
	Transport:     &http.Transport{DialContext: dial, DisableKeepAlives: true, TLSClientConfig: &tls.Config{InsecureSkipVerify: true}},
	CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
}

type headerKey struct{}

// proxyHeaders say, in each version of the PROXY protocol, that there is no client.
var proxyHeaders = map[int]string{1: "PROXY UNKNOWN\r\n", 2: "\r\n\r\n\x00\r\nQUIT\n\x20\x00\x00\x00"}

func dial(ctx context.Context, network, address string) (net.Conn, error) {
	conn, err := (&net.Dialer{}).DialContext(ctx, network, address)
	if header, _ := ctx.Value(headerKey{}).(string); err == nil && header != "" {
		_, _ = io.WriteString(conn, header) // a failure shows in what follows
	}
	return conn, err
}

// checker checks one backend.
type checker struct {
	users   int
	stop    context.CancelFunc
	failure atomic.Pointer[error] // nil while it counts as healthy
}

func startChecker(ctx context.Context, check model.BackendCheck, onChange func()) *checker {
	c := &checker{}
	ctx, c.stop = context.WithCancel(ctx)
	go c.run(ctx, check, attempt, onChange)
	return c
}

func (c *checker) run(ctx context.Context, check model.BackendCheck, try func(context.Context, model.BackendCheck) error, onChange func()) {
	ticker := time.NewTicker(check.Interval)
	defer ticker.Stop()
	// The first result decides alone: there is no history to weigh it against.
	streak := check.Fall - 1
	for {
		err := try(ctx, check)
		if ctx.Err() != nil {
			return
		}
		switch failing := c.failure.Load() != nil; {
		case failing == (err != nil):
			streak = 0
		case failing && streak+1 >= check.Rise:
			streak = 0
			c.failure.Store(nil)
			onChange()
		case !failing && streak+1 >= check.Fall:
			streak = 0
			c.failure.Store(&err)
			onChange()
		default:
			streak++
		}
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
	}
}

func attempt(ctx context.Context, check model.BackendCheck) error {
	ctx, cancel := context.WithTimeout(context.WithValue(ctx, headerKey{}, proxyHeaders[check.ProxyProtocol]), check.Timeout)
	defer cancel()
	if check.Type == "tcp" {
		conn, err := dial(ctx, "tcp", check.Backend.String())
		if err != nil {
			return err
		}
		_ = conn.Close()
		return nil
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, fmt.Sprintf("%s://%s%s", check.Type, check.Backend, check.Path), nil)
	if err != nil {
		return err
	}
	request.Header.Set("User-Agent", "lbctl-check")
	response, err := checkClient.Do(request)
	if err != nil {
		return err
	}
	_ = response.Body.Close()
	if response.StatusCode >= http.StatusBadRequest {
		return fmt.Errorf("GET %s: status %d", check.Path, response.StatusCode)
	}
	return nil
}
