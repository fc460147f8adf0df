package config

import (
	"fmt"
	"net/netip"
	"reflect"
	"strings"
	"testing"

	"github.com/lbctl/lbctl/internal/model"
	"github.com/lbctl/lbctl/pkg/keepalived"
)

func summary(c model.Config) string {
	var entries []string
	for _, v := range c.VIPs {
		entries = append(entries, fmt.Sprint(v.Address, v.Services))
	}
	return strings.Join(entries, "; ")
}

func TestShortFormAsPeopleTypeIt(t *testing.T) {
	for value, want := range map[string]string{
		"default/web": "default/web", "web": "default/web", "  shop / web \n": "shop/web", "web:nat": "default/web",
		"web : NAT\r\n": "default/web", "\ufeffweb\u00a0": "default/web", "web # the shop": "default/web",
		"a, b,": "default/a default/b", "a:NAT\r\nx/b\na": "default/a x/b", "": "", " \n": "",
	} {
		r := ParseConfigMap(map[string]string{"192.0.2.10": value})
		if got := summary(r.Config); got != "192.0.2.10 ["+want+"]" || len(r.Errors) > 0 {
			t.Errorf("%q gave %s %v", value, got, r.Errors)
		}
	}
}

const everyField = `
neighbours: [192.0.2.1, "2001:db8::1"]
vips:
  - &first
    address: 2001:DB8::10/128
    services: [web, x/dns]
    method: nat
    scheduler: WLC
    interface: eth1.7
  - <<: *first
    address: 192.0.2.20
    services:
    ports:
      - {port: 6443, backends: ["192.0.2.2:16443", 192.0.2.1]}
      - {port: "6443", protocol: udp}
    check: {type: https, path: /readyz, interval: 2s, timeout: 500ms, rise: 1, fall: 5}
    sourceRanges: [10.1.2.3/8, 10.9.9.9]
pools:
  - name: lan
    addresses: [192.0.2.100 - 192.0.2.150, 192.0.2.160/28, 192.0.2.7/32, "2001:db8:1::/64"]
    avoidBuggyIPs: true
    priority: 3
    namespaces: shop
    namespaceSelectors: env=live
    serviceSelectors: ["tier in (a,b)"]
    method: delegate
    onRequest: yes
    shareAcrossNamespaces: True
    nodes: a
    nodeSelectors: rack=1
    preferredNodes: [b]
    preferredNodeSelectors: fast
    failBack: true
    interface: eth1
`

func TestFullForm(t *testing.T) {
	const want = "[2001:db8::10 [default/web x/dns] [] [NAT wlc eth1.7] {  0s 0s 0 0} [] " +
		"192.0.2.20 [] [{6443 TCP [192.0.2.1:6443 192.0.2.2:16443]} {6443 UDP []}] [NAT wlc eth1.7] {https /readyz 2s 500ms 1 5} [10.0.0.0/8 10.9.9.9/32]] " +
		"[{lan [192.0.2.100-192.0.2.150 192.0.2.161-192.0.2.174 192.0.2.7-192.0.2.7 2001:db8:1::1-2001:db8:1:0:ffff:ffff:ffff:ffff] false " +
		"[192.0.2.160 192.0.2.175 2001:db8:1::] true 3 [shop] [env=live] [tier in (a,b)] Delegate true true eth1 {[a] [rack=1]} {[b] [fast]} true 0 0 [] [] [] false  [] []}] " +
		"[192.0.2.1 2001:db8::1]"
	utf16 := "\xff\xfe" + strings.Join(strings.Split(everyField, ""), "\x00") + "\x00"
	for _, text := range []string{everyField, "\ufeff" + strings.ReplaceAll(everyField, "\n", " \r\n"), "---" + everyField + "---\n", utf16, strings.ReplaceAll(everyField, " ", "\u00a0")} {
		r, vips := ParseFile([]byte(text)), []string{}
		for _, v := range r.VIPs {
			vips = append(vips, fmt.Sprint(v.Address, v.Services, v.Ports, []string{string(v.Method), v.Scheduler, v.Interface}, v.Check, v.SourceRanges))
		}
		if fmt.Sprint(vips, r.Pools, r.Neighbours) != want || len(r.Errors) > 0 {
			t.Errorf("%.40q gave\n%v %v", text, r.Config, r.Errors)
		}
	}
}

