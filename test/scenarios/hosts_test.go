//go:build lab

package scenarios

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/lbctl/lbctl/test/lab"
)

func TestNothingWaitsForDNS(t *testing.T) {
	l := native(t, lab.Options{Nodes: 1})
	n := l.Nodes[0]
	n.WriteFile("/run/resolv.conf", "nameserver "+vip+"\n")
	n.Sh("nft 'table inet dns { chain out { type filter hook output priority 0; th dport 53 counter drop; }; }'")
	n.Env = "mount --bind /run/resolv.conf /etc/resolv.conf;"
	l.Serve(vip)
	l.Configure(full(entry(vip), entry(sameGroup), entry("192.0.2.11")))
	l.Served("192.0.2.11")
	n.Sh("lbctl status; lbctl doctor || true")
	contains(t, n.Sh("nft list table inet dns"), "packets 0 ")
}

func TestInotifyIsExhausted(t *testing.T) {
	// The limit is for each user, so these agents get one of their own.
	const (
		rights = "+net_admin,+net_raw,+dac_override,+sys_nice,+ipc_lock,+sys_ptrace,+chown,+fowner"
		asUser = "setpriv --reuid 61234 --regid 61234 --clear-groups --inh-caps " + rights + " --ambient-caps " + rights
	)
	l := native(t, lab.Options{})
	hog := l.Nodes[0].Start(`ulimit -n $(ulimit -Hn); exec %s /usr/bin/python3 -uc '
import ctypes, signal
libc = ctypes.CDLL(None)
for _ in range(1 << 20):
    if libc.inotify_init() < 0:
        print("exhausted")
        signal.pause()'`, asUser)
	l.Eventually("inotify is exhausted", func() error {
		if out := hog.Output(); !strings.Contains(out, "exhausted") {
			return errors.New(out)
		}
		return nil
	})
	for _, n := range l.Nodes {
		n.WriteFile("/run/agent", "#!/bin/sh\nexec "+asUser+` lbctl "$@"`)
		n.Sh("chmod +x /run/agent")
		n.Program = "/run/agent"
	}
	l.Serve(vip)
	first := l.Holder(vip)
	says(l, onNode(first, "lbctl status"), 2, "^InotifyExhausted.*max_user_instances")
	first.Sh("lbctl drain")
	second := l.Served(vip)
	first.Sh("lbctl undrain")
	l.AwaitEligible(vip)
	second.Unplug()
	l.Served(vip)
}

func TestAPIServerIsNotReady(t *testing.T) {
	l := native(t, lab.Options{Nodes: 2})
	l.Serve(vip)
	l.FailAPIServersReadiness()
	restarted := l.Others(l.Holder(vip))[0]
	restarted.StopAgent()
	restarted.ResumeAgent()
	l.Configure(full(entry(vip), entry(sameGroup)))
	l.AwaitEligible(sameGroup)
	for _, n := range l.Nodes {
		equal(t, n.Name+" missed the API server", n.Logged("APIUnreachable"), false)
	}
}

func TestAnotherControllerWritesTheStatus(t *testing.T) {
	l := withPools(t, native, 1, lanPool)
	service := l.LoadBalancer("web", singleOnly, l.Pods, lab.HTTP)
	for range 2 {
		l.Eventually("lbctl has written the status", func() error {
			if ingress := service.Get().Status.LoadBalancer.Ingress; len(ingress) != 1 || ingress[0].IP != "192.0.2.100" {
				return fmt.Errorf("it has %v", ingress)
			}
			return nil
		})
		l.Kubectl("patch", "service", "web", "--subresource", "status", "--field-manager", "k3s", "--type", "merge", "-p", `{"status": {"loadBalancer": {"ingress": [{"ip": "192.0.2.1"}]}}}`)
	}
	says(l, onNode(l.Nodes[0], "lbctl status"), 2, "^StatusContested k3s.*default/web.*--disable=servicelb")
	equal(t, "the holder", l.Served("192.0.2.100"), l.Nodes[0])
}
