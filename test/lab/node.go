package lab

import (
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"time"
)

const (
	maxNodes = 6
	// StateDir is every agent's state folder.
	StateDir = "/run/state"
	// ConfigFile is where WriteConfig writes.
	ConfigFile = "/run/lbctl.yaml"
)

// Node is a Kubernetes node: a host with a Node object and a routed pod network.
type Node struct {
	*Host
	Number     int
	IPv4, IPv6 string
	// Env is put before the agent's command, as in "A=1 B=2".
	Env string
	// Program is the lbctl that the next agent runs.
	Program string

	unplugged atomic.Bool
	excuses   atomic.Int32
	flags     []string
	agents    []*Process // every run, the latest last
}

// cniRules are a strict CNI's: they pass traffic to pods, and from pods to the
// nodes and VIPs. Replies to clients are left to lbctl's own rules.
const cniRules = `%s-restore <<END
*filter
:FORWARD DROP
-A FORWARD -d %s -j ACCEPT
-A FORWARD -s %[2]s -d %s -j ACCEPT
COMMIT
END
`

// AddNode adds a node that runs no agent yet.
func (l *Lab) AddNode() *Node {
	l.T.Helper()
	number := len(l.Nodes) + 1
	n := &Node{Number: number, Program: "lbctl", IPv4: fmt.Sprint("192.0.2.", number), IPv6: fmt.Sprint("2001:db8::", number)}
	server := api4
	if l.ipv6Only {
		n.IPv4, server = "", "["+api6+"]"
	}
	n.Host = l.addHost(fmt.Sprint("node", number), number,
		"echo 1 >/proc/sys/net/ipv4/ip_forward; echo 1 >/proc/sys/net/ipv6/conf/all/forwarding\n"+
			n.routes()+cni("nft")+"cat >/run/kubeconfig <<END\n"+kubeconfig(server, l.agentToken)+"\nEND")
	l.Nodes = append(l.Nodes, n)
	n.Register()
	return n
}

// PinNeighbours gives each node the others' MAC addresses for good. The kernel bounds what all its namespaces together may learn.
func (l *Lab) PinNeighbours() {
	l.T.Helper()
	var batch strings.Builder
	for _, n := range l.Nodes {
		fmt.Fprintf(&batch, "neighbour replace %s lladdr %s dev eth0 nud permanent\n", n.IPv4, MAC(n.Number))
	}
	for _, n := range l.Nodes {
		n.Sh("ip -batch - <<END\n%sEND", &batch)
	}
}

func cni(backend string) string {
	return fmt.Sprintf(cniRules, "iptables-"+backend, "10.244.0.0/16", "192.0.2.0/25") +
		fmt.Sprintf(cniRules, "ip6tables-"+backend, "fd00:10:244::/48", "2001:db8::/112")
}

func (n *Node) routes() string {
	script := "ip -batch - <<END\n"
	for other := 1; other <= maxNodes; other++ {
		if other == n.Number {
			continue
		}
		script += fmt.Sprintf("route replace fd00:10:244:%d::/64 via 2001:db8::%[1]d\n", other)
		if n.IPv4 != "" {
			script += fmt.Sprintf("route replace 10.244.%d.0/24 via 192.0.2.%[1]d\n", other)
		}
	}
	return script + "END\n"
}

// RestoreRoutes puts back the routes of the pod network, as a CNI would.
func (n *Node) RestoreRoutes() {
	n.lab.T.Helper()
	n.Sh("%s", n.routes())
}

// UseLegacyIPTables moves the pod network's rules to the legacy back end.
func (n *Node) UseLegacyIPTables() {
	n.lab.T.Helper()
	n.Sh("nft flush ruleset\n%s", cni("legacy"))
}

// Unplug takes the node off the LANs. What it holds no longer counts.
func (n *Node) Unplug() {
	n.lab.T.Helper()
	n.unplugged.Store(true)
	n.Host.Unplug()
}

// Plug undoes Unplug.
func (n *Node) Plug() {
	n.lab.T.Helper()
	n.Host.Plug()
	n.unplugged.Store(false)
}

// AwaitPenalty waits until the node has lowered its priorities for being outnumbered, or no longer has.
func (n *Node) AwaitPenalty(lowered bool) {
	n.lab.T.Helper()
	n.Await("grep -qx %s /run/lbctl/keepalived/penalty", map[bool]string{true: "'.*127'", false: "0"}[lowered])
}

// CutFromAPI silently drops the node's traffic with the API server, or stops doing so.
func (n *Node) CutFromAPI(cut bool) {
	n.lab.T.Helper()
	if !cut {
		n.Sh("nft delete table ip cut")
		return
	}
	// Both ways, or the next events of an open watch would still arrive.
	n.Sh(`nft 'table ip cut {
		chain in { type filter hook prerouting priority -500; ip saddr %s drop; }
		chain out { type filter hook postrouting priority 500; ip daddr %[1]s drop; }
	}'`, api4)
}

// WriteConfig writes the node's ConfigFile.
func (n *Node) WriteConfig(text string) {
	n.lab.T.Helper()
	n.WriteFile(ConfigFile, text)
}

