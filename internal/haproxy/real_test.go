//go:build lab

package haproxy

import (
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"
)

// These run the real HAProxy, on loopback.

func TestMain(m *testing.M) {
	_ = os.Setenv("PATH", os.Getenv("PATH")+":/usr/sbin")
	m.Run()
}

func newDaemon(t *testing.T) *Daemon {
	t.Helper()
	dir, err := os.MkdirTemp("", "") // t.TempDir is too long for a socket
	if err != nil {
		t.Fatal(err)
	}
	d, err := New(Options{Dir: dir, DrainTimeout: time.Minute, Logger: slog.New(slog.DiscardHandler), OnLoad: func() {}, OnExit: func(error) {}})
	if err != nil || os.MkdirAll(d.jail(), 0o700) != nil {
		t.Fatal("no folder:", err)
	}
	t.Cleanup(func() {
		d.Stop()
		_ = os.RemoveAll(dir)
	})
	return d
}

func TestHAProxyAcceptsTheGoldenFile(t *testing.T) {
	if out, err := exec.Command("haproxy", "-c", "-dW", "-f", golden).CombinedOutput(); err != nil {
		t.Errorf("%v: %s", err, out)
	}
}

func FuzzRender(f *testing.F) {
	for _, text := range []string{"a", `"`, "'", "a b", "a\n  bind :1", "${HOME}", "$X", "#", `\`, "-f /etc/passwd", "}", "%[src]", "*.", "\r", "\xff", ".if 1", "a;b"} {
		f.Add(text, text, text)
	}
	f.Fuzz(func(t *testing.T, host, path, page string) {
		site := func(host, path, page string) []Listener {
			return []Listener{{Address: netip.MustParseAddrPort("127.0.0.1:1"), HTTP: true, NoRoute: Page{Page: fmt.Sprintf("p%.1000s", page)}, Routes: []Route{
				{Host: "h" + host, Path: "/" + path, Backend: Backend{ID: host + path, Balance: RoundRobin}},
				{Host: "*." + host, Backend: Backend{ID: host + path, Balance: RoundRobin}},
			}}}
		}
		text, err := Render(Global{Socket: "/s"}, site(host, path, page))
		if err != nil {
			if !strings.Contains(host+path+page, "\x00") {
				t.Fatal(err)
			}
			return
		}
		plain, _ := Render(Global{Socket: "/s"}, site("", "", ""))
		if count := func(text []byte) [2]int {
			return [2]int{strings.Count(string(text), "\n"), len(strings.Fields(string(text)))}
		}; count(text) != count(plain) {
			t.Errorf("the text added words or lines:\n%s", text)
		}
		if _, err := newDaemon(t).validate(Global{Socket: "/s"}, site(host, path, page)); err != nil {
			t.Error(err)
		}
	})
}

func freePort(t *testing.T) (netip.AddrPort, net.Listener) {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = listener.Close() })
	return netip.MustParseAddrPort(listener.Addr().String()), listener
}

func TestOddTextMatchesAsTextAndABadListenerStopsNoOther(t *testing.T) {
	pod := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { w.Header().Set("Path", r.RequestURI) }))
	defer pod.Close()
	taken, _ := freePort(t)
	good, listener := freePort(t)
	noKey, second := freePort(t)
	_, _ = listener.Close(), second.Close()

	const path = "/$HOME'x(y)"
	routes := []Route{{Path: path, Backend: Backend{Balance: RoundRobin, Strip: len(path) + 1, Servers: []netip.AddrPort{netip.MustParseAddrPort(pod.Listener.Addr().String())}}}}
	result := newDaemon(t).Apply(map[netip.Addr][]Listener{good.Addr(): {
		{Address: taken, HTTP: true}, {Address: noKey, HTTP: true, Certificates: []string{os.DevNull}}, {Address: good, HTTP: true, Routes: routes},
	}})[good.Addr()]
	if text := fmt.Sprint(result.Err); fmt.Sprint(result.Listening) != fmt.Sprint([]netip.AddrPort{good}) || !strings.Contains(text, "in use") || !strings.Contains(text, os.DevNull) {
		t.Fatalf("got %+v", result)
	}
	for asked, want := range map[string]string{path: "/", path + "/": "/", path + "/a?b": "/a?b", path + "?b": "/?b", path + "a": ""} {
		response, err := http.Get("http://" + good.String() + asked)
		if err != nil {
			t.Fatal(err)
		}
		_ = response.Body.Close()
		if got := response.Header.Get("Path"); got != want {
			t.Errorf("%s arrived as %q, not %q", asked, got, want)
		}
	}
}