func TestPoolAddressesAsPeopleWriteThem(t *testing.T) {
	for text, want := range map[string]string{
		"192.0.2.241/28": "[192.0.2.241-192.0.2.254] 14",
		"192.0.2.10-20":  "[192.0.2.10-192.0.2.20] 11",
		"192.0.2.10 - 20, 192.0.2.30,fd00::1/127,": "[192.0.2.10-192.0.2.20 192.0.2.30-192.0.2.30 fd00::-fd00::1] 14",
		"10.0.0.255-10.0.2.0":                      "[10.0.0.255-10.0.2.0] 254",
	} {
		r := ParseFile([]byte("pools:\n- name: a.b\n  avoidBuggyIPs: true\n  addresses: " + text))
		if len(r.Errors) > 0 || fmt.Sprint(r.Pools[0].Ranges, r.Pools[0].Size()) != want {
			t.Errorf("%s gave %v %v, want %s", text, r.Pools, r.Errors, want)
		}
	}
}

func wantError(t *testing.T, input string, r Result, want string) {
	t.Helper()
	if len(r.Errors) != 1 || !strings.Contains(r.Errors[0].Error(), want) {
		t.Errorf("%.80q gave %q, want one error with %q", input, r.Errors, want)
	}
}

func TestShortFormErrors(t *testing.T) {
	for entry, want := range map[string]string{
		"192.0.2.10=web:nta":               `key "192.0.2.10": unknown method "nta"; did you mean "NAT"?`,
		"192.0.2.10=web:dsr,api:nat":       "has DSR and NAT",
		"192.0.2.10=web:80":                `write "default/web"`,
		"192.0.2.10=Shop/Web":              `did you mean "shop/web"?`,
		"192.0.2.10=web.shop.svc":          `did you mean "shop/web"?`,
		"192.0.2.10=a b":                   "with commas between several",
		"192.0.2.10=10.0.0.1":              "list fixed backends under ports",
		"192.0.2.300=web":                  "not an IPv4 address",
		"192.0.2.010=web":                  "leading zeros",
		"127.0.0.2=web":                    "loopback",
		"224.0.0.18=web":                   "multicast",
		"255.255.255.255=web":              "reserved",
		"2001-db8--10=web":                 "list the VIP in lbctl.yaml",
		"lbctl.yml=vips: []":               `did you mean "lbctl.yaml"?`,
		"lbctl.yaml=\nvips: [{addrss: 1}]": `key "lbctl.yaml", line 2: unknown field "addrss"; did you mean "address"?`,
	} {
		key, value, _ := strings.Cut(entry, "=")
		wantError(t, entry, ParseConfigMap(map[string]string{key: value}), want)
	}
	wantError(t, "both forms", ParseConfigMap(map[string]string{"192.0.2.10": "", FullFormKey: "vips: [address: 192.0.2.10]"}), "also listed in lbctl.yaml")
}

func TestFullFormErrors(t *testing.T) {
	const start = "vips:\n- address: 192.0.2.10\n"
	bomb := "a: &a [x, x, x, x, x, x, x, x, x, x]\n"
	for c := 'b'; c < 'm'; c++ {
		bomb += fmt.Sprintf("%c: &%[1]c [%s]\n", c, strings.Repeat("*"+string(c-1)+", ", 10))
	}
	for text, want := range map[string]string{
		start + "  service: web":          `line 3, VIP 192.0.2.10: unknown field "service"; did you mean "services"?`,
		start + "  scheduler: roundrobin": `did you mean "rr"?`,
		"pools: [{name: a, addresses: 10.0.0.0/24}, {name: b, addresses: 10.0.0.254-10.0.1.9}]": `pool b: 10.0.0.254-10.0.1.9 overlaps 10.0.0.1-10.0.0.254 of pool "a"`,
		"pools: [{name: a, addresses: 10.0.0.5-256}]":                                           "a range is like",
		"pools: [{name: a, addresses: 10.0.0.9-10.0.0.5}]":                                      "lower address first",
		"pools: [{name: a, addresses: 10.0.0.5, serviceSelectors: 'a b'}]":                      "not a label selector",
		start + "  method: Delegate\n  check: tcp":                                              "no use for check",
		"pools: [{name: a, addresses: 1.0.0.0-200.0.0.0}]":                                      "too wide",
		"pools: [{name: a, dhcp: true, addresses: 10.0.0.5}]":                                   "the server chooses",
		"pools: [{name: a, dhcp: true, nodes: a}]":                                              "use preferredNodes",
		"pools: [{name: a, addresses: 10.0.0.5, failBack: true}]":                               "needs nodes to go back to",
		"pools: [{name: a, addresses: 10.0.0.5, nodeSelectors: [rack: a]}]":                     "write it as for kubectl",
		"pools: [name: a]":                                         "needs a name and addresses",
		start + "  sourceRanges: [10.0.0.0/8]":                     "this VIP has none",
		start + "  routes: [x]":                                    "expected fields",
		start + "  interface: \"x\\ninclude /etc\"":                "not an interface name",
		start + "  ports: [{port: 80}, {port: 80}]":                "port 80/TCP is already claimed on line 3",
		start + "  ports: [{port: 0}]":                             "from 1 to 65535",
		start + "  ports: [{backends: 10.0.0.1}]":                  "has no port",
		start + "  ports: [{port: 80, backends: ['2001:db8::1']}]": "address family",
		start + "  check: {type: tcp, path: /}":                    "a tcp check has no path",
		start + "  check: {type: tcp, interval: 5}":                "with a unit",
		start + "  address: 192.0.2.11":                            `line 3: "address" is already set on line 2`,
		start + "- address: 192.0.2.10":                            "already listed on line 2",
		start + "- services: web":                                  "line 3: this entry has no address",
		start + "\tservices: web":                                  "line 3: not valid YAML",
		start + "---\n" + start:                                    "a second YAML document",
		"vips: [address: 192.0.2.10/24]":                           "such as 192.0.2.10",
		"vips: [address: 'fe80::1']":                               "link-local",
		"vips: [192.0.2.10]":                                       `like "address: 192.0.2.10"`,
		"```yaml\n" + start + "```":                                "remove the ``` lines",
		"neighbors: []":                                            `did you mean "neighbours"?`,
		"192.0.2.10: web":                                          "only in a ConfigMap's data",
		strings.Repeat("[", 40) + strings.Repeat("]", 40):          "limit of 32 levels",
		strings.Repeat("[", MaxBytes):                              "limit of 32 levels",
		repeat(101, "%TAG !tNUMBER! tag:x\n") + "---\n" + start:    "limit of 100 %TAG directives",
		"a: &a [*a]":                    "limit of 32 levels",
		strings.Repeat("#", MaxBytes+1): "limit of 1 MiB",
		bomb:                            "use fewer aliases",
	} {
		wantError(t, text, ParseFile([]byte(text)), want)
	}
}

