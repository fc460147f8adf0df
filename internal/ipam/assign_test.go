package ipam

import (
	"errors"
	"fmt"
	"net/netip"
	"reflect"
	"strconv"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/labels"

	"github.com/lbctl/lbctl/internal/config"
	"github.com/lbctl/lbctl/internal/model"
	"github.com/lbctl/lbctl/pkg/informers"
)

func policy(t *testing.T, pools string) Policy {
	t.Helper()
	parsed := config.ParseFile([]byte("pools: [" + pools + "]"))
	if len(parsed.Errors) > 0 {
		t.Fatal(parsed.Errors)
	}
	return Policy{Pools: parsed.Pools, FirstVRID: 100, LastVRID: 101, Reserved: func(addr netip.Addr) error {
		if addr.String() == "10.0.0.3" {
			return errors.New("reserved")
		}
		return nil
	}}
}

// service returns the nth Service. Its options are words like "share=k", "port=81" and "local".
func service(n int, options string) informers.Record {
	lb := &model.LoadBalancer{Families: []string{"IPv4"}, Annotations: map[string]string{}}
	r := informers.Record{Name: model.Name{Namespace: "default", Name: fmt.Sprint("s", n)}, UID: fmt.Sprint(n), Created: time.Unix(int64(n), 0), Proxied: true}
	port := 80
	r.Foreign = map[string]string{}
	for option := range strings.FieldsSeq(options) {
		switch name, value, _ := strings.Cut(option, "="); name {
		case "port":
			port, _ = strconv.Atoi(value)
		case "namespace":
			r.Name.Namespace = value
		case "class":
			lb.Class = value
		case "local":
			lb.Local = true
		case "dual":
			lb.Families, lb.AllFamilies = []string{"IPv6", "IPv4"}, value == "required"
		case "status":
			r.Ingress = []netip.Addr{netip.MustParseAddr(value)}
		case "field":
			lb.IP = value
		case "tier":
			r.Labels = map[string]string{name: value}
		default:
			if strings.Contains(name, "/") {
				r.Foreign[name] = value
			} else {
				lb.Annotations[name] = value
			}
		}
	}
	r.Service = model.Service{LoadBalancer: lb, Ports: []model.ServicePort{{Protocol: "TCP", Number: uint16(port)}}}
	return r
}

// run assigns Services that are separated by "|", and sums up the outcome.
func run(t *testing.T, last Ledger, p Policy, services string) (Ledger, string) {
	t.Helper()
	var records []informers.Record
	for n, options := range strings.Split(services, "|") {
		records = append(records, service(n, options))
	}
	result := assign(last, records, p)
	if again := assign(result.ledger(), records, p).ledger(); !reflect.DeepEqual(again, result.ledger()) {
		t.Errorf("%s: a repeat changed %v to %v", services, result.ledger(), again)
	}
	var outcomes []string
	for _, a := range result.applicants {
		outcome := strings.Trim(fmt.Sprint(a.grant.Addresses()), "[]") + a.fault.reason
		if a.grant.VRID != 0 {
			outcome += fmt.Sprint("@", a.grant.VRID)
		}
		if h, _ := a.held(true); h.PoolVRID != 0 {
			outcome += fmt.Sprint("#", h.PoolVRID)
		}
		if len(a.status().delegated) > 0 {
			outcome += "D"
		}
		if len(a.notices()) > 0 {
			outcome += "!"
		}
		outcomes = append(outcomes, strings.ReplaceAll(outcome, "10.0.0.", "."))
	}
	return result.ledger(), strings.Join(outcomes, "|")
}

const lan = "{name: lan, addresses: 10.0.0.0/29}"

func TestPastTheLimitOnlyTheNewestIsRefused(t *testing.T) {
	_, got := run(t, Ledger{}, policy(t, "{name: wide, addresses: 10.1.0.0/16}"), strings.Repeat("|", maxServices))
	if strings.Count(got, "10.1.") != maxServices || !strings.HasSuffix(got, "|PoolExhausted") {
		t.Errorf("%d have an address, and the outcomes end in %q", strings.Count(got, "10.1."), got[len(got)-40:])
	}
}

