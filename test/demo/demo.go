package main

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/lbctl/lbctl/test/lab"
)

const byBGP = `bgp:
  asn: 64512
  peers: [{address: 192.0.2.250, asn: 64513, bfd: true}]
vips:
  - {address: 203.0.113.10, services: [default/web], announce: bgp, method: DSR}`

func demo(keep, bgp bool) int {
	began := time.Now()
	step := func(format string, args ...any) {
		fmt.Printf("\n[%4.1fs] %s\n", time.Since(began).Seconds(), fmt.Sprintf(format, args...))
	}
	show := func(text string) {
		fmt.Printf("        %s\n", strings.ReplaceAll(strings.TrimSpace(text), "\n", "\n        "))
	}

	step("Making three nodes, with a pod of the Service default/web on each")
	l := lab.New(&console{}, lab.Options{})
	l.Service("web", l.Pods, lab.HTTP)

	step("Starting \"lbctl run\" on each node")
	l.StartAgents()

	var serving func()
	vip, holder := "203.0.113.10", l.Nodes[0]
	if bgp {
		step("Starting FRR as the router, and applying this config")
		show(byBGP)
		router := l.AddTopOfRack("")
		l.Configure(lab.Data{"lbctl.yaml": byBGP})
		router.Routes(vip, l.Nodes...)
		router.AwaitBFD(len(l.Nodes))
		serving = func() { show(router.Sh("ip route show %s", vip)) }
	} else {
		vip = "192.0.2.10" // as in deploy/configmap.yaml
		step("Applying a ConfigMap with %s: default/web", vip)
		show(l.Kubectl("apply", "-f", filepath.Join(lab.Root(), "deploy/configmap.yaml")))
		l.AwaitEligible(vip)
		holder, serving = l.Holder(vip), func() { show(l.Holder(vip).Name + " holds the VIP") }
	}
	l.Client.Reaches(vip+":80", l.Pods...)
	serving()

	requests := func() {
		step("Sending 30 requests to http://%s from outside the cluster", vip)
		tally, err := l.Client.Tally(vip+":80", 30)
		if err != nil {
			l.T.Fatalf("%v", err)
		}
		for _, pod := range slices.Sorted(maps.Keys(tally)) {
			show(fmt.Sprintf("%2d answered by %s", tally[pod], pod))
		}
	}
	requests()

	step("ipvsadm -Ln on %s", holder.Name)
	show(holder.Sh("ipvsadm -Ln"))

	step("Taking %s off the LAN, while the client opens a connection every 10 ms", holder.Name)
	report := l.Measure(vip+":80", holder.Unplug)
	note := ""
	if lab.Emulated() {
		note = " (under emulation)"
	}
	serving()
	show(fmt.Sprintf("gap with no answer: %d ms%s", report.Gap.Milliseconds(), note))
	show(fmt.Sprintf("from the first failed connection to the last: %d ms", report.Failing.Milliseconds()))
	requests()

	if !keep {
		step("Done; removing the lab")
		return 0
	}
	holder.Plug()
	step("%s is back, and the lab stays up. Try, as root:", holder.Name)
	show(fmt.Sprintf("bin/lab kubectl -n lbctl-system get configmap lbctl -o yaml\nbin/lab curl -s http://%s\n"+
		"bin/lab node1 ipvsadm -Ln\nbin/lab node1 lbctl drain\nbin/lab logs node1\nmake demo-down", vip))
	return stayUp(l)
}

// console lets the demo use the lab as a test does.
type console struct {
	cleanups []func()
	failed   bool
}

func (*console) Helper()                         {}
func (*console) Logf(format string, args ...any) { fmt.Printf(format+"\n", args...) }
func (c *console) Cleanup(f func())              { c.cleanups = append(c.cleanups, f) }
func (c *console) Failed() bool                  { return c.failed }

func (c *console) Fatalf(format string, args ...any) {
	if !c.failed {
		c.failed = true
		for _, f := range slices.Backward(c.cleanups) {
			f()
		}
	}
	c.Logf("the demo failed: "+format, args...)
	os.Exit(1)
}
