//go:build lab

package scenarios

import (
	"fmt"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/lbctl/lbctl/test/lab"
)

// says waits until a command has an exit code, and an output that matches all the patterns.
func says(l *lab.Lab, run func() (string, int), code int, patterns ...string) (out string) {
	l.T.Helper()
	l.Eventually(fmt.Sprintf("it exits with %d and says %q", code, patterns), func() error {
		var got int
		out, got = run()
		for _, pattern := range patterns {
			if got != code || !regexp.MustCompile("(?m)"+pattern).MatchString(out) {
				return fmt.Errorf("it exits with %d and says:\n%s", got, out)
			}
		}
		return nil
	})
	return out
}

func onNode(n *lab.Node, script string) func() (string, int) {
	return func() (string, int) {
		out := n.Sh("set +e; %s 2>&1; echo -n $?", script)
		return out[:len(out)-1], int(out[len(out)-1] - '0')
	}
}

func inCluster(l *lab.Lab, args string) func() (string, int) {
	return func() (string, int) { return l.KubectlLB(strings.Fields(args)...) }
}

func TestStatusExplainAndPlan(t *testing.T) {
	l := forwarding(t, lab.Options{Nodes: 2})
	asPods(l)
	service := l.Service("web", l.Pods, lab.HTTP)
	l.LoadBalancer("shop", annotated("lbctl.io/method: HTTP"), l.Pods, lab.HTTP)
	good := lab.Data{vip: "web", "192.0.2.12": "", "lbctl.yaml": lanPool}
	l.Configure(good)
	l.StartAgents()
	l.Client.Reaches("192.0.2.100:80", l.Pods...)
	l.Connect(web, 4)
	l.Connect("192.0.2.100:80", 2)
	holder := l.Holder(vip)
	other := l.Others(holder)[0]

	row := `^192.0.2.10 +` + holder.Name + ` +NAT +default/web +2/2 +`
	t.Log("\n" + says(l, inCluster(l, "status"), 0, row+"4$", `^192.0.2.100 +node. +HTTP +default/shop +2/2 +2$`))
	says(l, onNode(other, "lbctl status -o wide"), 0, row+`- +80/TCP +eth0 +53 +ConfigMap`, `^lan +1 +266$`)
	says(l, inCluster(l, "status -o json"), 0, `"activeConnections": 4`)
	says(l, inCluster(l, "status -o yaml"), 0, `^  seenFrom: `+holder.Name)
	says(l, inCluster(l, "__complete explain default"), 0, `^default/web$`)
	watch, traffic := holder.Start("exec lbctl status --watch"), l.Steady(web)
	says(l, func() (string, int) { return watch.Output(), 0 }, 0, row+`\d+ +[1-9]\d* +[1-9]`)
	equal(t, "exit status", watch.Stop(syscall.SIGINT), 0)
	traffic.StopClean()
	for _, target := range []string{web, "default/web", l.Pods[1].IPv4, service.Get().Spec.ClusterIP} {
		says(l, inCluster(l, "explain "+target), 0, `^192.0.2.10:80/TCP`, `holder +ok +`+holder.Name, `IPVS +ok`, `backend +ok +`+l.Pods[1].IPv4)
	}
	says(l, inCluster(l, "explain "+vip+":81"), 2, `Service +broken`, `^NotServed`)
	l.Client.Fails("192.0.2.12:9412", "reset")
	_, err := l.Client.Fetch(l.Holder("192.0.2.12").IPv4+":9412/drain", time.Minute)
	contains(t, fmt.Sprint(err), "404")

	before := holder.Sh("ipvsadm -Sn; ipset save | grep ^add; cat /run/lbctl/keepalived/keepalived.conf")
	holder.WriteFile("/run/next.yaml", lanPool+vips(entry(vip)+", scheduler: wlc", "address: 192.0.2.12", dsr(vip6), "address: 192.0.2.11, routes: {service: lost}"))
	says(l, onNode(holder, "lbctl plan -f /run/next.yaml"), 2,
		`^\+ +2001:db8::10/128`, `^-TCP 192.0.2.10:80 rr\n\+TCP 192.0.2.10:80 wlc`, `^\+add lbctl-open6`, `^\+-N LBCTL-RELAY`, `^\+ +bind ipv4@192.0.2.11:80`, `^ServiceMissing`)
	holder.WriteFile("/run/same.yaml", l.Kubectl("-n", "lbctl-system", "get", "configmap", "lbctl", "-o", "yaml"))
	says(l, onNode(holder, "lbctl plan -f - </run/same.yaml"), 0, "change nothing")
	equal(t, "after the plans", holder.Sh("ipvsadm -Sn; ipset save | grep ^add; cat /run/lbctl/keepalived/keepalived.conf"), before)

	// Each fault has one code, in status, in explain, in the metrics, and in one Event.
	l.AddHost("squatter", 50).Sh("ip address add 192.0.2.14/32 dev eth0")
	l.Configure(lab.Data{vip: "web", "192.0.2.11": "lost", "192.0.2.14": "shop", "192.0.2.15": "web:NTA", "lbctl.yaml": lanPool})
	l.LoadBalancer("far", annotated("lbctl.io/pool: none"), nil, lab.HTTP)
	service.SetEndpoints()
	for target, code := range map[string]string{vip: "NoBackends", "192.0.2.11": "ServiceMissing", "192.0.2.14:80": "AddressInUse", "192.0.2.15": "BadConfig", "far": "NoPool"} {
		t.Log("\n" + says(l, inCluster(l, "explain "+target), 2, `broken .*\n`+code+` .*\n\z`))
		says(l, inCluster(l, "status"), 2, `^`+code+` (.*\n)*VIP `)
		says(l, kubectl(l, "events", "--all-namespaces"), 0, code)
	}
	says(l, inCluster(l, "status"), 2, `^NoHolder 192.0.2.14`)
	equal(t, "Events on the Service", strings.Count(l.Kubectl("events", "--for", "service/web"), "NoBackends"), 1)
	equal(t, "Events on the ConfigMap", strings.Count(l.Kubectl("-n", "lbctl-system", "events", "--for", "configmap/lbctl"), "BadConfig"), 1)
	equal(t, "the metric", holder.Metric(`lbctl_problems{code="NoBackends"}`), 1)
	exported, err := holder.Get("/metrics")
	equal(t, "error", err, nil)
	checkMonitoring(t, l, exported)

	l.Configure(good)
	service.SetEndpoints(l.Pods...)
	other.Sh("iptables -I INPUT -p 112 -j DROP; iptables -I OUTPUT -p 112 -j DROP")
	says(l, inCluster(l, "status"), 2, `^TwoHolders 192.0.2.10`, `^192.0.2.10 +node1,node2`)
	says(l, onNode(other, "lbctl doctor"), 2, `^neighbours +failed`, `^AdvertsMissing `+holder.Name)
	other.StopAgent()
	says(l, inCluster(l, "status"), 2, `^AgentUnreachable lbctl-`+other.Name, row)
}