const manifest = `kind: Namespace
---
apiVersion: v1
kind: ConfigMap
data:
  192.0.2.10: web
  lbctl.yaml: |
    vips:
      - address: 192.0.2.11
`

func TestManifest(t *testing.T) {
	if r := ParseAny([]byte(manifest)); summary(r.Config) != "192.0.2.11 []; 192.0.2.10 [default/web]" || len(r.Errors) > 0 {
		t.Errorf("got %v", r)
	}
	for text, want := range map[string]string{
		manifest + "        methd: NAT\n":            "line 10, VIP 192.0.2.11",
		manifest + "  192.0.2.12: a b\n":             "line 10",
		manifest + "  192.0.2.12:\n":                 `write "" for none`,
		manifest + "  192.0.2.10: other\n":           "already set on line 6",
		strings.Replace(manifest, "data", "date", 1): `did you mean "data"?`,
		"kind: Service":                              "has no \"kind: ConfigMap\"",
	} {
		wantError(t, text, ParseAny([]byte(text)), want)
	}
}

func TestBadEntriesKeepTheirLastGoodValue(t *testing.T) {
	last := ParseFile([]byte("vips: [{address: 192.0.2.1, services: a}, {address: 192.0.2.2, services: b}]")).Config
	for text, want := range map[string]string{
		"": "",
		"vips: [{address: 192.0.2.1, services: C}, {address: 192.0.2.3}]": "192.0.2.1 [default/a]; 192.0.2.3 []",
		// With the address itself in doubt, nothing is dropped.
		"vips: [{address: 192.0.2.l}, {address: 192.0.2.2, services: c}]": "192.0.2.1 [default/a]; 192.0.2.2 [default/c]",
		"vips: [": "192.0.2.1 [default/a]; 192.0.2.2 [default/b]",
		"vip: []": "192.0.2.1 [default/a]; 192.0.2.2 [default/b]",
	} {
		if next, _ := ParseFile([]byte(text)).Over(last); summary(next) != want {
			t.Errorf("%q gave %q, want %q", text, summary(next), want)
		}
	}
}

func TestBadPoolKeepsItsLastGoodValue(t *testing.T) {
	last := ParseFile([]byte("pools: [{name: a, addresses: 10.0.0.1}, {name: b, addresses: 10.0.0.2}]")).Config
	next, _ := ParseFile([]byte("pools: [{name: a, addresses: oops}, {name: c, addresses: 10.0.0.3}]")).Over(last)
	if len(next.Pools) != 2 || !next.Pools[0].Contains(netip.MustParseAddr("10.0.0.1")) || next.Pools[1].Name != "c" {
		t.Errorf("got %v", next.Pools)
	}
}