func TestAssign(t *testing.T) {
	const more = lan + ", {name: vip, addresses: 10.0.0.9, onRequest: true, shareAcrossNamespaces: true}, {name: shop, addresses: 'fd00::/64', namespaces: shop}"
	for services, want := range map[string]string{
		"|||||":                                 ".1|.2|.4|.5|.6|PoolExhausted",
		"|addresses=10.0.0.1":                   ".2|.1",
		"pool=vip|pool=nope":                    ".9|NoPool",
		"addresses=10.0.0.3":                    "AddressUnavailable",
		"addresses=10.9.9.9":                    "NoPool",
		"addresses=fd00::1|pol=":                "InvalidRequest|InvalidRequest",
		"addresses=10.0.0.9|addresses=10.0.0.9": ".9|AddressUnavailable",
		"share=k|share=k port=81|share=k|share=j port=82":                         ".1|.1|.2|.4",
		"share=k|share=k port=81 namespace=x":                                     ".1|.2",
		"share=k pool=vip|share=k pool=vip port=81 namespace=x":                   ".9|.9",
		"share=k|share=k port=81 local":                                           ".1|.2@100",
		"share=k local|share=k port=81 local|local":                               ".1@100|.1@100|.2@101",
		"addresses=10.0.0.7|addresses=10.0.0.0|":                                  ".7|.0|.1",
		"method=Delegate share=k|share=k port=81|method=Delegate share=k port=81": ".1D|.2|.1D",
		"local|local|local":                                                       ".1@100|.2@101|.4",
		"local|local|local method=Delegate":                                       ".1@100|.2@101|.4NoElection",
		"dual namespace=shop|dual|dual=required":                                  "fd00::1 .1|.2|NoPool",
		"class=other|class=lbctl.io/lbctl":                                        ".1",
		"|status=10.0.0.1|status=10.0.0.1|status=10.9.9.9|status=10.0.0.3":        ".2|.1|.4|.5|.6",
	} {
		if _, got := run(t, nil, policy(t, more), services); got != want {
			t.Errorf("%q: got %s, want %s", services, got, want)
		}
	}
}

func TestChanges(t *testing.T) {
	const before = "share=k|share=k port=81|local|pool=lan"
	for _, c := range []struct{ pools, services, want string }{
		{"", before, ".1|.1|.2@100|.4"},
		{"{name: renamed, addresses: 10.0.0.0/24}", before, ".1|.1|.2@100|.4"},
		{"{name: lan, addresses: 10.0.0.9, namespaces: other}", before, ".1|.1|.2@100|.4"},
		{"{name: lan, addresses: 10.0.0.9}, {name: split, addresses: 10.0.0.0/29}", before, ".1|.1|.2@100|.4"},
		{lan, "shar=k|share=k port=81|local addresses=10.9.9.9|addresses=10.0.0.2", ".1InvalidRequest|.1|.2NoPool@100|.4AddressUnavailable"},
		{lan, "share=j|share=k port=81|local|pool=lan", ".5|.1|.2@100|.4"},
		{lan, "share=k|share=k|addresses=bad|addresses=10.0.0.6", ".1PortClash|.1PortClash|.2InvalidRequest|.6"},
		{lan, "class=gone|share=k port=81|class=gone|pool=lan|", ".1|.4|.5"},
		{lan, "share=k method=Delegate|share=k port=81|local method=Delegate|method=Delgate", ".1NotDelegated|.1|.2@100D|.4InvalidRequest"},
		{"{name: lan, addresses: 10.0.0.0/29, method: Delegate}", "share=k|share=k port=81|local|method=NAT", ".1D|.1D|.2@100D|.4"},
		{lan, "share=k|share=k port=81|local addresses=10.0.0.4|addresses=10.0.0.2", ".1|.1|.4@100|.2"},
		{lan, "share=k addresses=10.0.0.2|share=k port=81 addresses=10.0.0.2|addresses=10.0.0.4|addresses=10.0.0.1", ".2|.2|.4|.1"},
		{lan, "share=k addresses=10.0.0.4|share=k port=81|addresses=10.0.0.4|addresses=10.0.0.2", ".1AddressUnavailable|.1|.4|.2"},
		{lan, "share=k|share=k port=81|addresses=10.0.0.4|addresses=10.0.0.1", ".1|.1|.2AddressUnavailable|.4AddressUnavailable"},
		{lan, "share=k|share=k port=81|addresses=10.0.0.4|addresses=10.0.0.5", ".1|.1|.4|.5"},
		{lan, "share=l local addresses=10.0.0.2|share=k port=81|share=l port=81 local|", ".2@100|.1|.2@100|.4"},
		{lan + ", {name: b, addresses: 10.0.0.9}", "share=k local|share=k port=81||pool=b", ".1|.1|.2|.9"},
	} {
		last, _ := run(t, nil, policy(t, lan), before)
		if _, got := run(t, last, policy(t, c.pools), c.services); got != c.want {
			t.Errorf("%q from %q: got %s, want %s", c.services, c.pools, got, c.want)
		}
	}
}

