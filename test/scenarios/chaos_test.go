//go:build lab

package scenarios

import (
	"errors"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"net"
	"slices"
	"strings"
	"testing"

	"github.com/lbctl/lbctl/test/lab"
)

var (
	chaosSteps = flag.Int("chaos.steps", 10, "how many steps TestChaos takes")
	chaosSeed  = flag.Uint64("chaos.seed", 1, "its seed, or 0 for a new one")
)

// chaos is a cluster and what it should look like. vip is always configured,
// and the first node's agent is never restarted, so that any growth shows.
type chaos struct {
	*lab.Lab
	service *lab.Service
	traffic *lab.Traffic
	foreign string

	vips      map[string]bool
	endpoints []*lab.Pod
	dead      *lab.Node // off the LAN
	agentless *lab.Node
}

var optionalVIPs = append([]string{vip6}, oneInEachGroup[1:]...)

// A step gets a node, a node whose agent may be restarted, and a number. All
// are drawn beforehand, so that a replay does not depend on who holds what.
type chaosStep func(c *chaos, n, mortal *lab.Node, draw int)

func script(text string) chaosStep {
	return func(_ *chaos, n, _ *lab.Node, _ int) {
		n.Sh("%s", text)
		n.RestoreRoutes()
	}
}

func signalKeepalived(signal, pid string) chaosStep {
	return func(_ *chaos, n, _ *lab.Node, _ int) {
		crashes := n.Metric("lbctl_keepalived_crashes_total")
		n.Agent().Sh("kill -" + signal + " " + pid)
		n.AwaitMetric("lbctl_keepalived_crashes_total", crashes+1)
	}
}

func restart(stop func(*lab.Node)) chaosStep {
	return func(c *chaos, _, mortal *lab.Node, _ int) {
		stop(mortal)
		c.agentless = mortal
		c.check()
		mortal.ResumeAgent()
		c.agentless = nil
	}
}

var chaosMenu = map[string]chaosStep{
	"add or remove a VIP": func(c *chaos, _, _ *lab.Node, draw int) {
		addr := optionalVIPs[draw%len(optionalVIPs)]
		c.vips[addr] = !c.vips[addr]
		c.configure()
	},
	"break the config and mend it": func(c *chaos, _, _ *lab.Node, _ int) {
		c.Configure(lab.Data{"lbctl.yaml": "vips: ["})
		c.Nodes[0].AwaitMetric(`lbctl_problems{code="BadConfig"}`, 1)
		c.check()
		c.configure()
	},
	"change the endpoints": func(c *chaos, _, _ *lab.Node, draw int) {
		if c.endpoints = slices.Clone(c.Pods); draw%4 < len(c.Pods) {
			c.endpoints = slices.Delete(c.endpoints, draw%4, draw%4+1)
		}
		c.service.SetEndpoints(c.endpoints...)
	},
	"unplug a node": func(c *chaos, n, _ *lab.Node, _ int) {
		n.Unplug()
		c.dead = n
		c.check()
		n.Plug()
		c.dead = nil
	},
	"stop the API server": func(c *chaos, _, mortal *lab.Node, _ int) {
		c.StopAPIServer()
		mortal.AwaitMetric(`lbctl_problems{code="APIUnreachable"}`, 1)
		c.check()
		c.StartAPIServer()
	},
	"cut a node from the API": func(c *chaos, n, _ *lab.Node, _ int) {
		n.CutFromAPI(true)
		n.AwaitMetric(`lbctl_problems{code="APIUnreachable"}`, 1)
		c.check()
		n.CutFromAPI(false)
	},
	"cordon or uncordon": func(c *chaos, n, _ *lab.Node, draw int) {
		c.Kubectl([]string{"cordon", "uncordon", "uncordon"}[draw%3], n.Name)
	},
	"drain and undrain": func(c *chaos, n, _ *lab.Node, _ int) {
		n.Sh("lbctl drain 2>&1 | grep 'is drained'") // it keeps its VIPs if no one is fitter
		c.check()
		n.Sh("lbctl undrain")
	},
	"rebalance":         func(_ *chaos, n, _ *lab.Node, _ int) { n.Await("lbctl rebalance") },
	"stop an agent":     restart((*lab.Node).StopAgent),
	"kill an agent":     restart((*lab.Node).KillAgent),
	"kill keepalived":   signalKeepalived("KILL", childPID),
	"kill its parent":   signalKeepalived("KILL", parentPID),
	"freeze keepalived": signalKeepalived("STOP", childPID),
	"flap the link":     script("ip link set eth0 down; ip link set eth0 up"),
	"delete the VIP":    script("ip address delete 192.0.2.10/32 dev eth0 || true"),
	"delete a service":  script("ipvsadm -D -t " + web),
	"flush a chain":     script("iptables -t nat -F POSTROUTING; iptables -t mangle -F LBCTL-GATE"),
	"flush a set":       script("ipset flush lbctl-open4"),
	"delete the route":  script("ip route flush table 108000000"),
	"reset a sysctl":    script("sysctl -w net.ipv4.vs.conntrack=0"),
}

