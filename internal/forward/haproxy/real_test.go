//go:build lab

package haproxy

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/lbctl/lbctl/internal/metrics"
	"github.com/lbctl/lbctl/internal/model"
	"github.com/lbctl/lbctl/internal/model/problem"
)

// These run the real HAProxy, on loopback.

func TestMain(m *testing.M) {
	_ = os.Setenv("PATH", os.Getenv("PATH")+":/usr/sbin")
	m.Run()
}

func testOptions(t *testing.T) Options {
	t.Helper()
	dir, err := os.MkdirTemp("", "") // t.TempDir is too long for a socket
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	logger := slog.New(slog.DiscardHandler)
	return Options{Dir: dir, DrainTimeout: time.Minute, Logger: logger, Metrics: metrics.New(problem.NewBoard(logger))}
}

func testDaemon(t *testing.T) *daemon {
	t.Helper()
	d := newDaemon(testOptions(t), func(error) {})
	if err := os.MkdirAll(d.jail(), 0o755); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(d.stop)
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
		site := func(host, path, page string) []model.Listener {
			return []model.Listener{{Address: netip.MustParseAddrPort("127.0.0.1:1"), HTTP: true, NoRoute: model.Page{Page: fmt.Sprintf("p%.1000s", page)}, Routes: []model.ProxyRoute{
				{Host: "h" + host, Path: "/" + path, Backend: model.ProxyBackend{ID: host + path, Balance: model.RoundRobin}},
				{Host: "*." + host, Backend: model.ProxyBackend{ID: host + path, Balance: model.RoundRobin}},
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
		if _, err := testDaemon(t).validate(Global{Socket: "/s"}, site(host, path, page)); err != nil {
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
	routes := []model.ProxyRoute{{Path: path, Backend: model.ProxyBackend{Balance: model.RoundRobin, Strip: len(path) + 1, Servers: []netip.AddrPort{netip.MustParseAddrPort(pod.Listener.Addr().String())}}}}
	result := testDaemon(t).apply(map[netip.Addr][]model.Listener{good.Addr(): {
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

func awaitAnswer(t *testing.T, d *daemon, command, pattern string) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(20 * time.Millisecond) {
		if answer, _ := ask(d.current.socket, command, askTimeout); regexp.MustCompile(pattern).MatchString(answer) {
			return
		} else if time.Now().After(deadline) {
			t.Fatalf("%s: %s", command, answer)
		}
	}
}

func TestAffinityOutlastsAReload(t *testing.T) {
	var pods []netip.AddrPort
	for _, name := range []string{"a", "b"} {
		pod := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.Header().Set("Pod", name) }))
		defer pod.Close()
		pods = append(pods, netip.MustParseAddrPort(pod.Listener.Addr().String()))
	}
	addr, listener := freePort(t)
	_ = listener.Close()
	d := testDaemon(t)
	d.Confine = os.Getuid() == 0
	for i, servers := range [][]netip.AddrPort{pods[1:], pods, pods} {
		routes := []model.ProxyRoute{{Backend: model.ProxyBackend{Balance: model.RoundRobin, Affinity: time.Hour, Servers: servers}}}
		if err := d.apply(map[netip.Addr][]model.Listener{addr.Addr(): {{Address: addr, HTTP: true, Routes: routes, NoRoute: model.Page{Status: 400 + i}}}})[addr.Addr()].Err; err != nil {
			t.Fatal(err)
		}
		// HAProxy hands its table on only once it has itself been taught, or has given up on that.
		awaitAnswer(t, d, "show peers", `id=self .*flags=0x[0-9a-f]*[37bf] `)
		response, err := (&http.Client{Transport: &http.Transport{DisableKeepAlives: true}}).Get("http://" + addr.String())
		if err != nil {
			t.Fatal(err)
		}
		if _ = response.Body.Close(); response.Header.Get("Pod") != "b" {
			t.Errorf("after %d reloads the client is on pod %q", i, response.Header.Get("Pod"))
		}
	}
}

func TestManyCertificatesBesideAnAddressThatIsRefused(t *testing.T) {
	var paths []string
	for i := range 40 {
		key, _ := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
		self := &x509.Certificate{DNSNames: []string{fmt.Sprint("host", i)}, NotAfter: time.Now().Add(time.Hour)}
		der, _ := x509.CreateCertificate(rand.Reader, self, self, key.Public(), key)
		secret, _ := x509.MarshalPKCS8PrivateKey(key)
		paths = append(paths, filepath.Join(t.TempDir(), "tls.pem"))
		if err := os.WriteFile(paths[i], append(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}), pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: secret})...), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	good, listener := freePort(t)
	_ = listener.Close()
	bad := netip.AddrPortFrom(good.Addr().Next(), good.Port())
	results := testDaemon(t).apply(map[netip.Addr][]model.Listener{
		good.Addr(): {{Address: good, HTTP: true, Certificates: paths}}, bad.Addr(): {{Address: bad, HTTP: true, NoRoute: model.Page{Status: 9}}},
	})
	if results[good.Addr()].Err != nil || !errors.Is(results[bad.Addr()].Err, errRefused) {
		t.Fatalf("got %v and %v", results[good.Addr()], results[bad.Addr()])
	}
	for asked, want := range map[string]string{"host39": "host39", "unknown": "host0"} {
		conn, err := tls.Dial("tcp", good.String(), &tls.Config{ServerName: asked, InsecureSkipVerify: true})
		if err != nil {
			t.Fatal(err)
		}
		if _ = conn.Close(); conn.ConnectionState().PeerCertificates[0].DNSNames[0] != want {
			t.Errorf("%s did not get the certificate of %s", asked, want)
		}
	}
}
