//go:build lab

package bench

import (
	"slices"
	"testing"
	"time"

	"github.com/lbctl/lbctl/test/lab"
)

func morePods(l *lab.Lab, each int) (pods []*lab.Pod) {
	for range each {
		for _, n := range l.Nodes {
			pods = append(pods, n.AddPod())
		}
	}
	return pods
}

func TestDSRConnections(t *testing.T) {
	group = "dsr"
	l := lab.New(t, lab.Options{})
	l.Pods = append(l.Pods, morePods(l, 2)...)
	spare := morePods(l, 3)
	service := l.Service("web", l.Pods, lab.HTTP)
	l.Configure(lab.Data{vip: "web:DSR"})
	l.StartAgents("--drain-timeout", "2s") // A pod that is draining still counts as a change of pods.
	use := func(pods []*lab.Pod) {
		service.SetEndpoints(pods...)
		for _, n := range l.Nodes {
			n.Await("grep -qx 0 /run/lbctl/keepalived/penalty && test $(ipvsadm -Ln -t %s | grep -c 'Route *1') = %d && test $(ipvsadm -Sn | grep -c ^-a) = %d", web, len(pods)*2/3, 3*len(pods))
		}
	}
	connect := func() lab.Connections {
		use(l.Pods)
		return l.Connect(web, 300).Listening(30)
	}
	holderDies := func(open lab.Connections) float64 {
		defer open.Close()
		victim := l.Holder(vip)
		victim.Unplug()
		defer victim.Plug()
		l.Holder(vip)
		return open.To(slices.DeleteFunc(slices.Clone(l.Pods), func(p *lab.Pod) bool { return p.Node == victim })...).Lost()
	}

	for range *rounds {
		open := connect()
		first := l.Holder(vip)
		first.Sh("lbctl drain; lbctl undrain")
		l.Holder(vip, first)
		record("DSR, drain: connections lost", "%", 1, open.Lost())

		record("DSR, holder dies: lost of those whose pod lives", "%", 1, holderDies(connect()))

		open = connect()
		for _, n := range l.Nodes {
			n.StopAgent()
			n.ResumeAgent()
		}
		record("DSR, each agent restarted: connections lost", "%", 2, open.Lost())

		// A node's hashing depends a little on the order in which it learned of the pods.
		use(l.Pods[6:])
		use(l.Pods)
		for _, n := range l.Others(l.Holder(vip)) {
			n.Sh("ipvsadm -C")
		}
		record("DSR, holder dies and the others' tables are new: the same", "%", noTarget, holderDies(connect()))
		for _, n := range l.Nodes {
			n.Sh("ipvsadm -C")
		}

		open = connect()
		use(slices.Concat(l.Pods, spare))
		record("DSR, holder dies after 9 to 18 pods: the same", "%", noTarget, holderDies(open))
	}
}

func TestDSRRollingUpdate(t *testing.T) {
	group = "dsr"
	l := lab.New(t, lab.Options{})
	l.Pods = append(l.Pods, morePods(l, 2)...)
	service := l.Service("web", l.Pods, lab.HTTP)
	l.Configure(lab.Data{vip: "web:DSR"})
	l.StartAgents()
	rest(l)
	for range *rounds {
		rollingUpdate(l, service, "DSR, rolling update", 50*time.Millisecond)
	}
}
