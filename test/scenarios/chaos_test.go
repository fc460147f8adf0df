//go:build lab

package scenarios

import (
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"net"
	"slices"
	"strings"
	"testing"

	"github.com/lbctl/lbctl/test/lab"
)

var (
	chaosSteps = flag.Int("chaos.steps", 30, "how many steps TestChaos takes natively; with forwarding it takes half")
	chaosSeed  = flag.Uint64("chaos.seed", 1, "its seed, or 0 for a new one")
)

// mostFaults is how many faults may last at once.
const mostFaults = 3

var chaosVIPs = append([]string{vip, vip6}, oneInEachGroup[1:]...)

// chaos is a cluster and what it should look like. vip is always configured,
// and the first node's agent is never restarted, so that any growth shows.
type chaos struct {
	*lab.Lab
	service *lab.Service
	foreign string

	vips      map[string]bool
	endpoints []*lab.Pod
	faults    []fault // those that last, the oldest first
	// current has the nodes that are known to have the latest config and endpoints.
	current map[*lab.Node]bool
	// excuses end at the next check.
	excuses []func()
}

// TestChaos begins and ends faults at random, so that several last at once. About
// half of the steps do not wait for the cluster to recover from the one before.
func TestChaos(t *testing.T) {
	seed := *chaosSeed
	if seed == 0 {
		seed = 1 + rand.Uint64N(1e9)
	}
	t.Logf("replay with: make chaos SEED=%d STEPS=%d", seed, *chaosSteps)
	inBothKinds(t, lab.Options{}, func(l *lab.Lab) { runChaos(l, rand.New(rand.NewPCG(seed, 0))) })
}

func runChaos(l *lab.Lab, random *rand.Rand) {
	c := &chaos{Lab: l, service: l.Service("web", l.Pods, lab.HTTP), current: map[*lab.Node]bool{}}
	if l.Forwards() {
		for _, n := range l.Nodes {
			n.Sh("%s", makeForeignState)
		}
		c.foreign = l.Nodes[0].Sh(foreignState)
	}
	c.reset()
	flags := [][]string{nil, {"--unicast"}}[random.IntN(2)]
	l.T.Logf("the agents' flags are %v", flags)
	l.StartAgents(flags...)
	for _, n := range l.Nodes { // A restart with no API server needs this.
		n.Await("grep -q %s %s/last-good.json", vip, lab.StateDir)
	}
	l.Steady(web)
	c.check()
	for _, n := range l.Nodes {
		if !l.Forwards() { // Such an agent opens its one socket to netfilter at its first check of the node.
			n.Sh("lbctl doctor || true")
		}
	}
	before, watch := c.usage(), l.WatchHolders(chaosVIPs...)

	steps := *chaosSteps
	if l.Forwards() {
		steps /= 2
	}
	for i := range steps {
		name, step := c.draw(random)
		l.T.Logf("step %d: %s, during %v", i+1, name, c.faults)
		if step(); random.IntN(2) == 0 {
			c.check()
		}
	}

	for len(c.faults) > 0 {
		c.end(0)
	}
	c.reset()
	c.check()
	watch()
	c.awaitNoGrowth(before)
}

// draw picks a step that is possible now. That never depends on who holds what, so a seed replays.
func (c *chaos) draw(random *rand.Rand) (name string, step func()) {
	if i := random.IntN(3 * mostFaults); i < len(c.faults) {
		return fmt.Sprint("end of ", c.faults[i]), func() { c.end(i) }
	}
	for {
		n, number := c.Nodes[random.IntN(len(c.Nodes))], random.IntN(60)
		if random.IntN(3) == 0 {
			if f := (fault{faultKinds[number%len(faultKinds)], n}); c.mayBegin(f) {
				return f.String(), func() { c.begin(f) }
			}
		} else if e := events[random.IntN(len(events))]; e.possible(c, n) {
			return fmt.Sprintf("%s (%s, %d)", e.name, n, number), func() { e.do(c, n, number) }
		}
	}
}

