//go:build lab

package scenarios

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/lbctl/lbctl/test/lab"
	"github.com/lbctl/lbctl/test/lab/wire"
)

const (
	lanPool    = "pools: [{name: lan, addresses: [192.0.2.100-192.0.2.110, '2001:db8::100/120']}]\n"
	singleOnly = "spec: {ipFamilyPolicy: SingleStack}\n"
	localOnly  = "spec: {externalTrafficPolicy: Local, ipFamilyPolicy: SingleStack}\n"
)

var otherPort = lab.Port{Protocol: "TCP", Number: 81, Target: wire.OtherPort}

func withPools(t *testing.T, newLab kind, nodes int, config string, flags ...string) *lab.Lab {
	t.Helper()
	l := newLab(t, lab.Options{Nodes: nodes})
	l.Configure(lab.Data{"lbctl.yaml": config})
	l.StartAgents(flags...)
	return l
}

func annotated(annotations string) string {
	return singleOnly + "metadata: {annotations: {" + annotations + "}}"
}

func given(t *testing.T, s *lab.Service, want string) {
	t.Helper()
	equal(t, "the addresses of "+s.Name, strings.Join(s.Await("Allocated"), " "), want)
}

func awaitEvent(l *lab.Lab, service, want string) {
	l.T.Helper()
	l.Eventually("an Event says "+want, func() error {
		if events := l.Kubectl("events", "--for", "service/"+service); !strings.Contains(events, want) {
			return fmt.Errorf("there are:\n%s", events)
		}
		return nil
	})
}

func TestPools(t *testing.T) {
	// Of the first range, the nodes, a VIP and another machine leave 5 and 6.
	const pools = `
pools:
  - {name: lan, addresses: [192.0.2.0-192.0.2.6, "2001:db8::100/120"]}
  - {name: b, addresses: 198.51.100.96/28, onRequest: true, interface: eth1}
  - {name: typo, addresses: 203.0.113.1, onRequest: true, interface: eth7}
vips: [address: 192.0.2.3]`
	l := withPools(t, forwarding, 2, pools)
	l.AddHost("squatter", 4)

	first := l.LoadBalancer("first", "", l.Pods, lab.HTTP)
	given(t, first, "192.0.2.5 2001:db8::101")
	l.Client.Reaches("192.0.2.5:80", l.Pods...)
	l.Client.Reaches("[2001:db8::101]:80", l.Pods...)
	awaitEvent(l, "first", "served on [192.0.2.5 2001:db8::101]")

	a := l.LoadBalancer("a", annotated("lbctl.io/share: k"), l.Pods, lab.HTTP)
	b := l.LoadBalancer("b", annotated("lbctl.io/share: k, lbctl.io/scheduler: wrr"), l.Pods[:1], otherPort)
	given(t, a, "192.0.2.6")
	given(t, b, "192.0.2.6")
	l.Client.Reaches("192.0.2.6:80", l.Pods...)
	l.Client.Answers("192.0.2.6:81", lab.Greetings(wire.OtherPort, l.Pods[0])...)
	l.Nodes[0].Sh("ipvsadm -Ln | grep '192.0.2.6:81 wrr'")

	given(t, l.LoadBalancer("by-pool", annotated("lbctl.io/pool: b"), l.Pods, lab.HTTP), "198.51.100.97")
	given(t, l.LoadBalancer("by-field", "spec: {loadBalancerIP: 198.51.100.105, ipFamilyPolicy: SingleStack}", l.Pods, lab.HTTP), "198.51.100.105")
	l.Client.Reaches("198.51.100.105:80", l.Pods...)
	l.LoadBalancer("used", annotated("lbctl.io/addresses: 192.0.2.4"), nil, lab.HTTP).Await("AddressUnavailable")
	awaitEvent(l, "used", lab.MAC(4))
	l.LoadBalancer("lost", annotated("lbctl.io/pool: typo"), nil, lab.HTTP).Await("LinkMissing")
	theirs := l.LoadBalancer("theirs", "spec: {loadBalancerClass: example.com/other}", nil, lab.HTTP)

	// A shared address goes with the last of its Services, to one that waits.
	waiting := l.LoadBalancer("waiting", singleOnly, l.Pods[1:], lab.HTTP)
	waiting.Await("PoolExhausted")
	awaitEvent(l, "waiting", "no IPv4 address is free in pool lan")
	l.Kubectl("delete", "service", "a")
	l.Client.Fails("192.0.2.6:80", "timeout")
	l.Client.Answers("192.0.2.6:81", lab.Greetings(wire.OtherPort, l.Pods[0])...)
	b.Patch(`{"spec": {"type": "ClusterIP", "allocateLoadBalancerNodePorts": null}}`)
	equal(t, "addresses left on b", len(b.Await("")), 0)
	given(t, waiting, "192.0.2.6")
	l.Client.Reaches("192.0.2.6:80", l.Pods[1])
	equal(t, "addresses of another class", len(theirs.Await("")), 0)
}