func TestChaos(t *testing.T) {
	seed := *chaosSeed
	if seed == 0 {
		seed = 1 + rand.Uint64N(1e9)
	}
	t.Logf("replay with: make chaos SEED=%d STEPS=%d", seed, *chaosSteps)
	random := rand.New(rand.NewPCG(seed, 0))

	l := forwarding(t, lab.Options{})
	c := &chaos{Lab: l, service: l.Service("web", l.Pods, lab.HTTP)}
	for _, n := range l.Nodes {
		n.Sh("%s", makeForeignState)
	}
	c.foreign = l.Nodes[0].Sh(foreignState)
	c.reset()
	flags := [][]string{nil, {"--unicast"}}[random.IntN(2)]
	l.StartAgents(flags...)
	c.traffic = l.Steady(web)
	c.check()
	before := c.usage()

	names := slices.Sorted(maps.Keys(chaosMenu))
	for i := range *chaosSteps {
		name, n, mortal, draw := names[random.IntN(len(names))], l.Nodes[random.IntN(3)], l.Nodes[1+random.IntN(2)], random.IntN(60)
		t.Logf("step %d: %s (%s or %s, %d) %v", i+1, name, n, mortal, draw, flags)
		chaosMenu[name](c, n, mortal, draw)
		c.check()
	}

	c.reset()
	c.check()
	// A check in progress has descriptors and processes of its own, so each figure
	// counts at its lowest. A leak never comes back down.
	l.Eventually("nothing has grown", func() error {
		var grown []error
		for what, now := range c.usage() {
			if was, pending := before[what]; pending && now > was {
				grown = append(grown, fmt.Errorf("%s went from %v to %v", what, was, now))
			} else {
				delete(before, what)
			}
		}
		return errors.Join(grown...)
	})
}

func (c *chaos) reset() {
	c.endpoints, c.vips = c.Pods, map[string]bool{vip: true}
	for _, addr := range optionalVIPs {
		c.vips[addr] = true
	}
	c.service.SetEndpoints(c.endpoints...)
	c.configure()
}

func (c *chaos) configure() {
	var entries []string
	for addr, configured := range c.vips {
		if configured {
			entries = append(entries, entry(addr))
		}
	}
	c.Configure(full(entries...))
}

// usage returns the size of all that could leak.
func (c *chaos) usage() map[string]float64 {
	usage := map[string]float64{}
	for _, n := range c.Nodes {
		usage[n.Name+" goroutines"] = n.Metric("go_goroutines")
		usage[n.Name+" descriptors"] = n.Metric("process_open_fds")
		usage[n.Name+" rules"] = float64(strings.Count(n.Sh("iptables-save; ip6tables-save"), "\n-A"))
		usage[n.Name+" processes"] = float64(strings.Count(n.Agent().Sh("ps -e"), "\n"))
	}
	return usage
}

// check waits until the cluster is as it should be.
func (c *chaos) check() {
	c.T.Helper()
	alive := slices.DeleteFunc(slices.Clone(c.endpoints), func(p *lab.Pod) bool { return p.Node == c.dead })
	var table []string
	for addr, configured := range c.vips {
		if !configured {
			continue
		}
		service := net.JoinHostPort(addr, "80")
		table = append(table, "-A -t "+service+" -s rr")
		for _, pod := range alive {
			backend := map[bool]string{false: pod.IPv4, true: pod.IPv6}[addr == vip6]
			table = append(table, fmt.Sprintf("-a -t %s -r %s -m -w 1", service, net.JoinHostPort(backend, "8080")))
		}
	}
	slices.Sort(table)
	for _, n := range c.Nodes {
		if n != c.dead && n != c.agentless {
			n.AwaitReady()
			c.Eventually(n.Name+" matches the plan", func() error { return c.compare(n, table) })
		}
	}
	for addr, configured := range c.vips {
		if configured {
			c.Holder(addr, c.agentless)
			c.Client.Reaches(net.JoinHostPort(addr, "80"), alive...)
		} else {
			c.Unheld(addr)
		}
	}
	c.traffic.Await(10)
}

func (c *chaos) compare(n *lab.Node, table []string) error {
	parts := strings.Split(n.Sh(`ipvsadm -Sn | grep -vE -- '192.0.2.99|::99|-f 5|-w 0$' || true; echo ===
		ipset save | grep -c '^add lbctl-open' || true; iptables-save | grep -c '^-A.*LBCTL'; cat /proc/sys/net/ipv4/vs/conntrack; echo ===
		%s`, foreignState), "===\n")
	if parts[2] != c.foreign {
		c.T.Fatalf("others' state on %s changed from\n%sto\n%s", n, c.foreign, parts[2])
	}
	have := slices.Sorted(slices.Values(strings.Split(strings.TrimSpace(parts[0]), "\n")))
	if !slices.Equal(have, table) {
		return fmt.Errorf("IPVS has\n%s\nand should have\n%s", strings.Join(have, "\n"), strings.Join(table, "\n"))
	}
	const rulesAndJumps = 20 + 10
	if want := fmt.Sprintf("%d\n%d\n1\n", strings.Count(parts[0], "-A "), rulesAndJumps); parts[1] != want {
		return fmt.Errorf("open ports, rules and the sysctl are %q, not %q", parts[1], want)
	}
	return nil
}
