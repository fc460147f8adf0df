//go:build lab

package scenarios

import (
	"fmt"
	"strings"
	"testing"

	"github.com/lbctl/lbctl/test/lab"
	"github.com/lbctl/lbctl/test/lab/wire"
)

func TestAPoolLimitsItsTenants(t *testing.T) {
	l := withPools(t, native, 1, "pools: [{name: lan, addresses: 192.0.2.100-103, maxPerNamespace: 2, allowedMethods: DSR, allowedChecks: none}]")
	t.Cleanup(func() { l.Kubectl("-n", "shop", "delete", "services", "--all") })
	inShop := func(name, annotations, want string) {
		t.Helper()
		l.Apply(fmt.Sprintf(`---
{apiVersion: v1, kind: Namespace, metadata: {name: shop}}
---
{apiVersion: v1, kind: Service, metadata: {name: %s, namespace: shop, annotations: {%s}}, spec: {type: LoadBalancer, ports: [port: 81]}}`, name, annotations))
		says(l, kubectl(l, "-n", "shop", "get", "service", name, "-o", "jsonpath={.status.conditions[0].message}"), 0, want)
	}
	l.LoadBalancer("proxy", annotated("lbctl.io/method: PROXY"), nil, lab.HTTP).Await("NotAllowed")
	l.LoadBalancer("checked", annotated("lbctl.io/check: tcp"), nil, lab.HTTP).Await("NotAllowed")
	given(t, l.LoadBalancer("a", singleOnly, nil, lab.HTTP), "192.0.2.100")
	given(t, l.LoadBalancer("b", annotated("lbctl.io/share: k"), nil, lab.HTTP), "192.0.2.101")
	l.LoadBalancer("c", singleOnly, nil, lab.HTTP).Await("QuotaExceeded")

	l.Kubectl("delete", "service", "c", "a")
	l.Unheld("192.0.2.100")
	inShop("x", "lbctl.io/addresses: 192.0.2.100", "rests until")
	inShop("x", "lbctl.io/addresses: 192.0.2.101, lbctl.io/share: k", "192.0.2.101 is not available")
	inShop("z", "lbctl.io/share: k", `192\.0\.2\.102`)
	given(t, l.LoadBalancer("a", singleOnly, nil, lab.HTTP), "192.0.2.100")
}

// The commands are those of docs/production.md.
func TestARebuiltClusterHasTheOldAddresses(t *testing.T) {
	l := withPools(t, native, 1, lanPool)
	names := []string{"a", "b", "c"}
	for i, name := range names {
		given(t, l.LoadBalancer(name, singleOnly, nil, lab.HTTP), fmt.Sprint("192.0.2.10", i))
	}
	export := l.Kubectl("-n", "lbctl-system", "get", "configmap", "lbctl-allocations", "-o", `jsonpath={.data.allocations\.json}`)
	l.Nodes[0].StopAgent()
	l.Nodes[0].Sh("lbctl cleanup --state-dir %s", lab.StateDir)
	l.Kubectl(append([]string{"delete", "service"}, names...)...)
	l.Kubectl("-n", "lbctl-system", "delete", "configmap", "lbctl-allocations")

	mustOutside(l, export, "kubectl -n lbctl-system create configmap lbctl-allocations --from-file=allocations.json=/dev/stdin")
	l.StartAgents()
	given(t, l.LoadBalancer("new", singleOnly, nil, lab.HTTP), "192.0.2.103")
	for _, i := range []int{2, 0, 1} {
		given(t, l.LoadBalancer(names[i], singleOnly, nil, lab.HTTP), fmt.Sprint("192.0.2.10", i))
	}
	l.Served("192.0.2.101")
}

func TestOneTenantHarmsNoOther(t *testing.T) {
	l := withPools(t, forwarding, 1, lanPool)
	node := l.Nodes[0]
	bystander := l.LoadBalancer("web", singleOnly, l.Pods, lab.HTTP)
	given(t, bystander, "192.0.2.100")
	l.Client.Reaches("192.0.2.100:80", l.Pods...)
	watch, open := l.WatchHolders("192.0.2.100"), l.Connect("192.0.2.100:80", 3)
	at := func(last int, method string) string {
		return annotated(fmt.Sprintf("lbctl.io/addresses: 192.0.2.%d, lbctl.io/method: %s", last, method))
	}
	endpoint := func(addr string) []*lab.Pod { return []*lab.Pod{{Node: node, IPv4: addr, IPv6: node.IPv6}} }

	var (
		ports  []lab.Port
		ranges []string
	)
	for i := range 700 {
		ports, ranges = append(ports, lab.Port{Protocol: "TCP", Number: int32(80 + i), Target: wire.HTTPPort}), append(ranges, fmt.Sprintf("10.%d.%d.0/25", i/200, i%200))
	}
	wide := l.LoadBalancer("wide", "spec: {ipFamilyPolicy: SingleStack, loadBalancerSourceRanges: ["+strings.Join(ranges[1:], ",")+", "+client+"/32]}", l.Pods, ports[:100]...)
	given(t, wide, "192.0.2.101")
	l.Client.Reaches("192.0.2.101:179", l.Pods...)
	node.Prints("ipset save | grep -c ' 192.0.2.101,10\\.'", "699\n")
	l.AddHost("stranger", 50).NeverGets("192.0.2.101:179", 3)

	l.LoadBalancer("spy", at(102, "NAT"), endpoint(node.IPv4), lab.Port{Protocol: "TCP", Number: 80, Target: 9412})
	node.AwaitLog("BackendRefused", "default/spy")
	l.Client.Fails("192.0.2.102:80/status", "refused")

	toVIP := lab.Port{Protocol: "TCP", Number: 80, Target: 80}
	l.LoadBalancer("ping", at(103, "PROXY"), endpoint("192.0.2.104"), toVIP)
	l.LoadBalancer("pong", at(104, "PROXY"), endpoint("192.0.2.103"), toVIP)
	says(l, onNode(node, "lbctl status"), 2, `^BackendRefused 192.0.2.103`, `^BackendRefused 192.0.2.104`)

	node.Listen(81)
	l.LoadBalancer("squatter", at(105, "PROXY"), l.Pods, otherPort)
	node.AwaitLog("PortBusy", "192.0.2.105:81")
	node.StopListening()
	l.LoadBalancer("second", at(106, "PROXY"), l.Pods, otherPort)
	node.AwaitLog("PortBusy", "192.0.2.106:81")
	node.Listen(81)
	l.Client.Answers(node.IPv4+":81", wire.Greeting(node.Name, 81))

	pod := node.AddPod()
	bystander.SetEndpoints(l.Pods[0], pod)
	l.Client.Reaches("192.0.2.100:80", l.Pods[0], pod)
	open.Use()
	stayed(t, watch())
}
