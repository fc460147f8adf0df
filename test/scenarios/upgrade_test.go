//go:build lab

package scenarios

import (
	"fmt"
	"maps"
	"net"
	"slices"
	"strings"
	"testing"

	"github.com/lbctl/lbctl/test/lab"
)

// direct is the VIP with DSR, whose nodes probe each other.
const direct = "192.0.2.11"

// rollout is a cluster with configured and allocated VIPs, whose agents are replaced one by one.
type rollout struct {
	*lab.Lab
	t *testing.T
	// allocated has the address that a pool gave each Service.
	allocated map[*lab.Service]string
}

func TestUpgradeFromTheReleaseAndBack(t *testing.T) {
	l := forwarding(t, lab.Options{})
	r := rollout{l, t, map[*lab.Service]string{}}
	current, released := l.Nodes[0].Program, l.Released()
	for _, n := range l.Nodes {
		n.Program = released
	}
	l.Service("web", l.Pods, lab.HTTP)
	l.Configure(lab.Data{vip: "web", "lbctl.yaml": lanPool + vips(dsr(direct))})
	l.StartAgents()

	// The first address is free again, so allocating anew would give others.
	given(t, l.LoadBalancer("early", singleOnly, nil, lab.HTTP), "192.0.2.100")
	r.allocate("plain", singleOnly)
	r.allocate("local", "spec: {externalTrafficPolicy: Local, ipFamilyPolicy: SingleStack}")
	l.Kubectl("delete", "service", "early")
	l.Unheld("192.0.2.100")

	// The release has no tiers for the local Service. They are two services by mark, with a destination each.
	// And its second tier has the other nodes' two pods by NAT, with no weight.
	r.roll(current, 2+2+2)
	r.allocate("late", annotated("lbctl.io/addresses: 192.0.2.105")) // for the release to read

	// The release deletes a port that loses its tiers, and makes it anew with its one pod. It also changes those two back.
	r.roll(released, 1+2+2)
}

// With the same pods throughout, the release loses no connection to a pod that lives.
func TestHoldersDieBesideTheRelease(t *testing.T) {
	l := forwarding(t, lab.Options{})
	old := l.Nodes[2]
	old.Program = l.Released()
	l.Service("web", l.Pods, lab.HTTP, dnsPort)
	l.Configure(full(dsr(vip)))
	l.StartAgents()
	for _, move := range [][2]*lab.Node{{l.Nodes[0], old}, {old, l.Nodes[1]}, {l.Nodes[1], l.Nodes[0]}} {
		victim, heir := move[0], move[1]
		awaitDirect(2*2, l.Nodes...)
		victim.Sh("'%s' undrain", victim.Program)
		victim.AwaitPenalty(false)
		for _, n := range l.Others(victim) {
			n.Await("'%s' drain", n.Program)
		}
		l.Holder(vip, l.Others(victim)...)
		heir.Sh("'%s' undrain", heir.Program)
		heir.AwaitPenalty(false)
		open := l.Connect(web, 30).And(l.Flows(dns, 12))
		victim.Unplug()
		equal(t, "the next holder", l.Holder(vip, victim), heir)
		open.To(podsOff(l, victim)...).Use()
		open.Close()
		victim.Plug()
	}
}

// With so many peers, most are distant. Each version must still learn that the other is free to take over.
func TestManyNodesHearTheRelease(t *testing.T) {
	const vip = "192.0.2.160" // The usual one is the address of node10.
	l := forwarding(t, lab.Options{Nodes: 10})
	old, current := l.Nodes[0], l.Nodes[5]
	old.Program = l.Released()
	l.Configure(lab.Data{vip: ""})
	l.StartAgents()
	for _, heir := range []*lab.Node{old, current, old} {
		heir.Sh("'%s' undrain", heir.Program)
		for _, n := range l.Others(heir) {
			n.Await("'%s' drain", n.Program)
		}
		l.Holder(vip, l.Others(heir)...)
	}
	for _, n := range l.Nodes {
		n.Await("'%s' status >/run/status || true; grep -q %s /run/status; ! grep HeartbeatsMissing /run/status", n.Program, vip)
	}
}

func (r rollout) allocate(name, extra string) {
	service := r.LoadBalancer(name, extra, r.Pods, lab.HTTP)
	r.allocated[service] = service.Await("Allocated")[0]
}

