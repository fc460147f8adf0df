//go:build lab

// Package neighbours runs lbctl beside real programs that take long to build. Run it with "make test-neighbours".
package neighbours

import (
	"strings"
	"testing"

	"github.com/lbctl/lbctl/test/lab"
	"github.com/lbctl/lbctl/test/lab/wire"
)

const client, client6 = "192.0.2.200", "2001:db8::f:fe"

func TestMain(m *testing.M) {
	lab.AllowForEmulation()
	lab.Main(m.Run)
}

func TestFlannelAndNetworkPolicies(t *testing.T) {
	t.Parallel()
	l := lab.New(t, lab.Options{Nodes: 2})
	stranger, ports := l.AddHost("stranger", 202), []lab.Port{lab.HTTP, {Protocol: "UDP", Number: 53, Target: wire.UDPPort}}
	l.StartFlannel()
	l.StartNetworkPolicies()
	l.Service("web", l.Pods, ports...)
	l.LoadBalancer("local", "spec: {externalTrafficPolicy: Local, ipFamilyPolicy: RequireDualStack}", l.Pods[:1], ports...)
	l.Configure(lab.Data{"192.0.2.11": "web", "192.0.2.12": "web:PROXY", "192.0.2.13": "web:HTTP", "lbctl.yaml": `
pools: [{name: lan, addresses: [192.0.2.100, "2001:db8::101"]}]
vips: [{address: 192.0.2.10, services: [web], method: DSR}, {address: "2001:db8::10", services: [web], method: DSR}]`})
	l.StartAgents()
	for _, target := range []string{"192.0.2.11:80", "192.0.2.12:80", "192.0.2.13:80"} {
		l.Client.Reaches(target, l.Pods...)
	}

	each := func(do func(target, from string, pods []*lab.Pod)) {
		for host, pods := range map[string][]*lab.Pod{"192.0.2.10": l.Pods, "[2001:db8::10]": l.Pods, "192.0.2.100": l.Pods[:1], "[2001:db8::101]": l.Pods[:1]} {
			for _, target := range []string{host + ":80/who", "udp/" + host + ":53/who"} {
				do(target, map[bool]string{false: client, true: client6}[host[0] == '['], pods)
			}
		}
	}
	each(func(target, from string, pods []*lab.Pod) {
		l.Client.Answers(target, lab.Sees(from, pods...)...)
		stranger.Answers(target, lab.Sees(map[string]string{client: "192.0.2.202", client6: "2001:db8::202"}[from], pods...)...)
	})

	l.AdmitOnly(client+"/32", client6+"/128")
	for _, p := range l.Pods {
		p.Node.Await("nft list table inet kube-network-policies | grep -F %s", p.IPv6)
	}
	each(func(target, from string, pods []*lab.Pod) {
		l.Client.Answers(target, lab.Sees(from, pods...)...)
		stranger.NeverGets(target, 6)
	})
	l.Connect("192.0.2.10:80", 10).Listening(2).Use()

	const want = "flannel, with NetworkPolicy by kube-network-policies"
	if out := l.Nodes[0].Sh("lbctl doctor || true"); !strings.Contains(out, want) {
		t.Errorf("the doctor does not say %q:\n%s", want, out)
	}
}

// The second installation has the same VRIDs. This keepalived would obey its adverts.
func TestNewKeepalivedBesideAnotherCluster(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		ours, theirs string
		options      lab.Options
	}{
		"IPv4": {"192.0.2.10", "192.0.2.13", lab.Options{Nodes: 2, NoIPVS: true}},
		"IPv6": {"2001:db8::10", "2001:db8::13", lab.Options{Nodes: 2, NoIPVS: true, IPv6Only: true}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			l := lab.New(t, c.options)
			for _, n := range l.Nodes {
				n.UseNewKeepalived()
			}
			l.Serve(c.ours, "--vrrp-groups 1")
			first, watch := l.Holder(c.ours), l.WatchHolders(c.ours)

			stranger := l.AddNode()
			l.Kubectl("delete", "node", stranger.Name)
			stranger.UseNewKeepalived()
			stranger.WriteConfig("vips: [{address: '" + c.theirs + "'}]")
			stranger.StartStandalone("--vrrp-groups 1")
			l.Served(c.theirs)
			first.AwaitLog("VRIDClash")
			if holders := watch()[c.ours]; len(holders) != 1 {
				t.Fatalf("its holders were %v", holders)
			}

			first.Sh("lbctl drain; lbctl undrain")
			l.Holder(c.ours, first).Unplug()
			l.Served(c.ours)
			l.Served(c.theirs)
		})
	}
}

func TestAKernelWithoutTheSchedulerOfDSR(t *testing.T) {
	t.Parallel()
	l := lab.New(t, lab.Options{Nodes: 2})
	const inGuest = "grep -q ' labd=' /proc/cmdline; " // and so not on this machine's kernel
	l.Eventually("the module is gone", func() error {
		_, err := l.Nodes[0].Try(inGuest + "mkdir -p /etc/modprobe.d; echo 'install ip_vs_mh /bin/false' >/etc/modprobe.d/talos.conf; test ! -d /sys/module/ip_vs_mh || rmmod ip_vs_mh")
		return err
	})
	t.Cleanup(func() { l.Switch("rm /etc/modprobe.d/talos.conf") })
	l.Service("web", l.Pods, lab.HTTP)
	l.Configure(lab.Data{"192.0.2.10": "web:DSR"})
	l.StartAgents()
	l.Client.Answers("192.0.2.10:80/who", lab.Sees(client, l.Pods...)...)
	holder := l.Holder("192.0.2.10")
	holder.AwaitLog("ModuleMissing", "ip_vs_mh", "sh stands in")
	open := l.Connect("192.0.2.10:80", 20)
	holder.Sh("lbctl drain")
	open.Use()
}