func TestAllocationsSurviveLossAndChange(t *testing.T) {
	l := withPools(t, native, 2, lanPool)
	service := l.LoadBalancer("web", localOnly+"metadata: {annotations: {lbctl.io/addresses: 192.0.2.101}}", l.Pods, lab.HTTP)
	given(t, service, "192.0.2.101")
	l.Kubectl("annotate", "service", "web", "lbctl.io/addresses-")
	l.AwaitEligible("192.0.2.101")
	l.Served("192.0.2.101")
	ledger := func() string {
		return l.Kubectl("-n", "lbctl-system", "get", "configmap", "lbctl-allocations", "--ignore-not-found", "-o", "jsonpath={.data}")
	}
	open, before := l.Connect("192.0.2.101:80", 5), ledger()

	l.Kubectl("-n", "lbctl-system", "delete", "configmap", "lbctl-allocations")
	l.Eventually("the ledger is rebuilt", func() error {
		if now := ledger(); now != before {
			return fmt.Errorf("it is %s, and was %s", now, before)
		}
		return nil
	})
	l.Configure(lab.Data{"lbctl.yaml": "pools: [{name: new, addresses: 192.0.2.120/29}]"})
	for _, n := range l.Nodes {
		n.Await("grep -q 192.0.2.121 %s/last-good.json", lab.StateDir)
	}
	open.Use()

	// The allocator dies. The VIP does not wait for its Lease.
	leader := l.Nodes[0]
	if !leader.Logged("allocating=true") {
		leader = l.Nodes[1]
	}
	leader.Unplug()
	l.Served("192.0.2.101")
	given(t, l.LoadBalancer("late", singleOnly, nil, lab.HTTP), "192.0.2.121")
	given(t, service, "192.0.2.101")
}

func TestOwnClassOnly(t *testing.T) {
	l := withPools(t, native, 1, lanPool, "--own-class-only")
	plain := l.LoadBalancer("plain", "", nil, lab.HTTP)
	given(t, l.LoadBalancer("ours", "spec: {loadBalancerClass: lbctl.io/lbctl, ipFamilyPolicy: SingleStack}", l.Pods, lab.HTTP), "192.0.2.100")
	l.Served("192.0.2.100")
	equal(t, "addresses of a Service with no class", len(plain.Await("")), 0)
}

func TestManyServicesAtOnceGetDistinctAddresses(t *testing.T) {
	const count = 200
	l := withPools(t, native, 2, "pools: [{name: six, addresses: '2001:db8::1:0/112'}]")
	var services []*lab.Service
	for i := range count {
		services = append(services, l.LoadBalancer(fmt.Sprint("s", i), "", nil, lab.HTTP))
	}
	addresses := map[string]bool{}
	for _, s := range services {
		addresses[s.Await("Allocated")[0]] = true
	}
	equal(t, "distinct addresses", len(addresses), count)

	last := services[count-1]
	last.SetEndpoints(l.Pods...)
	l.Served(last.Await("Allocated")[0])
}

