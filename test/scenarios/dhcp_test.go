//go:build lab

package scenarios

import (
	"errors"
	"strings"
	"syscall"
	"testing"

	"github.com/lbctl/lbctl/test/lab"
)

func TestDHCP(t *testing.T) {
	const usual, reserved = "--dhcp-range=192.0.2.150,192.0.2.160,2m", "192.0.2.170"
	l := withPools(t, native, 3, "pools: [{name: lan, dhcp: true}]")
	router := l.AddHost("router", 9)
	var server *lab.Process
	// restart starts a server that remembers no lease, and asks for a renewal every 5 s.
	restart := func(flags string) {
		if server != nil {
			server.Stop(syscall.SIGKILL)
		}
		router.Sh("rm -f /run/leases")
		server = router.Start("exec dnsmasq --no-daemon --conf-file=/dev/null --port=0 --no-ping --interface=eth0 --dhcp-leasefile=/run/leases "+
			"--dhcp-option=option:T1,5 --dhcp-host=00:00:6c:12:34:56,%s %s", reserved, flags)
	}

	web := l.LoadBalancer("web", singleOnly, l.Pods, lab.HTTP)
	web.Await("LeaseFailed")
	awaitEvent(l, "web", "no DHCP server answers on eth0")
	restart(usual)
	addr := web.Await("Allocated")[0]
	leased := func() string {
		router.Await("grep -q ' %s web-default ' /run/leases", addr)
		return router.Sh("awk '/web-default/ { print $2 }' /run/leases")
	}
	identity := leased()
	l.AwaitEligible(addr)
	holder := l.Served(addr)

	// No node holds this one, since it has no pods.
	given(t, l.LoadBalancer("old", localOnly+"metadata: {annotations: {kube-vip.io/loadbalancerIPs: 0.0.0.0, kube-vip.io/hwaddr: '00:00:6c:12:34:56', "+
		"kube-vip.io/loadbalancerHostname: shop}}", nil, lab.HTTP), reserved)
	for _, n := range l.Nodes {
		n.Await("grep -q %s %s/last-good.json", reserved, lab.StateDir)
		n.CutFromAPI(true)
	}
	holder.StopAgent()
	for _, n := range l.Others(holder) {
		n.StopAgent()
		n.ResumeAgent()
	}
	holder = l.Served(addr)
	restart("--dhcp-authoritative --dhcp-range=192.0.2.180,192.0.2.190,2m")
	holder.AwaitLog("LeaseFailed", addr, "refuses")
	equal(t, "the holder of a refused address", l.Served(addr), holder)

	restart(usual)
	equal(t, "the identity after a failover, restarts and the loss of the API server", leased(), identity)
	router.Await("grep -q ' %s shop 73:68:6f:70' /run/leases", reserved)
	holder.Await("! lbctl status | grep -q LeaseFailed")

	for _, n := range l.Nodes {
		n.CutFromAPI(false)
	}
	l.Kubectl("delete", "service", "web")
	l.Unheld(addr)
	l.Eventually("the lease is released", func() error {
		if !strings.Contains(server.Output(), "DHCPRELEASE(eth0) "+addr) {
			return errors.New("the server has not logged it")
		}
		_, err := router.Try("! grep web-default /run/leases")
		return err
	})
}
