//go:build lab

package bench

import (
	"fmt"
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/lbctl/lbctl/test/lab"
)

const servicePool = "198.18.0.1-198.18.3.254"

func TestNewServices(t *testing.T) {
	group = "pools"
	lbctl := func(l *lab.Lab) {
		l.Configure(lab.Data{"lbctl.yaml": "pools: [{name: lan, routed: true, addresses: " + servicePool + "}]"})
		l.StartAgents()
	}
	t.Run("native", func(t *testing.T) {
		newServices(lab.New(t, lab.Options{NoIPVS: true}), "lbctl at native speed, not forwarding", lbctl)
	})
	t.Run("lbctl", func(t *testing.T) { newServices(lab.New(t, lab.Options{}), "lbctl", lbctl) })
	t.Run("MetalLB", func(t *testing.T) {
		newServices(lab.New(t, lab.Options{}), "MetalLB with kube-proxy", func(l *lab.Lab) {
			l.StartMetalLBSpeakers()
			l.Apply("{apiVersion: metallb.io/v1beta1, kind: IPAddressPool, metadata: {name: lan}, spec: {addresses: [" + servicePool + "]}}\n---\n" +
				"{apiVersion: metallb.io/v1beta1, kind: L2Advertisement, metadata: {name: all}}")
			l.StartMetalLBController()
			for _, n := range l.Nodes {
				n.StartKubeProxy("--proxy-mode iptables")
			}
		})
	})
	const atOnce = ": 200 at once, to the last answer"
	record("200 at once, of MetalLB's time", "%", 100, 100*valuesOf("lbctl" + atOnce)[0]/valuesOf("MetalLB with kube-proxy" + atOnce)[0])
}

func newServices(l *lab.Lab, who string, start func(*lab.Lab)) {
	l.NewFleet() // for the client's route
	start(l)
	addr, count := netip.MustParseAddr("198.18.0.0"), 0
	create := func() (target string) {
		addr, count = addr.Next(), count+1
		l.LoadBalancer(fmt.Sprint("s", count), fmt.Sprintf("spec: {ipFamilyPolicy: SingleStack, loadBalancerIP: %s}", addr), l.Pods, lab.HTTP)
		return addr.String() + ":80"
	}
	const warmUp = 1 // The first installs the rules, and starts keepalived.
	for i := range warmUp + *rounds {
		traffic, began := l.Client.Traffic(addr.Next().String()+":80", 25*time.Millisecond, 900*time.Millisecond), time.Now()
		create()
		traffic.Settle()
		attempts := traffic.Stop().Attempts
		if first := attempts[slices.IndexFunc(attempts, func(a lab.Attempt) bool { return a.Err == nil })]; i >= warmUp {
			recordTime(who+": a new Service, to its first answer", map[bool]time.Duration{true: noTarget, false: time.Second}[who[0] == 'M'], first.End.Sub(began))
		}
		time.Sleep(2 * time.Second) // for the other nodes
	}
	recordTime(who+": 200 at once, to the last answer", noTarget, timed(func() {
		var targets []string
		for range 200 {
			targets = append(targets, create())
		}
		for _, target := range targets {
			l.Eventually(target+" answers", func() error {
				_, err := l.Client.Fetch(target, 100*time.Millisecond)
				return err
			})
		}
	}))
}
