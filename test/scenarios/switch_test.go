//go:build lab

package scenarios

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/lbctl/lbctl/test/lab"
)

// "make test-neighbours" has the switch from the real MetalLB.
func TestServicesOfOtherToolsKeepTheirAddresses(t *testing.T) {
	l := native(t, lab.Options{Nodes: 2})
	l.Apply("{apiVersion: v1, kind: ConfigMap, metadata: {namespace: lbctl-system, name: kubevip}, data: {cidr-global: 192.0.2.100/29, search-order: desc}}")
	for _, n := range l.Nodes { // as kube-proxy's IPVS mode has it
		n.Sh("ip link add kube-ipvs0 type bridge; echo 1 >/proc/sys/net/ipv4/conf/all/arp_ignore")
	}
	services := map[*lab.Service]string{}
	had := func(name, addr, annotations string, port lab.Port) *lab.Service {
		s := l.LoadBalancer(name, annotated(annotations), l.Pods, port)
		l.Kubectl("patch", "service", name, "--subresource", "status", "-p", fmt.Sprintf(`{"status": {"loadBalancer": {"ingress": [{"ip": %q}]}}}`, addr))
		for _, n := range l.Nodes {
			n.Sh("ip address replace %s/32 dev kube-ipvs0", addr)
		}
		services[s] = addr
		return s
	}
	had("plain", "192.0.2.103", "kube-vip.io/egress: 'true'", lab.HTTP)
	had("outside", "192.0.2.50", "kube-vip.io/loadbalancerIPs: 192.0.2.50", lab.HTTP)
	had("sharing", "192.0.2.50", "kube-vip.io/loadbalancerIPs: 192.0.2.50", otherPort)
	a := had("a", "192.0.2.101", "metallb.universe.tf/loadBalancerIPs: 192.0.2.101", lab.HTTP)
	b := had("b", "192.0.2.102", "lbipam.cilium.io/ips: 192.0.2.102", lab.HTTP)
	ignored := l.LoadBalancer("ignored", annotated("kube-vip.io/ignore: 'true'"), nil, lab.HTTP)

	l.Nodes[0].Sh("ip address add 192.0.2.103/24 dev eth0") // as kube-vip's leader has it

	contains(t, l.Import(), "ConfigMap lbctl-system/kubevip: search-order is not carried over")
	l.Nodes[0].StartAgent()
	l.Nodes[0].AwaitLog("AddressRefused", "192.0.2.103")
	l.Nodes[1].StartAgent()
	l.Nodes[0].Sh("ip address delete 192.0.2.103/24 dev eth0")
	for s, addr := range services {
		given(t, s, addr)
		l.Served(addr)
	}
	awaitEvent(l, "plain", "kube-vip.io/egress has no effect")
	equal(t, "addresses of the ignored Service", len(ignored.Await("")), 0)

	a.Patch(`{"metadata": {"annotations": {"metallb.universe.tf/loadBalancerIPs": "192.0.2.102"}}}`)
	a.Await("AddressUnavailable")
	b.Patch(`{"metadata": {"annotations": {"lbctl.io/addresses": "192.0.2.101"}}}`)
	given(t, a, "192.0.2.102")
	awaitEvent(l, "b", "served on [192.0.2.101]")
	awaitEvent(l, "b", "lbipam.cilium.io/ips has no effect, since lbctl.io/addresses wins")
}

func TestPoolsSelectByLabels(t *testing.T) {
	l := withPools(t, native, 1, `
pools:
  - {name: web, addresses: 192.0.2.100-101, serviceSelectors: tier=web}
  - {name: live, addresses: 192.0.2.113/30, namespaceSelectors: env=live, priority: 1}`)
	l.Kubectl("label", "namespace", "default", "env-")
	given(t, l.LoadBalancer("web", singleOnly+"metadata: {labels: {tier: web}}", nil, lab.HTTP), "192.0.2.100")
	other := l.LoadBalancer("other", singleOnly, nil, lab.HTTP)
	other.Await("NoPool")
	l.Kubectl("label", "namespace", "default", "env=live")
	given(t, other, "192.0.2.113")
	given(t, l.LoadBalancer("both", singleOnly+"metadata: {labels: {tier: web}}", nil, lab.HTTP), "192.0.2.114")
	given(t, l.LoadBalancer("edge", annotated("lbctl.io/addresses: 192.0.2.115"), nil, lab.HTTP), "192.0.2.115")
	l.Served("192.0.2.115")
}

