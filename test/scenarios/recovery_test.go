//go:build lab

package scenarios

import (
	"errors"
	"fmt"
	"strings"
	"syscall"
	"testing"

	"github.com/lbctl/lbctl/test/lab"
	"github.com/lbctl/lbctl/test/lab/wire"
)

const (
	parentPID = "$(cat /run/lbctl/keepalived/keepalived.pid)"
	childPID  = "$(cat /run/lbctl/keepalived/vrrp.pid)"
	// cutOff is logged by a node that yields because it alone misses the API server.
	cutOff = "cut off from the API server"
)

func TestAddressIsDeletedOrLinkFlaps(t *testing.T) {
	inBothKinds(t, lab.Options{Nodes: 2}, addressIsDeletedOrLinkFlaps)
}

func addressIsDeletedOrLinkFlaps(l *lab.Lab) {
	t := l.T
	l.Service("web", l.Pods, lab.HTTP)
	l.Configure(full(entry(vip), entry(vip6)))
	l.StartAgents()

	for _, addr := range []string{vip, vip6} {
		for _, fault := range []string{
			"ip address delete $address dev eth0",
			"ip route delete table local local $address",
			"ip link set eth0 down; ip link set eth0 up",
		} {
			holder := l.Holder(addr)
			holder.Await("ip -o address show to %s | grep dynamic", addr) // the agent has seen it
			holder.Sh("address=$(ip -o address show to %s | awk '{ print $4 }'); %s", addr, fault)
			holder.RestoreRoutes()
			l.Served(addr)
			for _, n := range l.Nodes {
				contains(t, n.Sh("ip route get 192.0.2.200"), "src "+n.IPv4+" ")
				contains(t, n.Sh("ip route get 2001:db8::11"), "src "+n.IPv6+" ")
			}
		}
	}
	equal(t, "route repairs", l.Metric(`lbctl_drift_repairs_total{kind="route"}`), 2)
}

func TestRouteIsDeletedBeforeTheAgentSeesIt(t *testing.T) {
	const count = 64 // with the anchor, the last starts a second batch of renewals
	var ipv4 []string
	for i := range count {
		ipv4 = append(ipv4, fmt.Sprint("address: 192.0.2.", 100+i))
	}
	l := native(t, lab.Options{Nodes: 1})
	l.Configure(full(append(ipv4, fmt.Sprintf("address: %q", vip6))...))
	l.StartAgents("--vrrp-groups", "1")
	n := l.Nodes[0]

	const held = `ip -o %s address show dev eth0 %s | grep -E '/(32|128) '`
	awaitAll := func(kind string) { n.Await("test $("+held+" | wc -l) = %d", "", kind, count+1) }
	awaitAll("dynamic")
	const repairs = `lbctl_drift_repairs_total{kind="route"}`
	for _, family := range []string{"-6", "-4"} {
		// The route must come back each time, but the agent must be seen to do it.
		l.Eventually("the agent repairs the route", func() error {
			before := n.Metric(repairs)
			// With no watchdog, the addresses expire, and keepalived adds them anew.
			n.Agent().Sh("pkill -STOP -f '^/bin/sh .* watchdog$'")
			resume := n.Agent().Pause()
			awaitAll("permanent")
			last := strings.TrimSpace(n.Sh(held+" | tail -1 | awk '{ print $4 }'", family, ""))
			n.Await("ip route delete table local local %s", last)
			resume()

			n.Await("ip %s route show table local %s | grep local", family, last)
			awaitAll("dynamic")
			if n.Metric(repairs) == before {
				return errors.New("keepalived added the addresses once more, before the agent looked")
			}
			return nil
		})
	}
}

func TestKeepalivedFaults(t *testing.T) {
	l := native(t, lab.Options{Nodes: 2})
	l.Serve(vip)
	for _, fault := range []string{
		"kill -KILL " + childPID,
		"kill -KILL " + parentPID + " " + childPID,
		"kill -KILL " + parentPID,
		"kill -STOP " + childPID,
		// A fatal error on a reload.
		"sed -i 's/dynamic_interfaces//; s/interface eth0/interface eth9/' /run/lbctl/keepalived/keepalived.conf; kill -HUP " + parentPID,
	} {
		holder := l.Holder(vip)
		crashes := holder.Metric("lbctl_keepalived_crashes_total")
		holder.Agent().Sh(fault)
		holder.AwaitMetric("lbctl_keepalived_crashes_total", crashes+1)
		l.AwaitEligible(vip)
		l.Served(vip)
		holder.Await("nsenter --target %d --pid --mount ps -e -o comm= | grep -c keepalived | grep -x 2", holder.Agent().PID)
	}

	// Each restarted keepalived really stands ready.
	first := l.Holder(vip)
	first.Await("ss --packet --memory --processes --oneline | grep keepalived | grep tb16777216") // room to announce many VIPs
	first.Unplug()
	l.Served(vip)
}

