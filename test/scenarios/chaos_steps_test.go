//go:build lab

package scenarios

import (
	"slices"

	"github.com/lbctl/lbctl/test/lab"
)

// A fault lasts until a later step ends it.
type fault struct {
	kind faultKind
	node *lab.Node // of no account for apiDown and badConfig
}

type faultKind string

const (
	unplugged  faultKind = "unplugged"
	cutFromAPI faultKind = "cut from the API"
	stopped    faultKind = "stopped"
	killed     faultKind = "killed"
	drained    faultKind = "drained"
	apiDown    faultKind = "API server down"
	badConfig  faultKind = "bad config"
)

var faultKinds = []faultKind{unplugged, cutFromAPI, stopped, killed, drained, apiDown, badConfig}

func (f fault) String() string {
	if f.kind == apiDown || f.kind == badConfig {
		return "<" + string(f.kind) + ">"
	}
	return "<" + f.node.Name + " " + string(f.kind) + ">"
}

func (c *chaos) has(kind faultKind, n *lab.Node) bool {
	return slices.Contains(c.faults, fault{kind, n})
}

func (c *chaos) lasts(kind faultKind) bool {
	return slices.ContainsFunc(c.faults, func(f fault) bool { return f.kind == kind })
}

func (c *chaos) hasAgent(n *lab.Node) bool { return !c.has(stopped, n) && !c.has(killed, n) }

// mayBegin keeps one node able to serve, and most nodes on the LAN.
func (c *chaos) mayBegin(f fault) bool {
	if len(c.faults) == mostFaults || slices.Contains(c.faults, f) {
		return false
	}
	spare := slices.ContainsFunc(c.Others(f.node), func(n *lab.Node) bool { return c.hasAgent(n) && !c.has(unplugged, n) })
	switch f.kind {
	case unplugged:
		return spare && !c.lasts(unplugged)
	case stopped, killed:
		return spare && c.hasAgent(f.node) && f.node != c.Nodes[0]
	case drained:
		return c.hasAgent(f.node)
	case apiDown:
		return !c.lasts(apiDown)
	case badConfig:
		return !c.lasts(apiDown) && !c.lasts(badConfig)
	}
	return true
}

func (c *chaos) begin(f fault) {
	c.faults = append(c.faults, f)
	switch n := f.node; f.kind {
	case unplugged:
		n.Unplug()
	case cutFromAPI:
		n.CutFromAPI(true)
	case stopped:
		n.AwaitReady()
		n.StopAgent()
		delete(c.current, n) // It may not have saved the last change.
	case killed:
		n.AwaitLog("lbctl started")
		c.excuse(n)
		n.KillAgent()
		delete(c.current, n)
	case drained:
		n.AwaitReady()
		n.Sh("lbctl drain 2>&1 | grep 'is drained'") // it keeps its VIPs if no peer can take them
	case apiDown:
		c.StopAPIServer()
	case badConfig:
		c.Configure(lab.Data{"lbctl.yaml": "vips: ["})
	}
}

// end ends one of the faults, and first any that is in the way.
func (c *chaos) end(i int) {
	f := c.faults[i]
	c.faults = slices.Delete(c.faults, i, i+1)
	switch n := f.node; f.kind {
	case unplugged:
		c.excuse(n) // It has made itself a master.
		n.Plug()
	case cutFromAPI:
		n.CutFromAPI(false)
	case stopped, killed:
		n.RestartAgent()
	case drained:
		c.endIf(func(other fault) bool { return other == fault{stopped, n} || other == fault{killed, n} })
		n.Await("lbctl undrain")
	case apiDown:
		c.StartAPIServer()
	case badConfig:
		c.endIf(func(other fault) bool { return other.kind == apiDown })
		c.configure()
	}
}

func (c *chaos) endIf(match func(fault) bool) {
	if i := slices.IndexFunc(c.faults, match); i >= 0 {
		c.end(i)
	}
}

// An event is over at once. It gets a node and a number at random.
type event struct {
	name     string
	possible func(*chaos, *lab.Node) bool
	do       func(c *chaos, n *lab.Node, number int)
}

var events = []event{
	{"add or remove a VIP", func(c *chaos, n *lab.Node) bool { return apiIsUp(c, n) && !c.lasts(badConfig) }, func(c *chaos, _ *lab.Node, number int) {
		addr := chaosVIPs[1+number%(len(chaosVIPs)-1)]
		c.vips[addr] = !c.vips[addr]
		c.configure()
	}},
	{"change the endpoints", apiIsUp, func(c *chaos, _ *lab.Node, number int) {
		if c.endpoints = slices.Clone(c.Pods); number%4 < len(c.Pods) {
			c.endpoints = slices.Delete(c.endpoints, number%4, number%4+1)
		}
		c.service.SetEndpoints(c.endpoints...)
		clear(c.current)
	}},
	{"cordon or uncordon", apiIsUp, func(c *chaos, n *lab.Node, number int) {
		c.Kubectl([]string{"cordon", "uncordon", "uncordon"}[number%3], n.Name)
	}},
	{"rebalance", (*chaos).hasAgent, func(_ *chaos, n *lab.Node, _ int) { n.Await("lbctl rebalance") }},
	{"kill keepalived", (*chaos).hasAgent, signalKeepalived("KILL", childPID)},
	{"kill its parent", (*chaos).hasAgent, signalKeepalived("KILL", parentPID)},
	{"freeze keepalived", (*chaos).hasAgent, signalKeepalived("STOP", childPID)},
	{"flap the link", func(*chaos, *lab.Node) bool { return true }, func(c *chaos, n *lab.Node, _ int) {
		c.excuse(n) // It may miss adverts as its link comes up.
		n.Sh("ip link set eth0 down; ip link set eth0 up")
		n.RestoreRoutes()
	}},
	{"delete the VIP", (*chaos).hasAgent, script("ip address delete 192.0.2.10/32 dev eth0 || true")},
	{"delete a service", forwards, script("ipvsadm -D -t " + web + " || true")},
	{"flush a chain", forwards, script("iptables -t nat -F POSTROUTING; iptables -t mangle -F LBCTL-GATE")},
	{"flush a set", forwards, script("ipset flush lbctl-open4")},
	{"delete the route", forwards, script("ip route flush table 108000000")},
	{"reset a sysctl", forwards, script("sysctl -w net.ipv4.vs.conntrack=0")},
}

func apiIsUp(c *chaos, _ *lab.Node) bool  { return !c.lasts(apiDown) }
func forwards(c *chaos, _ *lab.Node) bool { return c.Forwards() }

func script(text string) func(*chaos, *lab.Node, int) {
	return func(_ *chaos, n *lab.Node, _ int) { n.Sh("%s", text) }
}

func signalKeepalived(signal, pid string) func(*chaos, *lab.Node, int) {
	return func(_ *chaos, n *lab.Node, _ int) {
		n.AwaitReady()
		defer n.Excuse()() // until the agent has removed what keepalived held
		crashes := n.Metric("lbctl_keepalived_crashes_total")
		n.Agent().Sh("kill -" + signal + " " + pid)
		n.AwaitMetric("lbctl_keepalived_crashes_total", crashes+1)
	}
}
