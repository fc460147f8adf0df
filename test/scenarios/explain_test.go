//go:build lab

package scenarios

import (
	"fmt"
	"maps"
	"strings"
	"testing"

	"github.com/lbctl/lbctl/test/lab"
	"github.com/lbctl/lbctl/test/lab/wire"
)

// asPods lets "kubectl lb" find the agents.
func asPods(l *lab.Lab) {
	for _, n := range l.Nodes {
		n.RunAsPod("kubernetes.io/os", "linux")
	}
}

// A mistake is one row of TestExplainNamesTheTrueCause.
type mistake struct {
	what string
	// ask is explain's argument, and cause a pattern for the first problem that it prints.
	ask, cause string
	// entry is a VIP of the config. With a Service's YAML, a Service of type LoadBalancer named ask is made.
	entry, service string
	port           lab.Port
}

var (
	closedPort = lab.Port{Protocol: "TCP", Number: 80, Target: 8081}
	mutePort   = lab.Port{Protocol: "TCP", Number: 80, Target: wire.OtherPort}
)

var mistakes = []mistake{
	{what: "a mistyped method", ask: "192.0.2.21", entry: "services: web, method: NTA", cause: `BadConfig .*NTA`},
	{what: "a mistyped scheduler", ask: "192.0.2.22", entry: "services: web, scheduler: rrr", cause: `BadConfig .*rrr`},
	{what: "a node's address as a VIP", ask: "192.0.2.2", entry: "services: web", cause: `AddressRefused .*node2`},
	{what: "the broadcast address", ask: "192.0.2.255", entry: "services: web", cause: `AddressRefused .*broadcast`},
	{what: "a mistyped Service", ask: "192.0.2.23", entry: "services: wbe", cause: `ServiceMissing .*default/wbe`},
	{what: "the wrong namespace", ask: "192.0.2.24", entry: "services: shop/web", cause: `ServiceMissing .*shop/web`},
	{what: "a route to a port that is not there", ask: "192.0.2.25", entry: "routes: {service: 'web:81'}", cause: `ServiceMissing .*web:81`},
	{what: "two claims to one port", ask: "192.0.2.26", entry: "services: [web, twin]", cause: `PortClash .*default/twin`},
	{what: "a link that no node has", ask: "192.0.2.27", entry: "services: web, interface: eth9", cause: `LinkMissing .*eth9`},
	{what: "another machine's address", ask: "192.0.2.28", entry: "services: web", cause: `AddressInUse .*` + lab.MAC(28)},
	{what: "an address in no subnet", ask: "192.0.3.29", entry: "services: web", cause: `OffSubnet .*routed`},
	{what: "source ranges of the other family", ask: "192.0.2.30", entry: "services: web, sourceRanges: '2001:db8::/64'", cause: `NotServed .*source range`},
	{what: "no endpoint", ask: "192.0.2.31", entry: "services: empty", cause: `NoBackends .*default/empty`},
	{what: "pods that are not ready", ask: "192.0.2.32", entry: "services: unready", cause: `NoBackends .*readiness`},
	{what: "an IPv6 VIP for IPv4 pods", ask: "2001:db8::33", entry: "services: unready", cause: `NoBackends .*IPv6`},
	{what: "a named targetPort that no pod has", ask: "192.0.2.34", entry: "services: misnamed", cause: `PortMismatch .*targetPort`},
	{what: "the same behind a route", ask: "192.0.2.40:80", entry: "routes: {service: misnamed}", cause: `PortMismatch .*targetPort`},
	{what: "a bad entry of several Services", ask: "192.0.2.41", entry: "services: [web, second], method: NTA", cause: `BadConfig .*NTA`},
	{what: "the second of those", ask: "second", cause: `BadConfig .*NTA`},
	{what: "a check of the wrong path", ask: "192.0.2.35", entry: "services: sick, check: {type: http, path: /ready, timeout: 20s}", cause: `CheckFailing `},
	{what: "a fixed backend that is down", ask: "192.0.2.36", entry: "ports: {port: 80, backends: '192.0.2.28:81'}", cause: `BackendFailing .*192.0.2.28:81 refuses`},
	{what: "a certificate that is not there", ask: "192.0.2.37:443", entry: "routes: {service: web}, certificates: /run/lost", cause: `ApplyFailed .*/run/lost`},
	{what: "BGP with no router", ask: "192.0.2.38", entry: "services: web, announce: bgp", cause: `BadPeer .*no peer`},
	{what: "a port that the Service lacks", ask: vip + ":81", cause: `NotServed .*no such port`},
	{what: "an address that no one has configured", ask: "192.0.2.39", cause: `NotServed .*no VIP`},

	{what: "a wrong targetPort", ask: "nat", service: "{}", port: closedPort, cause: `BackendFailing .*:8081 refuses`},
	{what: "the same with DSR", ask: "dsr", service: annotated("lbctl.io/method: DSR"), port: closedPort, cause: `BackendFailing .*:8081 refuses`},
	{what: "the same with PROXY", ask: "proxy", service: annotated("lbctl.io/method: PROXY"), port: closedPort, cause: `BackendFailing .*:8081 refuses`},
	{what: "the same with Local", ask: "local", service: "spec: {externalTrafficPolicy: Local}", port: closedPort, cause: `BackendFailing .*:8081 refuses`},
	{what: "a firewall in front of the pods", ask: "mute", service: "{}", port: mutePort, cause: `BackendFailing .*:9090 does not answer`},
	{what: "the same with DSR", ask: "hushed", service: annotated("lbctl.io/method: DSR"), port: mutePort, cause: `BackendFailing .*:9090 does not answer`},
	{what: "an unknown pool", ask: "astray", service: annotated("lbctl.io/pool: none"), cause: `NoPool .*none`},
	{what: "another namespace's pool", ask: "intruder", service: annotated("lbctl.io/pool: theirs"), cause: `NoPool .*theirs`},
	{what: "a full pool", ask: "late", service: annotated("lbctl.io/pool: full"), cause: `PoolExhausted .*full`},
	{what: "an address that is taken", ask: "greedy", service: "spec: {loadBalancerIP: " + vip + "}", cause: `AddressUnavailable .*` + vip},
	{what: "a bad annotation", ask: "sloppy", service: annotated("lbctl.io/scheduler: best"), cause: `InvalidRequest .*best`},
	{what: "a pool whose nodes do not exist", ask: "homeless", service: annotated("lbctl.io/pool: nowhere"), cause: `NoHolder .*pool`},
}