func TestAgentIsKilled(t *testing.T) {
	const gone = "192.0.2.11"
	l := forwarding(t, lab.Options{Nodes: 2})
	l.Service("web", l.Pods, lab.HTTP)
	l.Configure(full(entry(vip), entry(vip6), entry(gone)))
	l.StartAgents()
	victim := l.Holder(vip)
	victim.Sh("lbctl undrain")
	l.Others(victim)[0].Sh("lbctl drain")
	victim.Await("test $(ip -o address show dev eth0 dynamic | wc -l) = 3")

	victim.KillAgent()
	victim.Await(`test -z "$(ip -o address | grep -E '/(32|128) ' | grep -vE ' (pod[0-9]+|::1/128) ')"`)
	l.Holder(vip, victim)
	l.Client.Reaches(web, l.Pods...)
	l.Client.Reaches(web6, l.Pods...)

	// The next start clears what is left, from either record alone.
	for _, lose := range []string{"rm -r " + lab.StateDir, "iptables -t mangle -F; ipset flush"} {
		l.Configure(full(entry(vip), entry(vip6)))
		l.Unheld(gone)
		victim.Sh("ip address add %s/32 dev eth0; ipvsadm -Ln -t %[1]s:80; %s", gone, lose)
		victim.ResumeAgent()
		victim.Sh("! ip address | grep -w %s", gone)
		victim.Await(`test -z "$({ ipvsadm -Sn; ipset save; } | grep %s)"`, gone)
		equal(t, "IPVS writes to adopt the table", victim.Metric("lbctl_ipvs_writes_total"), 0)

		l.Configure(full(entry(vip), entry(vip6), entry(gone)))
		l.AwaitEligible(gone)
		victim.KillAgent()
	}
}

func TestAPIServerOutage(t *testing.T) {
	l, service := serving(t)
	holder := l.Holder(vip)
	restarted, damaged := l.Others(holder)[0], l.Others(holder)[1]
	restarted.Await("grep -q %s %s/last-good.json", l.Pods[2].IPv4, lab.StateDir)
	open, traffic, watch := l.Connect(web, 10), l.Steady(web), l.WatchHolders(vip)

	l.StopAPIServer()
	// A node that alone misses the server yields before its twelfth failed ping. None may here.
	const pings = `lbctl_api_requests_total{kind="ping"}`
	before := holder.Metric(pings)
	holder.AwaitLog("APIUnreachable")
	holder.AwaitMetric(pings, before+14)
	for _, n := range l.Nodes {
		equal(t, n.Name+" thought itself cut off", n.Logged(cutOff), false)
	}
	open.Use()

	// One node reboots, losing its kernel's state; another's saved state is damaged.
	restarted.KillAgent()
	restarted.Sh("ipvsadm -C; ipset flush")
	restarted.ResumeAgent()
	damaged.StopAgent()
	damaged.Sh("truncate -s 100 %s/last-good.json", lab.StateDir)
	damaged.StartAgent()
	damaged.AwaitLog("StateUnusable", "damaged and ignored")
	damaged.AwaitLog("APIUnreachable")
	damaged.Sh("ipvsadm -Ln -t %s", web) // it knows nothing, so it removes nothing
	traffic.StopClean()
	stayed(t, watch())

	holder.Unplug()
	equal(t, "the next holder", l.Holder(vip), restarted)
	l.Client.Reaches(web, podsOff(l, holder)...)
	holder.Plug()
	l.Holder(vip)

	watch = l.WatchHolders(vip)
	l.StartAPIServer()
	service.SetEndpoints(l.Pods[0])
	for _, n := range l.Nodes {
		n.Reaches(web, l.Pods[0])
		n.AwaitReady()
	}
	stayed(t, watch())
}

func TestHolderAloneIsCutOffFromTheAPI(t *testing.T) {
	l, service := serving(t)
	first, watch := l.Holder(vip), l.WatchHolders(vip)
	first.CutFromAPI(true)
	service.SetEndpoints(l.Pods[0])
	l.Holder(vip, first)
	first.AwaitLog(cutOff)
	l.Client.Reaches(web, l.Pods[0])

	first.CutFromAPI(false)
	first.Reaches(web, l.Pods[0])
	first.AwaitLog("demotion changed", `reasons=""`)
	equal(t, "holders", len(watch()[vip]), 2)
}