func TestLocalServicesShareAnAddressAndOutnumberTheVRIDs(t *testing.T) {
	const addr, shared = "192.0.2.100", "metadata: {annotations: {metallb.io/allow-shared-ip: dns}}\nspec: {externalTrafficPolicy: Local, ipFamilyPolicy: SingleStack}"
	l := withPools(t, forwarding, 2, lanPool, "--local-vrids=100-100")
	tcp, udp := l.LoadBalancer("tcp", shared, l.Pods, lab.HTTP), l.LoadBalancer("udp", shared, l.Pods[:1], dnsPort)
	given(t, tcp, addr)
	given(t, udp, addr)
	extra := l.LoadBalancer("extra", localOnly, nil, lab.HTTP)
	given(t, extra, "192.0.2.101")
	far := l.Pods[1-slices.Index(l.Nodes, l.Holder("192.0.2.101"))]
	extra.SetEndpoints(far)
	l.Client.Answers("192.0.2.101:80/who", lab.Sees("192.0.2.200", far)...)
	for _, pod := range l.Pods {
		udp.SetEndpoints(pod)
		l.Holder(addr, l.Others(pod.Node)...)
		for _, target := range []string{addr + ":80/who", "udp/" + addr + ":53/who"} {
			l.Client.Answers(target, lab.Sees("192.0.2.200", pod)...)
		}
	}
	tcp.SetEndpoints(l.Pods[0])
	l.Nodes[0].AwaitLog("NoCommonNode")
	l.Client.Reaches(addr+":80", l.Pods[0])
	l.Eventually("the other Service answers too", func() error {
		_, err := l.Client.Fetch("udp/"+addr+":53", time.Second)
		return err
	})
}

func TestDelegateNeedsNoIPVS(t *testing.T) {
	if _, err := os.Stat("/proc/net/ip_vs"); err == nil {
		t.Skip("this machine's kernel has IPVS")
	}
	l := native(t, lab.Options{Nodes: 2})
	l.Configure(lab.Data{vip: "web", "lbctl.yaml": "pools: [{name: lan, addresses: 192.0.2.100, method: Delegate}]"})
	service := l.LoadBalancer("web", localOnly, l.Pods[1:], lab.HTTP)
	l.StartAgents("--forwarder=ipvs")
	equal(t, "addresses", strings.Join(service.AwaitMode("Allocated", corev1.LoadBalancerIPModeVIP), " "), "192.0.2.100")
	equal(t, "holder", l.Served("192.0.2.100"), l.Nodes[1])
	l.Nodes[0].AwaitLog("ApplyFailed", vip, "this kernel has no IPVS")
	l.Unheld(vip)
	contains(t, l.Nodes[1].Sh("lbctl status || true"), "Delegate")
}

func TestAThousandLocalServices(t *testing.T) {
	// One emulated core cannot carry a hundred elections beside the forwarding of two nodes.
	l := forwarding(t, lab.Options{Nodes: 2})
	l.Configure(lab.Data{"lbctl.yaml": "pools: [{name: wide, addresses: 198.18.0.0/21, interface: eth0, routed: true}]"})
	services := l.NewFleet().LoadBalancers(1000, localOnly, l.Pods)
	l.StartAgents("--vrrp-interval 5s", "--local-vrids", "100-109")
	for ready := 250; ready <= len(services); ready += 250 { // All of them take an emulator longer than one wait lasts.
		l.Nodes[0].Await("sleep 5; test $(ipset list -terse lbctl-open4 | awk '/entries/ {print $4}') -ge %d", ready)
	}
	for i, s := range services {
		l.Client.Answers(s.Await("Allocated")[0]+":80/who", lab.Sees(client, l.Pods[i%2])...)
	}
}