func TestSourceRanges(t *testing.T) {
	l := withPools(t, forwarding, 1, lanPool+vips(entry(vip)+", sourceRanges: 192.0.2.201", entry(vip6)+", sourceRanges: '2001:db8::200/120'"))
	friend := l.AddHost("friend", 201)
	l.Service("web", l.Pods, lab.HTTP)
	for _, target := range []string{web, web6} {
		friend.Reaches(target, l.Pods...)
		l.Client.Fails(target, "timeout")
	}

	// A guarded port joins an open one, while a stranger keeps knocking.
	given(t, l.LoadBalancer("open", annotated("lbctl.io/share: k"), l.Pods, lab.HTTP), "192.0.2.100")
	l.Client.Reaches("192.0.2.100:80", l.Pods...)
	knocking := l.Client.Traffic("192.0.2.100:81", 5*time.Millisecond, 200*time.Millisecond)
	guarded := l.LoadBalancer("guarded", "metadata: {annotations: {lbctl.io/share: k}}\nspec: {loadBalancerSourceRanges: [192.0.2.201/32]}", l.Pods, otherPort)
	friend.Answers("192.0.2.100:81", lab.Greetings(wire.OtherPort, l.Pods...)...)
	l.Client.Fails("192.0.2.100:81", "timeout")
	report := knocking.Stop()
	equal(t, "knocks that were answered", report.Total-len(report.Failed), 0)
	l.Client.Reaches("192.0.2.100:80", l.Pods...)

	guarded.Patch(`{"spec": {"loadBalancerSourceRanges": ["192.0.2.200/32"]}}`)
	l.Client.Answers("192.0.2.100:81", lab.Greetings(wire.OtherPort, l.Pods...)...)
	friend.Fails("192.0.2.100:81", "timeout")
	equal(t, "drift repairs", l.Metric("lbctl_drift_repairs_total"), 0)
}

func TestLocalTrafficPolicy(t *testing.T) {
	const addr, target = "192.0.2.100", "192.0.2.100:80"
	l := withPools(t, forwarding, 3, lanPool)
	pod := l.Pods[0]
	service := l.LoadBalancer("web", "spec: {externalTrafficPolicy: Local}", []*lab.Pod{pod}, lab.HTTP)
	l.AwaitEligible(addr)
	l.Client.Answers(target+"/client", "192.0.2.200")
	l.Client.Answers("[2001:db8::101]:80/client", "2001:db8::f:fe")
	equal(t, "holder", l.Holder(addr), pod.Node)
	for _, from := range []*lab.Host{pod.Host, pod.Node.Host, l.Pods[1].Host, l.Nodes[1].Host} {
		from.Reaches(target, pod)
	}

	// A rolling update in which each new pod lands on the next node.
	traffic, watch := l.Steady(target), l.WatchHolders(addr)
	for _, next := range l.Pods[1:] {
		service.SetEndpoints(pod, next)
		next.Node.Await("grep -qx 1 /run/lbctl/keepalived/eligible-eth0-100")
		l.Client.Reaches(target, pod) // the holder uses its own pods only
		pod.Terminating = true
		service.SetEndpoints(pod, next)
		equal(t, "holder", l.Holder(addr, pod.Node), next.Node)
		traffic.Settle()
		pod.Kill()
		service.SetEndpoints(next)
		traffic.Settle()
		pod = next
	}
	for _, failed := range traffic.Stop().Failed { // A move resets what is open at that moment.
		contains(t, failed.Err.Error(), "read: connection reset")
	}
	watch()

	service.SetEndpoints()
	l.Unheld(addr)
	service.SetEndpoints(pod)
	service.Patch(`{"spec": {"externalTrafficPolicy": "Cluster"}}`)
	l.Eventually("the pod sees a node", func() error {
		if seen, err := l.Client.Fetch(target+"/client", time.Second); err != nil || seen == "192.0.2.200" {
			return fmt.Errorf("it sees %q (%v)", seen, fmt.Sprint(err))
		}
		return nil
	})
}
