//go:build lab

package bench

import (
	"testing"
	"time"

	"github.com/lbctl/lbctl/test/lab"
)

// Each node serves a Service with a local policy from its own pod: one as the first release does, and one with recirculation.
func TestRecirculation(t *testing.T) {
	group = "recirculation"
	l := lab.New(t, lab.Options{Nodes: 2})
	l.Configure(lab.Data{"lbctl.yaml": "pools: [{name: lan, addresses: 192.0.2.100-192.0.2.101}]"})
	l.Nodes[1].Program = l.Released()
	l.StartAgents()
	var targets []string
	for i, name := range []string{"now", "released"} {
		service := l.LoadBalancer(name, "spec: {externalTrafficPolicy: Local, ipFamilyPolicy: SingleStack}", l.Pods[i:i+1], lab.HTTP)
		targets = append(targets, service.Await("Allocated")[0]+":80")
		l.Client.Answers(targets[i]+"/client", "192.0.2.200")
	}
	ratios := compare(l, targets[0], targets[1])
	for kind, target := range map[string]float64{"throughput": 90, "new connections": noTarget} {
		for _, ratio := range ratios[kind] {
			recordShare(kind+" with recirculation, of that without", target, ratio)
		}
	}
}

func TestHalfDeadHolders(t *testing.T) {
	group = "half-dead"
	for _, fault := range []lab.HalfDeath{lab.ReceivesNothing, lab.LosesPackets, lab.LosesOnePeer, lab.Stalls, lab.FillsConntrack, lab.LosesPodRoutes} {
		t.Run(fault.Name, func(t *testing.T) {
			emulated := fault.Name == lab.LosesPodRoutes.Name // The others need no IPVS.
			l := lab.New(t, lab.Options{NoIPVS: !emulated})
			l.Serve(vip)
			for range *rounds {
				rest(l)
				traffic := l.Steady(web)
				traffic.Await(80) // A new agent takes a few seconds to vouch for its health.
				victim := l.Holder(vip)
				end := fault.Start(victim)
				took := timed(func() {
					if fault.Name != lab.Stalls.Name { // With lost packets the VIP may move sooner, and come back.
						victim.Await("grep -qx 0 /run/lbctl/keepalived/eligible-*")
					}
					l.Holder(vip, victim)
				})
				name := "the holder: " + fault.Name
				if emulated && lab.Emulated() {
					name += " (emulated)"
				}
				recordTime(name, 2*time.Second, took)
				end()
				traffic.Stop()
				if fault.Name == lab.Stalls.Name {
					victim.Await("grep -qx 0 /run/lbctl/keepalived/eligible-*")
				}
			}
		})
	}
}
