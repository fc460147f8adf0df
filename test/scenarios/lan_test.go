//go:build lab

package scenarios

import (
	"testing"

	"github.com/lbctl/lbctl/test/lab"
)

func TestAddressInUse(t *testing.T) {
	inBothKinds(t, lab.Options{Nodes: 2}, addressInUse)
}

func addressInUse(l *lab.Lab) {
	t := l.T
	squatter := l.AddHost("squatter", 50)
	squat := "ip address %[1]s 192.0.2.10/32 dev eth0; ip address %[1]s 2001:db8::10/128 dev eth0"
	squatter.Sh(squat, "add")
	squatter.Listen(80, 2222)
	l.Service("web", l.Pods, lab.HTTP)
	l.Configure(full(entry(vip), entry(vip6), entry("192.0.2.11")))
	l.StartAgents()
	l.Served("192.0.2.11")
	for _, addr := range []string{vip, vip6} {
		l.Nodes[0].AwaitLog("AddressInUse", addr, lab.MAC(50))
		equal(t, "holders of a used address", len(l.Holders(addr)), 0)
	}
	for _, port := range []string{":80", ":2222"} { // The owner stays within reach.
		l.Nodes[0].Answers(vip+port, "squatter"+port)
		l.Nodes[1].Answers("["+vip6+"]"+port, "squatter"+port)
	}

	squatter.Sh(squat, "delete")
	l.Served(vip)
	l.Served(vip6)

	// A VIP in service is not withdrawn, and fails over even to a node that started since.
	holder := l.Holder(vip)
	backup := l.Others(holder)[0]
	squatter.Sh(squat, "add")
	backup.StopAgent()
	backup.ResumeAgent()
	backup.AwaitLog("AddressInUse", vip, lab.MAC(50), "beside its holder")
	equal(t, "holder", l.Holder(vip), holder)
	holder.StopAgent()
	equal(t, "next holder", l.Holder(vip), backup)

	backup.StopAgent()
	backup.StartAgent("--probe-addresses=false")
	equal(t, "holder with no probe", l.Holder(vip), backup)
}

// The second installation has default flags too, and so the same VRIDs. What
// tells them apart is that only the first has a cluster, and its identity.
func TestTwoInstallationsOnOneLAN(t *testing.T) {
	const theirs = sameGroup
	l := native(t, lab.Options{Nodes: 2})
	l.Serve(vip)
	ours := l.Nodes
	open, watch := l.Connect(web, 5), l.WatchHolders(vip)
	transitions := l.Metric("lbctl_vrrp_transitions_total")

	strangers := []*lab.Node{l.AddNode(), l.AddNode()}
	for _, n := range strangers {
		l.Kubectl("delete", "node", n.Name)
		n.WriteConfig(vips("address: " + theirs))
		n.StartStandalone()
	}
	l.AwaitEligible(theirs, strangers...)
	stranger := l.Holder(theirs)
	ours[0].AwaitLog("VRIDClash", stranger.IPv4)
	stranger.AwaitLog("VRIDClash", l.Holder(vip).IPv4)

	stranger.Unplug()
	l.Served(theirs)
	open.Use()
	stayed(t, watch())
	equal(t, "VRRP transitions", ours[0].Metric("lbctl_vrrp_transitions_total")+ours[1].Metric("lbctl_vrrp_transitions_total"), transitions)

	first := l.Holder(vip)
	first.Unplug()
	l.Served(vip)
}

func TestVRRPAloneElectsWhenHeartbeatsAreBlocked(t *testing.T) {
	l := native(t, lab.Options{Nodes: 2})
	for _, n := range l.Nodes {
		n.Sh("iptables -A INPUT -p udp --dport 9412 -j DROP")
	}
	l.Serve(vip)
	first := l.Holder(vip)
	out, err := first.Try("lbctl drain")
	equal(t, "the drain failed", err != nil, true)
	contains(t, out, "it hears no other node")
	equal(t, "holder", l.Holder(vip), first)

	first.Unplug()
	l.Served(vip)
}
