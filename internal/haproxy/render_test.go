package haproxy

import (
	"flag"
	"net/netip"
	"os"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
)

var update = flag.Bool("update", false, "rewrite the golden file")

const golden = "testdata/haproxy.cfg"

func TestGolden(t *testing.T) {
	at := netip.MustParseAddrPort
	pods := []netip.AddrPort{at("10.0.0.1:8080"), at("[fd00::1]:8080")}
	got, err := Render(Global{Socket: "/run/lbctl/haproxy/admin-1.sock", Jail: "/run/lbctl/haproxy/jail"}, []Listener{
		{Address: at("[2001:db8::10]:25"), Routes: []Route{{Backend: Backend{ID: "mail", Balance: LeastConn, Affinity: time.Hour, ProxyProtocol: 2, Servers: pods}}}},
		{Address: at("192.0.2.10:80"), HTTP: true, NoRoute: Page{503, "<p>gone</p>"}, Routes: []Route{
			{Host: "shop.example", Path: "/a b'$c", Backend: Backend{ID: "api", Balance: Source, Strip: 8, Cookie: "pod", Servers: pods}},
			{Host: "*.example", Backend: Backend{ID: "rest", Balance: First}},
			{Path: "/x", IgnoreCase: true, Backend: Backend{ID: "rest", Balance: First}},
		}},
		{Address: at("0.0.0.0:1936"), Stats: true},
	})
	if *update && err == nil {
		err = os.WriteFile(golden, got, 0o600)
	}
	want, _ := os.ReadFile(golden)
	if diff := cmp.Diff(string(want), string(got)); diff != "" || err != nil {
		t.Errorf("if the change is meant, pass -update (%v):\n%s", err, diff)
	}
}