func TestDoctor(t *testing.T) {
	l := forwarding(t, lab.Options{Nodes: 2})
	node, peer := l.Nodes[0], l.Nodes[1]
	t.Log("\n" + says(l, onNode(node, "lbctl doctor"), 0, `^modules +ok`, `^neighbours +skipped`))
	says(l, onNode(node, "setpriv --bounding-set -net_admin lbctl doctor"), 2, `^NoPrivilege`)

	// Before it is installed here, with all the faults at once.
	l.Service("web", l.Pods, lab.HTTP)
	l.Configure(allToWeb(vip))
	peer.StartAgent()
	l.Holder(vip)
	node.WriteConfig(vips(entry(vip), entry(node.IPv4)))
	node.Sh("ip link add kube-ipvs0 type dummy; iptables-legacy -A INPUT -p sctp -j DROP; echo 2 >/proc/sys/net/ipv4/conf/eth0/arp_ignore")
	const bare = "mount -t tmpfs none /sys/module; mount -t tmpfs none /lib/modules; mount --bind /dev/null /usr/sbin/keepalived"
	says(l, onNode(node, "unshare -m sh -c '"+bare+"; lbctl doctor -f "+lab.ConfigFile+"'"), 2,
		`^ProgramMissing keepalived`, `^ModuleMissing .*ip_vs`, `^SysctlWrong net.ipv4.conf.eth0.arp_ignore`, `^IPTablesMismatch`, `^KubeProxyConflict`,
		`^VRIDClash VRID 53 on eth0: `+peer.IPv4, `^AddressInUse 192.0.2.10: `+lab.MAC(2), `^AddressRefused `+node.IPv4)

	node.Sh("iptables-legacy -F; iptables -I INPUT -p udp --dport 9412 -j DROP")
	node.StartAgent()
	l.AwaitEligible(vip)
	l.Kubectl("annotate", "node", peer.Name, "projectcalico.org/IPv4Address="+vip+"/32")
	l.Kubectl("patch", "node", peer.Name, "--subresource", "status", "--type", "json", "-p", `[{"op": "add", "path": "/status/addresses/-", "value": {"type": "InternalIP", "address": "`+vip+`"}}]`)
	says(l, onNode(node, "lbctl doctor"), 2, `^SysctlWrong`, `^HeartbeatsMissing node2`, `^VIPIsNodeAddress node2.*kubelet`, `^VIPIsNodeAddress node2.*CNI`, `^iptables +ok +back end nft`)
	equal(t, "the metric", node.Metric(`lbctl_problems{code="SysctlWrong"}`), 1)
	says(l, kubectl(l, "-n", "lbctl-system", "events"), 0, `SysctlWrong.*on node1`)

	// The limit is the machine's, so a stand-in for the file says that it is near.
	says(l, onNode(peer, "echo 1 >/run/max; unshare -m sh -c 'mount --bind /run/max /proc/sys/net/netfilter/nf_conntrack_max; lbctl doctor --instance none'"), 2, `^ConntrackFull`)
}
