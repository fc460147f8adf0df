//go:build lab

package scenarios

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/lbctl/lbctl/test/lab"
)

func kubectl(l *lab.Lab, args ...string) func() (string, int) {
	return func() (string, int) { return l.Kubectl(args...), 0 }
}

func TestMaintenanceFromAWorkstation(t *testing.T) {
	l := native(t, lab.Options{})
	asPods(l)
	l.Serve(vip)
	first := l.Holder(vip)
	second, third := l.Others(first)[0], l.Others(first)[1]
	moved := func(from, to *lab.Node, reason string) {
		t.Helper()
		line := fmt.Sprintf("moved from %s to %s in \\d+ ms .%[1]s: %[3]s", from, to, reason)
		says(l, kubectl(l, "events", "--for", "service/web"), 0, `Normal +Moved .*`+vip+" "+line)
		says(l, func() (string, int) { return to.Agent().Output(), 0 }, 0, line+`.* vip=`+vip)
		says(l, inCluster(l, "explain "+vip), 0, `^  history +20.* `+line)
		says(l, kubectl(l, "-n", "lbctl-system", "get", "configmap", "lbctl-holders", "-o", "yaml"), 0, vip+": "+to.Name)
	}

	says(l, inCluster(l, "drain --dry-run "+first.Name), 0, `^would move: `+vip)
	says(l, inCluster(l, "drain node9"), 1, `no Pod of lbctl is on a node "node9"`)
	equal(t, "the holder after a dry run", l.Holder(vip), first)
	says(l, inCluster(l, "drain --wait "+third.Name), 0, ` is safe to reboot`)
	says(l, inCluster(l, "drain --wait "+first.Name), 0, `has no VIP`)
	moved(first, second, "it is drained")
	says(l, inCluster(l, "status"), 0, `^Drained or cordoned: .*`+first.Name)
	says(l, kubectl(l, "-n", "lbctl-system", "events"), 0, `Drained .*`+first.Name)
	equal(t, "the metric", l.Metric("lbctl_drained"), 2)
	says(l, inCluster(l, "drain --dry-run "+second.Name), 2, `^would stay: `+vip+`: on node., it is drained`)
	says(l, inCluster(l, "move "+vip+" "+first.Name), 1, `cannot hold .*drained`)

	// Another backup may hold a VIP for an instant on its way, and the Event would name that one. So it stays drained until then.
	says(l, inCluster(l, "undrain "+third.Name), 0, `may hold VIPs again`)
	says(l, inCluster(l, "move "+vip+" "+third.Name), 0, third.Name+` holds `+vip)
	moved(second, third, "an operator")
	says(l, inCluster(l, "undrain "+first.Name), 0, `may hold VIPs again`)
	says(l, inCluster(l, "rebalance"), 0, `already spread`)

	next := filepath.Join(t.TempDir(), "next.yaml")
	plan := func(config string, code int, patterns ...string) {
		t.Helper()
		equal(t, "error", os.WriteFile(next, []byte(config), 0o600), nil)
		says(l, inCluster(l, "plan --detailed-exit-code -f "+next), code, patterns...)
	}
	plan(vips(entry(vip)), 0, `change nothing`)
	plan(vips(entry(sameGroup)), 2, `^add +.*`+sameGroup, `^remove +.*`+vip+` .*the clients of default/web lose the address`)
	plan(vips(entry(vip), "address: 192.0.2.11, services: lost"), 3, `^ServiceMissing`)
	plan("pools: {name: far, addresses: 192.0.3.1-9}\n"+vips(entry(vip)), 3, `^OffSubnet pool far`)

	for _, n := range []*lab.Node{first, second} {
		n.Sh("echo 2 >/proc/sys/net/ipv4/conf/eth0/arp_ignore")
	}
	says(l, inCluster(l, "doctor"), 2, fmt.Sprintf(`\A(.*\n)*\nSysctlWrong .*seen on %s,%s\).*\n\z`, min(first.Name, second.Name), max(first.Name, second.Name)))

	// Reaching the HTTP port is not enough to give a command.
	out := first.Sh("curl -sS -X POST http://%s:9412/requests/drain/guess", third.IPv4)
	contains(t, out, "no such request")
	third.Unplug()
	moved(third, l.Holder(vip, third), "it has fallen silent")
}

func TestADrainCountsTheConnections(t *testing.T) {
	l := forwarding(t, lab.Options{Nodes: 2})
	asPods(l)
	service := l.Service("web", l.Pods, lab.HTTP)
	l.Configure(full(dsr(vip)+", drainTimeout: 1h", entry(sameGroup)+", drainTimeout: 0s"))
	l.StartAgents("--drain-timeout", "10m")
	awaitDirect(1, l.Nodes...)
	l.Client.Answers(web+"/who", lab.Sees(client, l.Pods...)...)
	open, first := l.Connect(web, 30), l.Holder(vip)
	thirty := func() { says(l, inCluster(l, "status"), 0, `^`+vip+` .* 30$`) }
	thirty()
	says(l, inCluster(l, "drain "+first.Name), 0, `not yet safe to reboot .*open connections: [1-9]`)
	thirty()
	open.Use()
	thirty()

	brief := l.Connect(sameGroup+":80", 4)
	service.SetEndpoints(podsOff(l, first)...)
	says(l, inCluster(l, "explain "+vip), 0, `backend +out +`+l.Pods[first.Number-1].IPv4+`.* it is draining, with [1-9]\d* open`)
	l.Others(first)[0].Await("! ipvsadm -Ln -t %s:80 | grep %s", sameGroup, l.Pods[first.Number-1].IPv4)
	equal(t, "share lost with a timeout of 0", brief.Lost(), 50)
	open.Use()
	says(l, inCluster(l, "drain --wait --timeout 1s "+first.Name), 1, `not yet safe`)
	open.Close()
	says(l, inCluster(l, "drain --wait "+first.Name), 0, first.Name+` is safe to reboot`)
}
