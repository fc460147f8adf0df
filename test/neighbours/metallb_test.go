//go:build lab

package neighbours

import (
	"fmt"
	"maps"
	"net"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/lbctl/lbctl/test/lab"
	"github.com/lbctl/lbctl/test/lab/wire"
)

const (
	metalLBPool   = "{apiVersion: metallb.io/v1beta1, kind: IPAddressPool, metadata: {name: lan}, spec: {addresses: [192.0.2.96/27, '2001:db8::100/120']}}"
	advertisement = "{apiVersion: metallb.io/v1beta1, kind: L2Advertisement, metadata: {name: all}}"
)

// twentyServices are shared, dual-stack, Local and plain.
func twentyServices(l *lab.Lab) (services []*lab.Service) {
	for i := range 20 {
		annotations, spec, pods, port := "", "ipFamilyPolicy: SingleStack", l.Pods, lab.HTTP
		switch i % 5 {
		case 0:
			spec = "ipFamilyPolicy: RequireDualStack"
		case 1:
			spec, pods = spec+", externalTrafficPolicy: Local", l.Pods[i%2:][:1]
		case 2:
			port = lab.Port{Protocol: "TCP", Number: 81, Target: wire.HTTPPort}
			fallthrough
		case 3:
			annotations = fmt.Sprintf("metallb.io/allow-shared-ip: k%d, metallb.universe.tf/loadBalancerIPs: 192.0.2.%d", i/5, 123+i/5)
			if i < 5 {
				spec, pods = spec+", externalTrafficPolicy: Local", l.Pods[1:]
			}
		}
		services = append(services, l.LoadBalancer(fmt.Sprint("s", i), fmt.Sprintf("metadata: {annotations: {%s}}\nspec: {%s}", annotations, spec), pods, port))
	}
	return services
}

// targets waits until each Service has an address, and returns the names by address and port.
func targets(l *lab.Lab, services []*lab.Service) map[string]string {
	found := map[string]string{}
	for _, s := range services {
		l.Eventually(s.Name+" has an address", func() error {
			status := s.Get().Status
			for _, ingress := range status.LoadBalancer.Ingress {
				found[net.JoinHostPort(ingress.IP, fmt.Sprint(s.Ports[0].Number))] = s.Name
			}
			if len(status.LoadBalancer.Ingress) == 0 {
				return fmt.Errorf("its status is %v", status)
			}
			return nil
		})
	}
	return found
}

// It takes the steps of docs/migration.md.
func TestSwitchFromMetalLBAndBack(t *testing.T) {
	for _, mode := range []string{"iptables", "ipvs"} {
		t.Run(mode, func(t *testing.T) {
			l := lab.New(t, lab.Options{Nodes: 2})
			l.StartMetalLBSpeakers()
			l.Apply(metalLBPool + "\n---\n" + advertisement)
			stopController, services := l.StartMetalLBController(), twentyServices(l)
			before := targets(l, services)
			for _, n := range l.Nodes {
				n.Sh("modprobe nf_conntrack")
				n.StartKubeProxy("--ipvs-strict-arp --hostname-override " + n.Name + " --proxy-mode " + mode)
			}
			var addresses []string
			for target := range before {
				host, _, _ := net.SplitHostPort(target)
				addresses = append(addresses, host)
			}
			// Services share addresses.
			addresses = slices.Compact(slices.Sorted(slices.Values(addresses)))
			allAnswer := func() {
				t.Helper()
				l.ForgetNeighbours()
				for target := range before {
					l.Eventually(target+" answers", func() error {
						_, err := l.Client.Fetch(target, 2*time.Second)
						return err
					})
				}
				if now := targets(l, services); !maps.Equal(now, before) {
					t.Fatalf("the addresses were %v, and are %v", before, now)
				}
			}
			// underLoad has the client keep asking a plain, a dual-stack, a Local and a shared address.
			underLoad := func(step string, do func()) {
				t.Helper()
				traffic, asked := map[string]*lab.Traffic{}, []string{}
				for target, name := range before {
					if slices.Contains([]string{"s1", "s4", "s7"}, name) || name == "s0" && strings.HasPrefix(target, "[") {
						traffic[target] = l.Client.Traffic(target, 100*time.Millisecond, 5*time.Second)
						if host, _, _ := net.SplitHostPort(target); name != "s0" {
							asked = append(asked, host)
						}
					}
				}
				silence := l.WatchARP(asked...)
				do()
				t.Logf("%s: ARP had no answer for at most %v", step, silence())
				for target, running := range traffic {
					running.Settle()
					report := running.Stop()
					t.Logf("%s: %s had a longest gap of %v, and %d of %d requests failed", step, target, report.Gap, len(report.Failed), report.Total)
				}
				allAnswer()
			}
			allAnswer()

			l.Configure(lab.Data{})
			l.StartAgents()
			underLoad("to lbctl", func() {
				watch := l.WatchHolders(addresses...)
				stopController()
				if notes := l.Import("--delegate"); notes != "" {
					t.Errorf("not carried over: %s", notes)
				}
				for _, n := range l.Nodes {
					n.AwaitLog("AddressInUse", "not claimed")
				}
				l.Kubectl("delete", "l2advertisement", "all")
				for _, addr := range addresses {
					l.Holder(addr)
				}
				watch()
			})
			for _, s := range services {
				s.AwaitMode("Allocated", corev1.LoadBalancerIPModeVIP)
			}
			for _, n := range l.Nodes {
				if n.Logged("beside its holder") {
					t.Errorf("%s has heard two machines answer for an address", n)
				}
			}

			underLoad("back", func() {
				l.StartMetalLBController()
				for _, n := range l.Nodes {
					n.StopAgent()
				}
				l.Apply(advertisement)
				late := l.LoadBalancer("late", "", l.Pods, lab.HTTP)
				targets(l, []*lab.Service{late})
			})
		})
	}
}