func TestRequest(t *testing.T) {
	lb := &model.LoadBalancer{IP: "10.0.0.1", SourceRanges: []string{" 10.0.0.0/8"}, Annotations: map[string]string{
		"addresses": "10.0.0.1, 2001:db8::1", "pool": "lan\n", "share": "k", "method": "nat", "scheduler": "WLC", "check": "{type: http}",
	}}
	if r, err := ParseRequest(lb); fmt.Sprint(r, err) != "{lan [10.0.0.1 2001:db8::1] k NAT false 1 wlc {http / 1s 1s 2 3} true [10.0.0.0/8] [] <nil>} <nil>" {
		t.Errorf("got %v, %v", r, err)
	}
	for annotation, want := range map[string]string{
		"pol=a": `did you mean "pool"?`, "addresses=10.0.0.2": "differs from the addresses annotation", "addresses=10.0.0.1,10.0.0.2": "one family",
		"method=DRS": "unknown method", "check=tpc": `did you mean "tcp"?`, "check=#": "write tcp",
	} {
		name, value, _ := strings.Cut(annotation, "=")
		lb.Annotations = map[string]string{name: value}
		if r, err := ParseRequest(lb); !strings.Contains(fmt.Sprint(err), want) || !r.Restricted {
			t.Errorf("%s: got %v, %v", annotation, r, err)
		}
	}
}

func TestTheFileWins(t *testing.T) {
	file := ParseFile([]byte("vips: [{address: 192.0.2.1, services: a}]"))
	merged, clashes := Merge(file.Config, ParseConfigMap(map[string]string{"192.0.2.1": "b", "192.0.2.2": "c"}).Config)
	if got := fmt.Sprintf("%s, %d clash: %s", summary(merged), len(clashes), clashes[0].Subject); got != "192.0.2.1 [default/a]; 192.0.2.2 [default/c], 1 clash: 192.0.2.1" {
		t.Errorf("got %s", got)
	}
}

// FuzzParse checks that whatever is accepted is fit to reach a config or a
// rule, and that each error is one line.
func FuzzParse(f *testing.F) {
	for _, seed := range []string{everyField, manifest, "a, x/b:nat\n", "a: &a [*a]", "vips: {<<: [1]}"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		for _, r := range []Result{ParseAny([]byte(text)), ParseConfigMap(map[string]string{"192.0.2.10": text, FullFormKey: text}), ParseConfigMap(map[string]string{text: ""})} {
			for _, e := range r.Errors {
				if e.Message == "" || strings.Contains(e.Error(), "\n") {
					t.Errorf("bad message %q", e.Error())
				}
			}
			for _, v := range r.VIPs {
				if usable(v.Address) != nil || v.Address.Is4In6() || v.Address == (netip.Addr{}) || !dnsLabel.MatchString(v.Scheduler) ||
					v.Interface != "" && !keepalived.ValidInterface(v.Interface) || strings.ContainsAny(v.Check.Path, " \r\n") {
					t.Errorf("accepted %+v", v)
				}
				for _, name := range v.Services {
					if !dnsLabel.MatchString(name.Namespace) || !dnsLabel.MatchString(name.Name) {
						t.Errorf("accepted the Service %q", name)
					}
				}
			}
		}
	})
}

func TestAManifestHasAllThatItsFileHas(t *testing.T) {
	const file = `{vips: {address: 192.0.2.1}, pools: {name: p, addresses: 192.0.2.2}, neighbours: 192.0.2.3,` +
		` bgp: {asn: 64512, peers: {address: 192.0.2.4, asn: 64513}, advertisements: {name: a}}}`
	want, got := ParseAny([]byte(file)).Config, ParseAny([]byte("{kind: ConfigMap, data: {lbctl.yaml: '"+file+"'}}")).Config
	for field, value := range reflect.ValueOf(want).Fields() {
		if value.IsZero() {
			t.Errorf("the test leaves out %s", field.Name)
		}
	}
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, want %+v", got, want)
	}
}

func TestTheDefaultMethodOutlastsAFault(t *testing.T) {
	const rest = ", vips: [{address: 192.0.2.1}, {address: 192.0.2.2, method: NAT}], pools: {name: p, addresses: 192.0.2.9}}"
	var last model.Config
	for _, step := range [][2]string{
		{"{method: dsr" + rest, "DSR NAT DSR NAT DSR"}, {"{method: DRS" + rest, "DSR NAT DSR NAT DSR"}, {"{", "DSR NAT DSR NAT DSR"}, {"{method: NAT" + rest, "NAT NAT NAT NAT NAT"},
	} {
		last, _ = ParseConfigMap(map[string]string{FullFormKey: step[0], "192.0.2.3": "web", "192.0.2.4": "web:NAT"}).Over(last)
		var got []string
		for _, vip := range last.VIPs {
			got = append(got, string(vip.Method))
		}
		if text := strings.Join(append(got, string(last.Pools[0].Method)), " "); text != step[1] {
			t.Errorf("%s: got %s", step[0], text)
		}
	}
}