func TestElectionsStayPut(t *testing.T) {
	const (
		rack  = ", {name: rack, addresses: 10.0.0.9-10, nodes: a}"
		other = ", {name: dmz, addresses: 10.0.0.11, preferredNodes: a}, {name: third, addresses: 10.0.0.12, nodes: a}"
	)
	var last Ledger
	for _, step := range []struct {
		pools, services string
		lastVRID        uint8
		want            string
	}{
		{lan, "local|local|local", 101, ".1@100|.2@101|.4"},
		{lan, "local||local|local", 101, ".1@100|.2|.4|.5@101"},
		{lan, "local||local|local", 102, ".1@100|.2|.4@102|.5@101"},
		{lan + rack, "local||||pool=rack|pool=rack", 101, ".1@101|.2|.4|.5|.9#100|.10#100"},
		{lan + strings.Replace(rack, "rack", "renamed", 1), "||||pool=rack|pool=rack", 101, ".1|.2|.4|.5|.9#100|.10#100"},
		{lan + rack, "local||||pool=rack|pool=rack", 101, ".1@101|.2|.4|.5|.9#100|.10#100"},
		{lan + rack + other, "local|pool=dmz|pool=third||pool=rack", 101, ".1|.11#101|.12NoElection|.5|.9#100"},
		{lan, "|pool=dmz", 101, ".1|.11"},
	} {
		p := policy(t, step.pools)
		p.LastVRID = step.lastVRID
		var got string
		if last, got = run(t, last, p, step.services); got != step.want {
			t.Fatalf("%+v: got %s", step, got)
		}
	}
}

func TestBGPNeedsNoElection(t *testing.T) {
	p := policy(t, "{name: routed, addresses: 10.0.0.0/29, announce: bgp, nodes: a}")
	p.Pools[0].ServiceAdvertisements = []string{"a", "b"}
	ledger, got := run(t, nil, p, "local share=k advertisements=b|local share=k port=81 advertisements=a|advertisements=c")
	if vip := ledger.Config().VIPs[0]; got != ".1|.1|.2InvalidRequest" || fmt.Sprintf("%s %t %v", vip.Announce, vip.Local, vip.Advertisements) != "bgp true [a b]" {
		t.Errorf("got %s, with %+v", got, vip)
	}
}

func TestAThousandLocalServicesAreServed(t *testing.T) {
	p := policy(t, "{name: wide, addresses: 10.1.0.0/16}")
	p.LastVRID = 199
	if _, got := run(t, Ledger{}, p, strings.Repeat("local|", 999)+"local"); strings.Count(got, "10.1.") != 1000 || strings.Count(got, "@") != 100 || strings.Contains(got, noElection) {
		t.Errorf("got %s", got)
	}
}

func TestPoolsSelect(t *testing.T) {
	p := policy(t, `{name: rest, addresses: 10.0.0.255-10.0.1.1, avoidBuggyIPs: true}, {name: next, addresses: 10.0.0.7},
		{name: web, addresses: 10.0.0.4/30, serviceSelectors: tier=web, priority: 2},
		{name: live, addresses: 10.0.0.9-10, namespaces: shop, namespaceSelectors: env=live, priority: 1}`)
	p.namespaces = map[string]labels.Set{"bank": {"env": "live"}}
	for services, want := range map[string]string{
		"||": "10.0.1.1|.7|PoolExhausted",
		"tier=web|tier=web namespace=shop|namespace=bank|tier=db":                    ".5|.9|.10|10.0.1.1",
		"addresses=10.0.0.5|addresses=10.0.1.0|addresses=10.0.0.7 pool=web tier=web": "NoPool|NoPool|NoPool",
	} {
		if _, got := run(t, nil, p, services); got != want {
			t.Errorf("%q: got %s, want %s", services, got, want)
		}
	}
}

func TestAHugePoolCostsNoMoreThanASmallOne(t *testing.T) {
	asked := map[string]int{}
	for _, cidr := range []string{"fd00::/124", "fd00::/64"} {
		p := policy(t, "{name: a, addresses: '"+cidr+"'}")
		p.Reserved = func(netip.Addr) error {
			asked[cidr]++
			return nil
		}
		run(t, nil, p, strings.Repeat("dual|", 9)+"dual")
	}
	if asked["fd00::/64"] != 10 || asked["fd00::/124"] != 10 {
		t.Errorf("looked at %v addresses for 10 Services", asked)
	}
}

// This text is a promise to later versions. Never update it.
const format1 = `{"version":1,"grants":[{"service":{"namespace":"default","name":"s0"},"uid":"0","addresses":[{"address":"10.0.0.1","pool":"lan","interface":"eth1"}],"vrid":100,"share":"k"}]}`

func TestLedgerFormat(t *testing.T) {
	want, _ := run(t, nil, policy(t, "{name: lan, addresses: 10.0.0.1, interface: eth1}"), "local share=k")
	if got, err := Decode(map[string]string{"allocations.json": format1}); err != nil || !reflect.DeepEqual(got, ofFirstRelease(want)) || want.encode()[ledgerKey] != format1 {
		t.Errorf("got %v, %v; want %s", got, err, want.encode())
	}
	for text, want := range map[string]string{"": "damaged", "{}": "damaged", `{"version":2}`: "newer", strings.Replace(format1, "10.0", "127.0", 1): "unusable"} {
		if _, err := Decode(map[string]string{ledgerKey: text}); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%q gave %v", text, err)
		}
	}
}