func (r rollout) addresses() []string {
	return append([]string{vip, direct}, slices.Collect(maps.Values(r.allocated))...)
}

// roll puts a program on all nodes under load. Each depends on another of the files that its last agent stored.
func (r rollout) roll(program string, writes float64) {
	r.check()
	watch := r.WatchHolders(r.addresses()...)
	traffic := r.Steady(web)

	// owned.json: without the copy in the ipsets, the IPVS services are still its own.
	n := r.Nodes[0]
	const byAddress = "ipvsadm -Sn | grep -v -e ' -f ' -e '192.0.2.102:.* -g' | sort"
	table := n.Sh(byAddress)
	r.replace(n, program, "ipset flush")
	n.Prints(byAddress, table)
	n.AwaitMetric("lbctl_ipvs_writes_total", writes)
	equal(r.t, "IPVS writes to adopt the table", n.Metric("lbctl_ipvs_writes_total"), writes)
	r.check()

	// last-good.json: after a reboot with no API server, it serves all that it did.
	n = r.Nodes[1]
	// The versions differ in the tiers and in the local Service.
	const state = "{ ipvsadm -Sn; ipset save | grep ^add; } | grep -vE ' -f |skbmark|192.0.2.102([,:]|$)' | sort; grep -E 'virtual_router_id|/(32|128)' /run/lbctl/keepalived/keepalived.conf | sort"
	before := n.Sh(state)
	n.CutFromAPI(true)
	r.replace(n, program, "ipvsadm -C; ipset flush")
	n.Prints(state, before)
	n.Reaches(web, r.Pods...)
	n.Reaches("192.0.2.102:80", r.Pods[1])
	n.CutFromAPI(false)
	r.check()

	// drained.json, and a drain towards peers of the other version.
	n = r.Nodes[2]
	contains(r.t, n.Sh("'%s' drain", n.Program), "holds no VIP")
	r.replace(n, program, "")
	n.AwaitLog("drained or cordoned")
	n.Sh("'%s' undrain", n.Program)
	r.check()

	watch()
	for _, failed := range traffic.Stop().Failed { // A move resets what is open at that moment.
		contains(r.t, failed.Err.Error(), "connection reset")
	}
}

// replace restarts a node's agent as another program, and runs a script in between.
// The VIPs of other nodes stay where they are, and keep their connections.
func (r rollout) replace(n *lab.Node, program, between string) {
	elsewhere := slices.DeleteFunc(r.addresses(), func(addr string) bool { return r.Holder(addr) == n })
	var open []lab.Connections
	for _, addr := range elsewhere {
		if addr != direct { // DSR needs the kernel state that the script takes from the pod's node.
			open = append(open, r.Connect(net.JoinHostPort(addr, "80"), 3))
		}
	}
	watch := r.WatchHolders(elsewhere...)

	n.StopAgent()
	n.Sh("%s", between)
	n.Program = program
	n.ResumeAgent()
	n.AwaitLog("lbctl started", "version="+strings.Fields(n.Sh("'%s' version", program))[1])

	stayed(r.t, watch())
	for _, connections := range open {
		connections.Use()
		connections.Close()
	}
}

// check waits until every VIP is served at its address, and fails if an agent could not read another's data.
func (r rollout) check() {
	for service, addr := range r.allocated {
		given(r.t, service, addr)
	}
	for _, n := range r.Nodes {
		n.Await("for addr in %s; do grep -q \" $addr/\" /run/lbctl/keepalived/keepalived.conf; done", strings.Join(r.addresses(), " "))
		n.AwaitReady()
	}
	for _, addr := range r.addresses() {
		if addr == "192.0.2.102" { // the local one
			r.Client.Reaches(addr+":80", r.Pods[r.Holder(addr).Number-1])
		} else {
			r.Served(addr)
		}
	}
	r.Client.Answers(direct+":80/who", lab.Sees(client, r.Pods...)...)
	for _, n := range r.Nodes {
		for _, code := range []string{"StateUnusable", "BadHeartbeat", "SettingsDiffer", "VRIDClash", "ApplyFailed"} {
			equal(r.t, fmt.Sprint(n, " reported ", code), n.Logged(code), false)
		}
	}
}