// strangers are Services that lbctl has nothing to do with.
var strangers = []mistake{
	{what: "no such Service", ask: "-n shop cart", cause: `ServiceMissing shop/cart`},
	{what: "a Service of type ClusterIP", ask: "inner", cause: `NotServed .*not of type LoadBalancer`},
	{what: "another controller's Service", ask: "foreign", service: "spec: {loadBalancerClass: example.com/other}", cause: `NotServed .*example.com/other`},
}

const mistakenPools = `pools:
  - {name: lan, addresses: 192.0.2.100-120}
  - {name: theirs, addresses: 192.0.2.121, namespaces: shop}
  - {name: full, addresses: ` + vip + `, onRequest: true}
  - {name: nowhere, addresses: 192.0.2.122, onRequest: true, nodes: node9}
`

const oddSlices = `
{apiVersion: discovery.k8s.io/v1, kind: EndpointSlice, metadata: {name: unready, labels: {kubernetes.io/service-name: unready}}, addressType: IPv4,
 ports: [{name: tcp80, port: 8080}], endpoints: [{addresses: [10.244.1.2], conditions: {ready: false, serving: false}}]}
---
{apiVersion: discovery.k8s.io/v1, kind: EndpointSlice, metadata: {name: misnamed, labels: {kubernetes.io/service-name: misnamed}}, addressType: IPv4,
 endpoints: [{addresses: [10.244.1.2]}]}
`

