package haproxy

import (
	"flag"
	"net/netip"
	"os"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/lbctl/lbctl/internal/model"
)

var update = flag.Bool("update", false, "rewrite the golden file")

const golden = "testdata/haproxy.cfg"

func TestGolden(t *testing.T) {
	at := netip.MustParseAddrPort
	pods := []netip.AddrPort{at("10.0.0.1:8080"), at("[fd00::1]:8080")}
	got, err := Render(Global{Socket: "/run/lbctl/haproxy/admin-1.sock", Jail: "/run/lbctl/haproxy/jail"}, []model.Listener{
		{Address: at("[2001:db8::10]:25"), Routes: []model.ProxyRoute{{Backend: model.ProxyBackend{ID: "mail", Balance: model.LeastConn, Affinity: time.Hour, ProxyProtocol: 2, Servers: pods}}}},
		{Address: at("192.0.2.10:80"), HTTP: true, NoRoute: model.Page{Status: 503, Page: "<p>gone</p>"}, Routes: []model.ProxyRoute{
			{Host: "shop.example", Path: "/a b'$c", Backend: model.ProxyBackend{ID: "api", Balance: model.SourceHash, Strip: 8, Cookie: "pod", Servers: pods}},
			{Host: "*.example", Backend: model.ProxyBackend{ID: "rest", Balance: model.First}},
			{Path: "/x", IgnoreCase: true, Backend: model.ProxyBackend{ID: "rest", Balance: model.First}},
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
