//go:build lab

package scenarios

import (
	"syscall"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/lbctl/lbctl/test/lab"
)

func TestBesideKubeProxy(t *testing.T) {
	const pooled = "192.0.2.100:80"
	t.Parallel()
	for _, mode := range []string{"iptables", "nftables", "ipvs"} {
		t.Run(mode, func(t *testing.T) {
			flags := map[string]string{"ipvs": " --ipvs-exclude-cidrs 192.0.2.0/24"}[mode]
			// The first node is the holder and has kube-proxy; the second only has a pod.
			l := forwarding(t, lab.Options{Nodes: 2})
			node := l.Nodes[0]
			l.Configure(lab.Data{vip: "web", "lbctl.yaml": lanPool})
			service := l.LoadBalancer("web", singleOnly, l.Pods, lab.HTTP)
			clusterIP := service.Get().Spec.ClusterIP + ":80"
			node.StartAgent()
			allWork := func() {
				t.Helper()
				l.Client.Reaches(web, l.Pods...)
				l.Client.Reaches(pooled, l.Pods...)
				l.Pods[0].Reaches(pooled, l.Pods...)
				l.Pods[0].Reaches(clusterIP, l.Pods...)
			}
			proxy := node.StartKubeProxy("--proxy-mode " + mode + flags)
			allWork()

			traffic, inside := l.Steady(pooled), l.Pods[0].Traffic(clusterIP, 250*time.Millisecond, 10*time.Second)
			proxy.Stop(syscall.SIGKILL)
			proxy = node.StartKubeProxy("--proxy-mode " + mode + flags)
			allWork()
			traffic.Settle()
			if mode == "nftables" { // It empties the IPVS table at each start.
				node.AwaitLog("repaired drift", "kind=ipvs")
			} else {
				traffic.StopClean()
			}
			inside.StopClean()
			equal(t, "a conflict was reported", node.Logged("KubeProxyConflict"), false)

			// The pooled address goes to kube-proxy, and comes back. In nftables mode it adds no rule against the lab's DROP policy.
			node.Sh("iptables -A FORWARD -s 10.244.0.0/16 -j ACCEPT")
			service.Patch(`{"metadata": {"annotations": {"lbctl.io/method": "Delegate"}}}`)
			service.AwaitMode("Allocated", corev1.LoadBalancerIPModeVIP)
			node.Await("! ipset test lbctl-closed4 192.0.2.100")
			allWork()
			service.Patch(`{"metadata": {"annotations": {"lbctl.io/method": null}}}`)
			service.Await("Allocated")
			node.Await("ipset test lbctl-open4 192.0.2.100,tcp:80")
			allWork()

			if mode == "ipvs" {
				proxy.Stop(syscall.SIGKILL)
				node.StartKubeProxy("--proxy-mode ipvs --ipvs-sync-period 2s")
				node.AwaitLog("KubeProxyConflict", "--ipvs-exclude-cidrs")
			}
		})
	}
}

func TestEndpointSlicesOfTheRealController(t *testing.T) {
	l := withPools(t, forwarding, 2, lanPool)
	l.StartEndpointSliceController()
	l.LoadBalancer("web", "spec: {selector: {app: web}}", nil, lab.HTTP)
	for _, pod := range l.Pods {
		pod.Register()
	}
	l.Client.Reaches("192.0.2.100:80", l.Pods...)
	l.Client.Reaches("[2001:db8::101]:80", l.Pods...)

	// With no kubelet to end it, a deleted pod stays terminating.
	open, traffic := l.Connect("192.0.2.100:80", 4), l.Steady("192.0.2.100:80")
	l.Kubectl("delete", "pod", l.Pods[0].Name, "--wait=false")
	l.Client.Reaches("192.0.2.100:80", l.Pods[1])
	open.Use()
	traffic.StopClean()
}

func TestControlPlaneVIP(t *testing.T) {
	const api = "192.0.2.20"
	// The lab's API servers are not on the nodes, so another port has backends that are.
	const onNodes = "{port: 7000, backends: [192.0.2.1, 192.0.2.2]}"
	config := "neighbours: [192.0.2.1, 192.0.2.2]\n" + vips("address: "+api+
		", ports: [{port: 6443, backends: ['192.0.2.254:6443', '192.0.2.254:6444']}, "+onNodes+"], check: {type: https, path: /readyz, interval: 1s, timeout: 5s}")
	l := forwarding(t, lab.Options{Nodes: 2})
	l.Service("web", l.Pods, lab.HTTP)
	l.Configure(full(entry(vip) + ", ports: [" + onNodes + "]"))
	balances := func(ports string) {
		t.Helper()
		for _, n := range l.Nodes {
			n.Await(`test "$(ipvsadm -Ln -t %s:6443 | awk '$4 == 1 { sub(/.*:/, "", $2); print $2 }' | sort | xargs)" = '%s'`, api, ports)
		}
		for _, from := range []*lab.Host{l.Client, l.Client, l.Nodes[0].Host, l.Nodes[1].Host} {
			out, err := from.KubectlVia(api, "get --raw /api/v1/nodes/node1")
			equal(t, "kubectl's error on "+from.Name, err, nil)
			contains(t, out, `"name":"node1"`)
		}
	}

	// The VIP is there before any API server is.
	l.StopAPIServer()
	var staticPods []*lab.Process
	for _, n := range l.Nodes {
		staticPods = append(staticPods, n.StartStaticPod(config))
	}
	l.Holder(api)
	killSecond := l.StartSecondAPIServer()
	l.StartAPIServer()
	l.StartAgents()
	l.Client.Reaches(web, l.Pods...)
	open := l.Connect(web, 5)
	balances("6443 6444")
	for _, n := range l.Nodes {
		n.Listen(7000)
	}
	for _, n := range l.Nodes {
		n.Answers(api+":7000", "node1:7000", "node2:7000")
		n.Answers(vip+":7000", "node1:7000", "node2:7000")
	}

	l.StopAPIServer()
	balances("6444")
	l.StartAPIServer()
	killSecond()
	balances("6443")

	// Removing one installation leaves the other as it was.
	for i, n := range l.Nodes {
		equal(t, "exit status", staticPods[i].Stop(syscall.SIGTERM), 0)
		contains(t, n.Sh("lbctl cleanup --instance cp --state-dir %s-cp", lab.StateDir), "removed 1 VIP,")
		n.Sh("! { iptables-save; ipset list -name; ipvsadm -Sn; } | grep -iE 'lbctl-cp|%s'", api)
		equal(t, "drift repairs on "+n.Name, n.Metric("lbctl_drift_repairs_total"), 0)
	}
	open.Use()
	l.Nodes[0].Reaches(web, l.Pods...)
}
