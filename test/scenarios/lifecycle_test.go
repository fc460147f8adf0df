//go:build lab

package scenarios

import (
	"strings"
	"testing"

	"github.com/lbctl/lbctl/test/lab"
)

const (
	makeForeignState = `ipvsadm -A -t 192.0.2.99:80 -s wlc; ipvsadm -a -t 192.0.2.99:80 -r 10.9.9.9:80 -m -w 7
		ipvsadm -A -f 5; ip address add 192.0.2.99/32 dev eth0; ipset create theirs hash:ip
		ipvsadm -A -t [2001:db8::99]:80
		for tool in iptables ip6tables; do for table in filter nat mangle; do printf '*%s\n:THEIRS -\n-A THEIRS -j RETURN\n-A OUTPUT -j THEIRS\nCOMMIT\n' $table; done | $tool-restore -n; done`
	// wholeState prints all that lbctl could have touched.
	wholeState = `ipvsadm -Sn; ip -brief address; ipset list -name; ip route show table all; ip rule; ip -6 rule
		for save in iptables-save ip6tables-save; do $save | grep -E '^(-A|:[A-Z0-9-]+ -)' | sort; done; ls /run`
	// foreignState leaves out what lbctl makes.
	foreignState = `ipvsadm -Sn | grep -E '192.0.2.99|::99|-f 5' | sort; ip -brief address | grep -o 192.0.2.99; ipset list -name theirs
		{ iptables-save; ip6tables-save; } | grep -E '^(-A|:THEIRS)' | grep -v LBCTL | sort`
)

func TestOthersStateSurvivesStartRestartAndCleanup(t *testing.T) {
	l := forwarding(t, lab.Options{Nodes: 1})
	node := l.Nodes[0]
	node.Sh("%s", makeForeignState)
	whole, foreign := node.Sh(wholeState), node.Sh(foreignState)

	l.Serve(vip)
	node.Sh("ipvsadm -A -t 192.0.2.11:80")
	l.Configure(full(entry(vip), entry(vip6), entry("192.0.2.11"), entry("192.0.2.99")))
	node.AwaitLog("ApplyFailed", "192.0.2.11:80/TCP exists, and lbctl did not make it")
	node.AwaitLog("AddressRefused", "192.0.2.99")
	l.Client.Reaches(web6, l.Pods...)
	node.Sh("ip address add %s/32 dev lo", vip) // someone's copy, as on a backend of direct routing
	equal(t, "after the start", node.Sh(foreignState), foreign)

	out, err := node.Try("lbctl cleanup --state-dir %s", lab.StateDir)
	equal(t, "cleanup beside the agent failed", err != nil, true)
	contains(t, out, "stop it first")

	node.StopAgent()
	node.ResumeAgent()
	l.Client.Reaches(web, l.Pods...)
	equal(t, "after the restart", node.Sh(foreignState), foreign)

	node.StopAgent()
	contains(t, node.Sh("lbctl cleanup --state-dir %s", lab.StateDir), "removed 3 VIPs")
	node.Sh("ipvsadm -D -t 192.0.2.11:80; ip address delete %s/32 dev lo", vip) // these fail if they are gone
	equal(t, "after the cleanup", node.Sh(wholeState), whole)
	contains(t, node.Sh("lbctl cleanup --state-dir %s", lab.StateDir), "removed 0 VIPs")
}