// StartAgent starts lbctl as the DaemonSet would, with more flags. It does not wait.
func (n *Node) StartAgent(flags ...string) {
	n.lab.T.Helper()
	n.flags = flags
	n.startAgent(strings.Join(n.lab.agentArgs, " ")+" --kubeconfig /run/kubeconfig", flags)
}

// StartStandalone starts lbctl with ConfigFile and no cluster. It does not wait.
func (n *Node) StartStandalone(flags ...string) {
	n.lab.T.Helper()
	n.startAgent("run --config "+ConfigFile, flags)
}

func (n *Node) startAgent(command string, flags []string) {
	n.lab.T.Helper()
	if !n.lab.ipvs {
		n.Listen(80)
	}
	n.agents = append(n.agents, n.Start("%s %s exec '%s' %s --state-dir %s %s %s",
		n.lab.agentPrefix(), n.Env, n.Program, command, StateDir, n.lab.agentFlags(), strings.Join(flags, " ")))
}

// StartAgents starts an agent on every node, and waits until all are ready.
func (l *Lab) StartAgents(flags ...string) {
	l.T.Helper()
	for _, n := range l.Nodes {
		n.StartAgent(flags...)
	}
	for _, n := range l.Nodes {
		n.AwaitReady()
	}
}

// Agent returns the node's latest agent.
func (n *Node) Agent() *Process { return n.agents[len(n.agents)-1] }

// StopAgent sends SIGTERM, after which the agent must exit cleanly.
func (n *Node) StopAgent() {
	n.lab.T.Helper()
	if code := n.Agent().Stop(syscall.SIGTERM); code != 0 {
		n.lab.T.Fatalf("the agent on %s exited with status %d", n.Name, code)
	}
}

// KillAgent kills the agent, and with it everything in its container. keepalived
// is frozen first, or it might use its last instant to release its addresses.
func (n *Node) KillAgent() {
	n.lab.T.Helper()
	n.Agent().Sh("kill -STOP $(cat /run/lbctl/keepalived/*.pid) || true")
	n.Agent().Stop(syscall.SIGKILL)
}

// RestartAgent starts a stopped agent with the same flags. It does not wait.
func (n *Node) RestartAgent() {
	n.lab.T.Helper()
	n.StartAgent(n.flags...)
}

// ResumeAgent is RestartAgent, and waits until the agent is ready.
func (n *Node) ResumeAgent() {
	n.lab.T.Helper()
	n.RestartAgent()
	n.AwaitReady()
}

// Get fetches a path from the agent's HTTP port.
func (n *Node) Get(path string) (string, error) {
	return n.Fetch("127.0.0.1:9412"+path, 30*time.Second)
}

// AwaitReady waits for /readyz.
func (n *Node) AwaitReady() {
	n.lab.T.Helper()
	n.AwaitReadyWithin(patience)
}

// AwaitReadyWithin is AwaitReady for an agent with much to apply.
func (n *Node) AwaitReadyWithin(limit time.Duration) {
	n.lab.T.Helper()
	n.lab.within(limit, n.Name+" is ready", func() error {
		if state := n.Agent().signal(0); state.Exited {
			n.lab.T.Fatalf("the agent on %s exited with status %d", n.Name, state.Code)
		}
		_, err := n.Get("/readyz")
		return err
	})
}

// Logged reports whether one line of the latest agent's log has all the words.
func (n *Node) Logged(words ...string) bool {
lines:
	for line := range strings.Lines(n.Agent().Output()) {
		for _, word := range words {
			if !strings.Contains(line, word) {
				continue lines
			}
		}
		return true
	}
	return false
}

// AwaitLog waits until Logged.
func (n *Node) AwaitLog(words ...string) {
	n.lab.T.Helper()
	n.lab.Eventually(fmt.Sprintf("%s logs %q", n.Name, words), func() error {
		if !n.Logged(words...) {
			return errors.New("no such line")
		}
		return nil
	})
}

// Metric returns the sum of the series that start with prefix.
func (n *Node) Metric(prefix string) (sum float64) {
	n.lab.T.Helper()
	text, err := n.Get("/metrics")
	n.lab.must(err)
	for _, match := range regexp.MustCompile(`(?m)^`+regexp.QuoteMeta(prefix)+`.* (\S+)$`).FindAllStringSubmatch(text, -1) {
		value, err := strconv.ParseFloat(match[1], 64)
		n.lab.must(err)
		sum += value
	}
	return sum
}

// AwaitMetric waits until Metric has reached a value.
func (n *Node) AwaitMetric(prefix string, want float64) {
	n.lab.T.Helper()
	n.lab.Eventually(fmt.Sprint(prefix, " reaches ", want, " on ", n), func() error {
		if got := n.Metric(prefix); got < want {
			return fmt.Errorf("it is %v", got)
		}
		return nil
	})
}

// Metric returns the sum of Node.Metric over all nodes.
func (l *Lab) Metric(prefix string) (sum float64) {
	l.T.Helper()
	for _, n := range l.Nodes {
		sum += n.Metric(prefix)
	}
	return sum
}

// Others returns the nodes other than n.
func (l *Lab) Others(n *Node) (others []*Node) {
	for _, other := range l.Nodes {
		if other != n {
			others = append(others, other)
		}
	}
	return others
}
