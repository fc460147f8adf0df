package lab

import "fmt"

// A HalfDeath is a fault that leaves a node alive, and unable to serve. Start returns what ends it.
type HalfDeath struct {
	Name string
	// Says is what status says of the node.
	Says  string
	Start func(*Node) (end func())
}

// filter applies an nftables rule to all that passes the node's first link, at these hooks.
func (n *Node) filter(rule string, hooks ...string) (end func()) {
	n.lab.T.Helper()
	chains := ""
	for _, hook := range hooks {
		chains += fmt.Sprintf(`chain %s { type filter hook %[1]s device "eth0" priority 0; %s; };`, hook, rule)
	}
	n.Sh("nft 'table netdev fault { %s }'", chains)
	return func() { n.Sh("nft delete table netdev fault") }
}

func (n *Node) inBothFamilies(rule string) (end func()) {
	n.lab.T.Helper()
	n.Sh("iptables -I %[1]s; ip6tables -I %[1]s", rule)
	return func() { n.Sh("iptables -D %[1]s; ip6tables -D %[1]s", rule) }
}

// The faults. All but LosesPodRoutes work with no IPVS.
var (
	ReceivesNothing = HalfDeath{"receives nothing", "receives nothing", func(n *Node) func() { return n.filter("drop", "ingress") }}
	DropsAllInput   = HalfDeath{"its firewall drops all", "receives nothing", func(n *Node) func() { return n.inBothFamilies("PREROUTING -t raw ! -i lo -j DROP") }}
	LosesPackets    = HalfDeath{"loses 30 % of its packets", "loses packets", func(n *Node) func() {
		const some = " -m statistic --mode random --probability 0.3 -j DROP"
		in, out := n.inBothFamilies("PREROUTING -t raw -i eth0"+some), n.inBothFamilies("POSTROUTING -t mangle -o eth0"+some)
		return func() { in(); out() }
	}}
	LosesOnePeer = HalfDeath{"is cut from one peer", "does not hear a peer", func(n *Node) func() {
		peer := n.lab.Others(n)[0]
		here, there := n.filter("ether saddr "+MAC(peer.Number)+" drop", "ingress"), peer.filter("ether saddr "+MAC(n.Number)+" drop", "ingress")
		return func() { here(); there() }
	}}
	LosesPodRoutes = HalfDeath{"loses its routes to the pods", "cannot reach the pods", func(n *Node) func() {
		n.Sh("ip route flush root 10.244.0.0/16 scope global; ip route add default via 192.0.2.200")
		return func() {
			n.Sh("ip route delete default")
			n.RestoreRoutes()
		}
	}}
	Stalls = HalfDeath{"its agent is stopped", "stopped or starved", func(n *Node) func() { return n.Agent().Pause() }}
	// FillsConntrack makes entries that cannot be evicted. The limit holds for each network namespace alone.
	FillsConntrack = HalfDeath{"its conntrack table is full", "connection table is full", func(n *Node) func() {
		n.Sh("iptables -A INPUT -m conntrack --ctstate NEW")
		n.lab.call("FillConntrack", n.Name, new(bool))
		return func() { n.Sh("conntrack -F") }
	}}
)