func (c *chaos) reset() {
	c.endpoints, c.vips = c.Pods, map[string]bool{}
	for _, addr := range chaosVIPs {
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
	clear(c.current)
}

// excuse lets n be a second holder until the next check.
func (c *chaos) excuse(n *lab.Node) { c.excuses = append(c.excuses, n.Excuse()) }

// check waits until the cluster is as it should be, given the faults that last.
func (c *chaos) check() {
	c.T.Helper()
	var agentless []*lab.Node
	allCurrent := true
	for _, n := range c.Nodes {
		if !c.hasAgent(n) {
			agentless = append(agentless, n)
		} else if !c.has(unplugged, n) {
			c.checkNode(n)
			allCurrent = allCurrent && c.current[n]
		}
	}
	for _, addr := range chaosVIPs {
		switch {
		case addr != vip && !allCurrent: // The nodes may differ on whether there is such a VIP.
			c.Eventually(addr+" has at most one holder", func() error {
				if holders := c.Holders(addr); len(holders) > 1 || len(holders) == 1 && slices.Contains(agentless, holders[0]) {
					return fmt.Errorf("its holders are %v", holders)
				}
				return nil
			})
		case c.vips[addr]:
			c.Holder(addr, agentless...)
			c.checkTraffic(addr, allCurrent)
		default:
			c.Unheld(addr)
		}
	}
	for _, end := range c.excuses {
		end()
	}
	c.excuses = nil
}

func (c *chaos) checkNode(n *lab.Node) {
	c.T.Helper()
	n.AwaitReady()
	switch {
	case c.has(cutFromAPI, n) || c.lasts(apiDown):
		n.AwaitMetric(`lbctl_problems{code="APIUnreachable"}`, 1)
	case c.lasts(badConfig):
		n.AwaitMetric(`lbctl_problems{code="BadConfig"}`, 1)
	default:
		c.current[n] = true
	}
	if c.current[n] {
		c.Eventually(n.Name+" matches the plan", func() error { return c.compare(n) })
	}
}

func (c *chaos) checkTraffic(addr string, allCurrent bool) {
	c.T.Helper()
	switch target := net.JoinHostPort(addr, "80"); {
	case !c.Forwards():
		c.Served(addr)
	case allCurrent:
		c.Client.Reaches(target, c.alive()...)
	default:
		c.Eventually("some pods answer", func() error {
			_, err := c.Client.Tally(target, 6)
			return err
		})
	}
}

// alive returns the endpoints that can be reached.
func (c *chaos) alive() []*lab.Pod {
	return slices.DeleteFunc(slices.Clone(c.endpoints), func(p *lab.Pod) bool { return c.has(unplugged, p.Node) })
}

// compare says how a node's keepalived and kernel differ from the config.
func (c *chaos) compare(n *lab.Node) error {
	elected := n.Sh("cat /run/lbctl/keepalived/keepalived.conf")
	for addr, configured := range c.vips {
		if strings.Contains(elected, " "+addr+"/") != configured {
			return fmt.Errorf("keepalived is wrong about %s:\n%s", addr, elected)
		}
	}
	if !c.Forwards() {
		return nil
	}
	return c.compareKernel(n, c.table())
}

// table returns the lines that "ipvsadm -Sn" should print, sorted.
func (c *chaos) table() (table []string) {
	for addr, configured := range c.vips {
		if !configured {
			continue
		}
		service := net.JoinHostPort(addr, "80")
		table = append(table, "-A -t "+service+" -s rr")
		for _, pod := range c.alive() {
			backend := map[bool]string{false: pod.IPv4, true: pod.IPv6}[addr == vip6]
			table = append(table, fmt.Sprintf("-a -t %s -r %s -m -w 1", service, net.JoinHostPort(backend, "8080")))
		}
	}
	slices.Sort(table)
	return table
}

func (c *chaos) compareKernel(n *lab.Node, table []string) error {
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
	const rulesAndJumps = 22 + 12
	if want := fmt.Sprintf("%d\n%d\n1\n", strings.Count(parts[0], "-A "), rulesAndJumps); parts[1] != want {
		return fmt.Errorf("open ports, rules and the sysctl are %q, not %q", parts[1], want)
	}
	return nil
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

// awaitNoGrowth counts each figure at its lowest, since work in progress has
// descriptors and processes of its own. A leak never comes back down.
func (c *chaos) awaitNoGrowth(before map[string]float64) {
	c.T.Helper()
	c.Eventually("nothing has grown", func() error {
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