func TestConfigSources(t *testing.T) {
	const second = "192.0.2.11"
	l := forwarding(t, lab.Options{Nodes: 1})
	node, other := l.Nodes[0], l.Nodes[0].AddPod()
	l.Service("web", l.Pods, lab.HTTP)
	l.Service("other", []*lab.Pod{other}, lab.HTTP)
	l.Configure(nil)
	node.WriteConfig("")
	l.StartAgents("--config", lab.ConfigFile, "--log-format", "json")
	equal(t, "problems with an empty config", node.Metric("lbctl_problems"), 0)
	_, err := node.Get("/healthz")
	equal(t, "/healthz", err, nil)

	l.Configure(lab.Data{vip: " web :nat\n"})
	l.Client.Reaches(web, l.Pods...)

	node.WriteConfig("\ufeffvips:\r\n- address: 192.0.2.10\r\n  services: other\r\n")
	l.Client.Reaches(web, other)
	node.AwaitLog(`"code":"ConfigClash"`, vip)

	// Bad entries keep their last good value, and the others go on.
	node.WriteConfig(vips("address: 192.0.2.10, servces: [web]"))
	l.Configure(lab.Data{second: "web", node.IPv4: "web", "127.0.0.9": "web"})
	node.AwaitLog("BadConfig", "line 2", `did you mean \"services\"?`)
	node.AwaitLog("AddressRefused", "address of node node1")
	node.AwaitLog("BadConfig", "loopback")
	l.Client.Reaches(second+":80", l.Pods...)
	l.Client.Reaches(web, other)

	// A source that is gone is not an empty one, even after a restart.
	node.Sh("rm %s", lab.ConfigFile)
	l.Kubectl("-n", "lbctl-system", "delete", "configmap", "lbctl")
	node.AwaitLog("SourceUnreadable", "ConfigMap")
	node.AwaitLog("SourceUnreadable", lab.ConfigFile)
	node.StopAgent()
	node.ResumeAgent()
	l.Client.Reaches(web, other)
	l.Client.Reaches(second+":80", l.Pods...)

	node.WriteConfig("")
	l.Configure(nil)
	l.Unheld(vip)
	l.Unheld(second)
	node.Await(`test -z "$(ipvsadm -Sn; ipset save | grep ^add)"`)
	node.AwaitReady()
}

func TestWithoutACluster(t *testing.T) {
	inBothKinds(t, lab.Options{Nodes: 2}, withoutACluster)
}

func withoutACluster(l *lab.Lab) {
	for _, n := range l.Nodes {
		n.WriteFile("/run/key", "0123456789abcdef\n")
		n.WriteConfig("neighbours: [192.0.2.1, 192.0.2.2]\n" +
			vips("address: 192.0.2.10, ports: [{port: 80, backends: ['"+l.Pods[0].IPv4+":8080', '"+l.Pods[1].IPv4+":8080']}]"))
		n.StartStandalone("--unicast", "--heartbeat-key-file", "/run/key")
	}
	l.AwaitEligible(vip)
	l.Served(vip)

	first := l.Holder(vip)
	first.Sh("lbctl drain")
	second := l.Holder(vip, first)
	l.Served(vip)

	// With the wrong key no heartbeat counts, and VRRP alone elects.
	first.StopAgent()
	first.Sh("rm %s/keys.json", lab.StateDir) // or it would be a change of keys
	first.WriteFile("/run/key", "fedcba9876543210")
	first.StartStandalone("--unicast", "--heartbeat-key-file", "/run/key")
	second.AwaitLog("BadHeartbeat", "not signed with our key")
	first.AwaitLog("VRRP state", "BACKUP")
	second.KillAgent()
	l.Holder(vip, second)
	l.Served(vip)
}

func TestStartFailuresNameCauseAndCure(t *testing.T) {
	node := forwarding(t, lab.Options{Nodes: 1}).Nodes[0]
	node.WriteConfig("")
	run := "$(command -v lbctl) run --config " + lab.ConfigFile + " --state-dir " + lab.StateDir
	for command, want := range map[string]string{
		"setpriv --bounding-set -net_admin " + run:                              "run as root",
		"PATH=/nowhere " + run:                                                  "install keepalived",
		run + " --interface eth7":                                               "set --interface to one of lo, ",
		"unshare -m sh -c \"mount -o bind,ro /proc/sys /proc/sys; " + run + `"`: "set net.ipv4.vs.conntrack=1 on the host",
	} {
		out, err := node.Try("%s", command)
		equal(t, command+" failed", err != nil, true)
		contains(t, out, want)
		equal(t, "lines in "+out, strings.Count(out, "\n"), 1)
	}
}

func TestAgentsHaveOnlyTheirServiceAccountsRights(t *testing.T) {
	node := native(t, lab.Options{Nodes: 1}).Nodes[0]
	for path, want := range map[string]string{
		"services": "200", "secrets": "403", "pods": "403", "namespaces/lbctl-system/configmaps": "403", "namespaces/default": "403",
	} {
		got := node.Sh(`token=$(sed -n 's/.*"token": "\([^"]*\)".*/\1/p' /run/kubeconfig)
			curl -sk -o /dev/null -w '%%{http_code}' -H "Authorization: Bearer $token" https://192.0.2.254:6443/api/v1/%s`, path)
		equal(t, "status of "+path, got, want)
	}
}