func TestDriftIsRepaired(t *testing.T) {
	t.Parallel()
	for _, backend := range []string{"nft", "legacy"} {
		t.Run(backend, func(t *testing.T) {
			l := forwarding(t, lab.Options{Nodes: 1})
			node := l.Nodes[0]
			if backend == "legacy" {
				node.UseLegacyIPTables()
			}
			l.Serve(vip)
			state := fmt.Sprintf("ipvsadm -Sn; iptables-%s-save | grep '^-A.*LBCTL' | sort; ipset save | grep ^add | sort; ip rule; ip route show table 108000000; nft list table ip lbctl; sysctl net.ipv4.ip_forward net.ipv4.vs.conntrack", backend)
			whole := node.Sh("%s", state)

			for _, drift := range []struct{ kind, script string }{
				{"iptables", "iptables -F; iptables -A FORWARD -d 10.244.0.0/16 -j ACCEPT"},
				{"iptables", "iptables -t nat -F; iptables -t nat -X"},
				{"iptables", "iptables -t mangle -D LBCTL-GATE 4"},
				{"ipvs", "ipvsadm -C"},
				{"ipvs", fmt.Sprintf("ipvsadm -e -t %s -r %s:8080 -m -w 9", web, l.Pods[0].IPv4)},
				{"ipvs", fmt.Sprintf("ipvsadm -a -t %s -r 10.9.9.9:80 -m", web)},
				{"route", "ip route flush table 108000000"},
				{"route", "ip rule delete priority 108"},
				{"ipset", "ipset flush"},
				{"nftables", "nft flush chain ip lbctl replies"},
				{"nftables", "nft delete table ip lbctl"},
				{"sysctl", "sysctl -w net.ipv4.vs.conntrack=0"},
				{"sysctl", "sysctl -w net.ipv4.ip_forward=0"},
			} {
				if backend == "legacy" && drift.kind != "iptables" {
					continue // the same on both
				}
				metric := fmt.Sprintf("lbctl_drift_repairs_total{kind=%q}", drift.kind)
				before := node.Metric(metric)
				node.Sh("%s", strings.ReplaceAll(drift.script, "iptables ", "iptables-"+backend+" "))
				node.AwaitMetric(metric, before+1)
				node.AwaitLog("repaired drift", "kind="+drift.kind)
				node.Prints(state, whole)
				l.Client.Reaches(web, l.Pods...)
			}
		})
	}
}

func TestFirewalld(t *testing.T) {
	l, node := alone(t) // so far with no bus
	node.StartBus()
	whole := func(signal string, count int) {
		t.Helper()
		l.Eventually("the agent hears "+signal, func() error {
			if heard := strings.Count(node.Agent().Output(), signal); heard < count {
				return fmt.Errorf("it did %d times", heard)
			}
			return nil
		})
		node.Await("test $(iptables-save | grep -c -- '-j LBCTL-') = 12")
		l.Client.Reaches(web, l.Pods...)
	}

	firewalld := node.StartFirewalld()
	whole("watching for firewalld", 1)
	repairs := node.Metric(`lbctl_drift_repairs_total{kind="iptables"}`)

	says(l, onNode(node, "lbctl doctor"), 0, `^firewalld +ok`)
	node.CallFirewalld("reload")
	whole("Reloaded", 1)
	node.AwaitMetric(`lbctl_drift_repairs_total{kind="iptables"}`, repairs+1)

	// The zone does not open port 81.
	node.StopAgent()
	node.StartAgent("--open-firewalld")
	l.Service("web", l.Pods, lab.HTTP, otherPort)
	for range 2 {
		l.Client.Answers(vip+":81", lab.Greetings(wire.OtherPort, l.Pods...)...)
		node.CallFirewalld("reload")
	}

	node.CallFirewalld("zone.removeProtocol string:public string:vrrp")
	says(l, onNode(node, "lbctl doctor"), 2, `^FirewalldBlocks eth0.*--zone=public --add-protocol=vrrp,`)
	firewalld.Stop(syscall.SIGTERM)
	node.StartFirewalld()
	whole("NameOwnerChanged", 2)

	// The same settings let a peer in: it is heard, and stays a backup.
	peer := l.AddNode()
	peer.StartAgent()
	l.AwaitEligible(vip)
	pod := peer.AddPod()
	l.Service("web", []*lab.Pod{pod}, lab.HTTP)
	l.Client.Reaches(web, pod)
	peer.Await("! lbctl status | grep NodeUnhealthy") // These settings have kept it from the first pod.
	node.Sh("lbctl drain; lbctl undrain")
	l.Holder(vip, node)
	watch := l.WatchHolders(vip)
	node.AwaitAdverts()
	l.Client.Reaches(web, pod)
	stayed(t, watch())

	// It forwards what is recirculated, but its check of IPv6 sources would not.
	l.Service("web", l.Pods, lab.HTTP)
	l.Configure(full(dsr(vip), dsr(vip6)))
	peer.StopAgent()
	node.Sh("iptables -A FORWARD -d 10.244.0.0/16 -j ACCEPT; ip6tables -A FORWARD -d fd00:10:244::/48 -j ACCEPT") // A CNI restores what firewalld has flushed.
	node.CallFirewalld("zone.addSource string:trusted string:fd00:10:244::/48")
	l.Client.Answers(web+"/who", lab.Sees(client, l.Pods...)...)
	l.Client.Answers(web6+"/who", lab.Sees(client6, l.Pods...)...)
	node.AwaitLog("PolicyBypassed", "IPv6_rpfilter=no")
	node.Sh("nft flush chain inet firewalld filter_PREROUTING") // as that setting has it
	node.AwaitLog("problem cleared", "PolicyBypassed")
	node.Sh("ip6tables -t mangle -C OUTPUT -j LBCTL-POLICY")
	l.Client.Answers(web6+"/who", lab.Sees(client6, l.Pods...)...)
}