// All the mistakes are made at once, so none may be blamed for another.
func TestExplainNamesTheTrueCause(t *testing.T) {
	l := forwarding(t, lab.Options{Nodes: 2})
	asPods(l)
	l.AddHost("squatter", 28)
	sick := l.Nodes[0].AddPod()
	sick.SetReady(false)
	for name, pods := range map[string][]*lab.Pod{"web": l.Pods, "twin": l.Pods, "inner": l.Pods, "second": l.Pods, "sick": {sick}, "empty": nil, "unready": nil, "misnamed": nil} {
		l.Service(name, pods, lab.HTTP)
	}
	l.Apply("---" + oddSlices)
	for _, p := range l.Pods {
		p.Sh("iptables -A INPUT -p tcp --dport %d -j DROP", wire.OtherPort)
	}
	entries := []string{entry(vip)}
	for _, m := range append(strangers, mistakes...) {
		if m.entry != "" {
			entries = append(entries, fmt.Sprintf("address: '%s', %s", strings.TrimSuffix(strings.TrimSuffix(m.ask, ":443"), ":80"), m.entry))
		} else if m.service != "" {
			l.LoadBalancer(m.ask, m.service, l.Pods, map[bool]lab.Port{false: m.port, true: lab.HTTP}[m.port == lab.Port{}])
		}
	}
	check := func(list ...mistake) {
		t.Helper()
		for _, m := range list {
			t.Log(m.what)
			says(l, inCluster(l, "explain "+m.ask), 2, `\A(([^A-Z\n].*)?\n)*`+m.cause)
		}
	}

	l.Configure(nil)
	l.StartAgents()
	check(mistake{what: "no pool at all", ask: "nat", cause: `NoPool .*has no pool`})
	data := lab.Data{"lbctl.yaml": mistakenPools + vips(entries...)}
	l.Configure(data)
	check(mistakes...)
	says(l, inCluster(l, "explain "+web), 0, `clients +skipped`, `backend +ok .* it answers`)

	// With no one asking, the agents notice from the clients' connections.
	for _, name := range []string{"nat", "dsr", "proxy", "local", "mute"} {
		target := l.Kubectl("get", "service", name, "-o", "jsonpath={.status.loadBalancer.ingress[0].ip}") + ":80"
		says(l, func() (string, int) {
			l.Client.NeverGets(target, 4)
			return l.Kubectl("events", "--for", "service/"+name), 0
		}, 0, `BackendFailing`)
	}
	says(l, kubectl(l, "events", "--for", "service/sick"), 0, `CheckFailing`)
	equal(t, "the metric", l.Nodes[0].Metric(`lbctl_service_pending{reason="PoolExhausted",service_name="late"`), 1)

	worse := maps.Clone(data)
	worse["192.0.2.x"] = "web"
	l.Configure(worse)
	check(mistake{what: "a mistyped key", ask: "192.0.2.39", cause: `BadConfig .*192.0.2.x`})
	check(strangers...)
	l.Nodes[1].Sh("iptables -I INPUT -p 112 -j DROP; iptables -I OUTPUT -p 112 -j DROP")
	check(mistake{what: "a firewall that drops VRRP", ask: web, cause: `(AdvertsMissing|TwoHolders) .*VRRP`})
	for _, n := range l.Nodes {
		n.StopAgent()
	}
	check(mistake{what: "no agent", ask: web, cause: `AgentUnreachable `})
}

func TestSteadyChangeRaisesNoWarning(t *testing.T) {
	l := forwarding(t, lab.Options{Nodes: 2})
	l.Configure(lab.Data{"lbctl.yaml": lanPool})
	l.StartAgents()
	for _, extra := range []string{annotated("lbctl.io/method: DSR"), "spec: {externalTrafficPolicy: Local}", annotated("lbctl.io/method: HTTP")} {
		service := l.LoadBalancer("web", extra, nil, lab.HTTP) // Its slices come after it.
		service.SetEndpoints(l.Pods...)
		addr := service.Await("Allocated")[0]
		traffic := l.Steady(addr + ":80")
		traffic.Settle()
		for i, old := range l.Pods {
			l.Pods[i], old.Terminating = old.Node.AddPod(), true
			service.SetEndpoints(append([]*lab.Pod{old}, l.Pods...)...)
			traffic.Settle()
			service.SetEndpoints(l.Pods...)
		}
		first := l.Holder(addr)
		first.Sh("lbctl drain; lbctl undrain")
		traffic.Settle()
		traffic.Stop()
		l.Kubectl("delete", "service,endpointslices", "--field-selector", "metadata.name!=kubernetes")
		l.Unheld(addr)
	}
	equal(t, "warnings", l.Kubectl("get", "events", "--all-namespaces", "--field-selector", "type=Warning", "-o", "jsonpath={.items[*].message}"), "")
	for _, n := range l.Nodes {
		equal(t, "warnings in the log of "+n.Name, n.Logged("level=WARN"), false)
	}
}
