//go:build lab

package bench

import (
	"cmp"
	"flag"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/lbctl/lbctl/test/lab"
)

func serving(t *testing.T) (*lab.Lab, *lab.Service) {
	t.Helper()
	group = "failures"
	l := lab.New(t, lab.Options{})
	return l, l.Serve(vip)
}

// rest waits until every node is back, with its full priority.
func rest(l *lab.Lab) {
	l.AwaitEligible(vip)
	for _, n := range l.Nodes {
		n.Await("grep -qx 0 /run/lbctl/keepalived/penalty && grep -qx 1 /run/lbctl/keepalived/eligible-*")
	}
	l.Served(vip)
}

// forget rests, and empties the nodes' connection tables, so that the next fault is measured
// alone. The connections that the last one cut would delay those that reuse their ports.
func forget(l *lab.Lab) {
	rest(l)
	for _, n := range l.Nodes {
		n.Sh("ipvsadm -C")
	}
	for _, n := range l.Nodes {
		n.Reaches(web, l.Pods...)
	}
	rest(l)
}

var deaths = flag.Int("deaths", 50, "how often TestDeaths kills the holder, and another node")

func TestDeaths(t *testing.T) {
	l, _ := serving(t)
	var reports []lab.Report
	for range *deaths {
		report := death(l, "holder dies", l.Holder(vip))
		recordTime("holder dies: longest gap", 400*time.Millisecond, report.Gap)
		reports = append(reports, report)
		death(l, "other node dies", l.Others(l.Holder(vip))[0])
	}
	for _, name := range []string{"holder dies", "other node dies"} {
		record(name+": the worst of those", "ms", 700, slices.Max(valuesOf(name+": first failure to last")))
	}
	slices.SortFunc(reports, func(a, b lab.Report) int { return cmp.Compare(a.Failing, b.Failing) })
	if err := os.WriteFile(filepath.Join(lab.Root(), "bin/failover.svg"), picture(reports[len(reports)/2]), 0o644); err != nil {
		t.Fatal(err)
	}
}

func recordHandOver(l *lab.Lab, cause string, fault func()) {
	report := l.Measure(web, fault)
	logFailures(l, cause, report)
	recordTime(cause+": longest gap", noTarget, report.Gap)
	record(cause+": failed connections", "", 0, float64(len(report.Failed)))
}

func TestClientsView(t *testing.T) {
	l, service := serving(t)
	for range *rounds {
		recordTime("no fault: longest gap", noTarget, l.Measure(web, func() {}).Gap)
		rollingUpdate(l, service, "rolling update", 10*time.Millisecond)
	}
}

func TestHandOvers(t *testing.T) {
	for _, method := range []string{"NAT", "DSR"} {
		t.Run(method, func(t *testing.T) {
			l, _ := serving(t)
			l.Configure(lab.Data{vip: "web:" + method})
			rest := func() {
				for _, n := range l.Nodes {
					n.Await("test $(ipvsadm -Ln -t %s | grep -c 'Route *1') = %d", web, map[string]int{"DSR": len(l.Nodes) - 1}[method])
				}
				rest(l)
			}
			for range *rounds {
				rest()
				victim := l.Holder(vip)
				recordHandOver(l, "drain, "+method, func() { victim.Sh("lbctl drain") })
				victim.Sh("lbctl undrain")

				rest()
				victim = l.Holder(vip)
				recordHandOver(l, "SIGTERM, "+method, victim.StopAgent)
				victim.ResumeAgent()
			}
		})
	}
}

// rollingUpdate replaces the pods under traffic. It logs what could explain a failure.
func rollingUpdate(l *lab.Lab, service *lab.Service, name string, pace time.Duration) {
	transitions := l.Metric("lbctl_vrrp_transitions_total")
	traffic := l.Client.Traffic(web, pace, 900*time.Millisecond)
	l.RollPods(service, traffic)
	report := traffic.Stop()
	record(name+": failed connections", "", 0, float64(len(report.Failed)))
	l.T.Logf("%s: longest gap %s, %v VRRP transitions", name, report.Gap, l.Metric("lbctl_vrrp_transitions_total")-transitions)
	logFailures(l, name, report)
}

// logFailures shows the last ones, which are those that a slow recovery adds.
func logFailures(l *lab.Lab, name string, report lab.Report) {
	for _, a := range report.Failed[max(0, len(report.Failed)-6):] {
		l.T.Logf("%s: at %s, %s after the first: %v", name, a.Start.Format(time.TimeOnly+".000"), a.Start.Sub(report.Failed[0].Start).Round(time.Millisecond), a.Err)
	}
}

// death measures one, and logs what could explain it if it is slow.
func death(l *lab.Lab, name string, victim *lab.Node) lab.Report {
	logged := map[*lab.Node]int{}
	for _, n := range l.Others(victim) {
		logged[n] = len(n.Agent().Output())
	}
	report := l.Measure(web, victim.Unplug)
	recordTime(name+": first failure to last", 450*time.Millisecond, report.Failing)
	if report.Failing > 700*time.Millisecond {
		logFailures(l, name, report)
		for n, before := range logged {
			l.T.Logf("%s:\n%s", n, n.Agent().Output()[before:])
		}
	}
	victim.Plug()
	forget(l)
	return report
}

func TestRepairs(t *testing.T) {
	l, service := serving(t)
	for range *rounds {
		holder := l.Holder(vip)
		for name, script := range map[string]string{
			"ipvsadm -C": "ipvsadm -C", "iptables -t nat -F": "iptables -t nat -F", "a reset sysctl": "sysctl -w net.ipv4.vs.conntrack=0",
		} {
			time.Sleep(rand.N(4 * time.Second)) // so that it comes at any time between two checks
			repairs := holder.Metric("lbctl_drift_repairs_total")
			holder.Sh("%s", script)
			recordTime("repair after "+name, 5*time.Second, timed(func() { holder.AwaitMetric("lbctl_drift_repairs_total", repairs+1) }))
		}

		recordTime("agent killed: address gone", 5*time.Second, timed(func() {
			holder.KillAgent()
			l.Holder(vip, holder)
		}))
		holder.ResumeAgent()
		rest(l)

		holder = l.Holder(vip)
		holder.Agent().Sh("kill -STOP $(cat /run/lbctl/keepalived/vrrp.pid)")
		recordTime("keepalived hangs: address gone", noTarget, timed(func() { l.Holder(vip, holder) }))
		rest(l)
	}

	l.StopAPIServer()
	traffic := l.Steady(web)
	for range 6 {
		traffic.Await(400) // two minutes in all
	}
	l.StartAPIServer()
	recordTime("API back after 2 minutes: caught up", noTarget, timed(func() {
		service.SetEndpoints(l.Pods[:2]...)
		for _, n := range l.Nodes {
			n.Reaches(web, l.Pods[:2]...)
		}
	}))
	record("API outage: failed connections", "", 0, float64(len(traffic.Stop().Failed)))
}
