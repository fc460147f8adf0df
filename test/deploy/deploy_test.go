//go:build lab

// Package deploy tries what users install: the image and the binaries. Run it with "make test-deploy".
package deploy

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/lbctl/lbctl/test/lab"
)

const vip, web = "192.0.2.10", "192.0.2.10:80"

func TestMain(m *testing.M) { lab.Main(m.Run) }

func TestBinariesRunOutsideTheCheckout(t *testing.T) {
	built := filepath.Join(lab.Root(), "bin/deploy")
	for _, origin := range []string{"archive", "clone"} {
		t.Run(origin, func(t *testing.T) {
			l := lab.New(t, lab.Options{Nodes: 1})
			node := l.Nodes[0]
			// It starts by the command in the systemd unit, with the checkout out of sight.
			agent := node.Start(`for dir in /usr/local/bin /var/lib; do mount -t tmpfs none $dir; done
				cp '%[1]s/%[2]s/lbctl' /usr/local/bin; cp '%[1]s/archive/deploy/lbctl.service' /run; mount -t tmpfs none '%[3]s'
				cd /; systemd-analyze verify --man=no --generators=no --recursive-errors=no /run/lbctl.service
				mkdir -p /etc/lbctl; echo 'vips: {address: %[4]s, ports: {port: 80, backends: "%[5]s:8080"}}' >/etc/lbctl/lbctl.yaml
				exec $(sed -n 's/^ExecStart=//p' /run/lbctl.service)`, built, origin, lab.Root(), vip, l.Pods[0].IPv4)
			t.Cleanup(func() {
				if t.Failed() {
					t.Log(agent.Output())
				}
			})
			l.Client.Reaches(web, l.Pods...)
		})
	}
}

// This comes last, since it uninstalls lbctl from the lab.
func TestDaemonSet(t *testing.T) {
	l := lab.New(t, lab.Options{Nodes: 1})
	node := l.Nodes[0]
	l.Service("web", l.Pods, lab.HTTP)
	l.Configure(lab.Data{vip: "web", "192.0.2.11": "web:HTTP", "192.0.2.12": "web:DSR"})
	kubelet := node.StartKubelet()

	pod := ""
	for range 2 {
		pod = l.AwaitAgentPod(kubelet, pod)
		for _, target := range []string{web, "192.0.2.11:80", "192.0.2.12:80"} {
			l.Client.Reaches(target, l.Pods...)
		}
		out := l.Kubectl("-n", "lbctl-system", "exec", pod, "--", "sh", "-c", "ipvsadm -Ln; iptables-legacy --version; lbctl status; lbctl doctor; true")
		for _, want := range []string{"TCP  " + web + " rr", l.Pods[0].IPv4 + ":8080", "(legacy)", "default/web", "modules          ok"} {
			if !strings.Contains(out, want) {
				t.Fatalf("%q is missing from:\n%s", want, out)
			}
		}
		if out, code := l.KubectlLB("status"); code != 0 || !strings.Contains(out, node.Name) {
			t.Fatalf("exit status %d:\n%s", code, out)
		}
		l.Kubectl("-n", "lbctl-system", "delete", "pod", pod)
		node.Sh("ipvsadm -Ln -t %s", web) // left for the next one
	}

	l.AwaitAgentPod(kubelet, pod)
	l.Kubectl("delete", "--wait=false", "-k", filepath.Join(lab.Root(), "deploy"))
	node.Prints("{ ipvsadm -Sn; ipset list -name; iptables-save; ip rule; ip address; } | grep -iE 'lbctl|192.0.2.1[0-2]|^108' || true", "")
	if left := kubelet.Sh("find /var/lib/lbctl /run/lbctl -mindepth 1"); left != "" {
		t.Errorf("left behind:\n%s", left)
	}
}
