package firewall

import (
	"fmt"
	"strings"

	"github.com/lbctl/lbctl/internal/linux/lan"
)

// chain is one of lbctl's chains.
type chain struct {
	table, name string
	// hooks are the built-in chains that jump to it, ahead of other rules.
	hooks []string
	rules []rule
}

func (c chain) id() chainID { return chainID{c.table, c.name} }

// formerHooks are those from which the first release jumps to the chain, and this one does not.
func (c chain) formerHooks() []string {
	if strings.HasSuffix(c.name, "-TIERS") {
		return []string{"PREROUTING"}
	}
	return nil
}

// rule has a comment that explains it to operators.
type rule struct{ comment, match, target string }

// Layer is a part of the rules that is installed when it is first needed.
type Layer struct {
	Family Family
	Part   Part
}

// Part is what a Layer is for. The others build on Base.
type Part int

// The parts.
const (
	Base          Part = iota
	Relay              // direct routing
	Recirculation      // the last hop to a pod that sees the client
	Lookup             // the connections that IPVS does not know; it has only a table
)

// matches writes the matches of one family's rules.
type matches struct {
	Sets
	family Family
}

func (m matches) in(set Set, fields string) string {
	return fmt.Sprintf("-m set --match-set %s %s", m.name(set, m.family), fields)
}

func (m matches) notIn(set Set, fields string) string {
	return strings.Replace(m.in(set, fields), "--match-set", "! --match-set", 1)
}

func (m matches) icmp() string {
	return map[Family]string{IPv4: "-p icmp", IPv6: "-p ipv6-icmp"}[m.family]
}

func (m matches) chain(suffix string) string { return strings.ToUpper(m.Prefix) + "-" + suffix }

// layout returns the chains of a layer. None jumps to a later one.
func layout(sets Sets, layer Layer, marks Marks) []chain {
	m := matches{sets, layer.Family}
	switch layer.Part {
	case Relay:
		return relayLayout(m, marks)
	case Recirculation:
		return recirculationLayout(m, marks)
	}
	var (
		marked = fmt.Sprintf("-m connmark --mark %#x/%#[1]x", marks.served())
		routed = marks.is(marks.Own()) + " " + marked
		tiered = m.in(Second, "dst,dst")
	)
	return []chain{
		// In mangle, to come before NodePort and hostPort rules, which are DNAT
		// rules on every local address. In INPUT too, since Calico comes first in
		// PREROUTING, and accepts there what a pre-DNAT policy allows.
		{"mangle", m.chain("GATE"), []string{"PREROUTING", "INPUT", "OUTPUT"}, []rule{
			{"not a VIP with ports", m.notIn(Closed, "dst"), "RETURN"},
			{"reply to this node as a client", "-m conntrack --ctdir REPLY", "RETURN"},
			{"ping and path MTU", m.icmp(), "RETURN"},
			{"closed port", m.notIn(Open, "dst,dst"), "DROP"},
			{"outside the source ranges", m.in(Guarded, "dst,dst") + " " + m.notIn(Bundled, "dst,dst") + " " + m.notIn(Allowed, "dst,dst,src"), "DROP"},
			{"outside those of its VIP", m.in(Bundled, "dst,dst") + " " + m.notIn(Admitted, "dst,src"), "DROP"},
			{"served port", "", fmt.Sprintf("CONNMARK --set-xmark %#x/%#[1]x", marks.served())},
		}},
		// Only from the VIP's own link, or one to a router: a pod here may be its own backend.
		{"mangle", m.chain("DIRECT"), []string{"PREROUTING", "INPUT"}, []rule{
			{"let the pod see the client", m.in(Direct, "dst,dst") + " -m addrtype --dst-type LOCAL --limit-iface-in", marks.setDirect()},
			{"also if a router brought it", m.in(Direct, "dst,dst") + " " + m.in(Uplink, "dst,src"), marks.setDirect()},
		}},
		{"mangle", m.chain("ROUTE"), []string{"OUTPUT"}, []rule{
			// What IPVS sends on passes OUTPUT again, where conntrack routes it anew.
			{"balanced, so unmark", routed, marks.set(0)},
			{"let this node reach backends on itself", m.in(Open, "dst,dst") + " -m addrtype --src-type LOCAL", marks.set(marks.Own())},
		}},
		{"nat", m.chain("NO-DNAT"), []string{"PREROUTING", "OUTPUT"}, []rule{
			{"keep NodePorts and hostPorts off VIPs", m.in(Closed, "dst"), "ACCEPT"},
		}},
		// ACCEPT also keeps a CNI from masquerading.
		{"nat", m.chain("SNAT"), []string{"POSTROUTING"}, []rule{
			{"direct routing", tiered, "ACCEPT"},
			{"let the pod see the client", fmt.Sprintf("-m connmark --mark %#x/%#[1]x %s", marks.Connection, m.in(Near, "dst")), "ACCEPT"},
			{"bring replies back through this node", marked, "MASQUERADE --random-fully"},
		}},
		// Requests pass INPUT, then IPVS, then OUTPUT.
		{"filter", m.chain("LOCAL"), []string{"INPUT", "OUTPUT"}, []rule{
			{"balanced, so unmark", routed, marks.set(0)},
			// IPVS would answer with an ICMP error, and those are rate limited.
			{"no backend", "-p tcp --syn " + m.in(Refused, "dst,dst"), "REJECT --reject-with tcp-reset"},
			{"served port", marked, "ACCEPT"},
			// conntrack sees one direction only, and takes these for INVALID.
			{"direct routing", tiered, "ACCEPT"},
			{"ping and path MTU", m.icmp() + " " + m.in(Closed, "dst"), "ACCEPT"},
		}},
		// Replies pass FORWARD, where kube-proxy may drop them as INVALID.
		{"filter", m.chain("FORWARD"), []string{"FORWARD"}, []rule{
			{"answers to the probe of host routing", fmt.Sprint("-d ", lan.Nowhere(layer.Family == IPv4)), "DROP"},
			{"replies from backends", fmt.Sprintf("-m connmark ! --mark 0/%#x -m conntrack --ctdir REPLY", marks.Connection), "ACCEPT"},
		}},
	}
}

func (r rule) quotedComment() string { return fmt.Sprintf("--comment %q", r.comment) }

// restoreText is the chain as input to iptables-restore --noflush, which
// replaces its rules in one step. edits follow, in the same step.
func (c chain) restoreText(edits []string) string { return c.text(":"+c.name+" - [0:0]", edits) }

// createText is restoreText for a chain that must not exist yet.
func (c chain) createText() string {
	var edits []string
	for _, hook := range c.hooks {
		edits = append(edits, c.jumpEdits(hook, nil)...)
	}
	return c.text("-N "+c.name, edits)
}

func (c chain) text(declaration string, edits []string) string {
	lines := []string{"*" + c.table, declaration}
	for _, r := range c.rules {
		words := fmt.Sprintf("-A %s %s -m comment %s -j %s", c.name, r.match, r.quotedComment(), r.target)
		lines = append(lines, strings.Join(strings.Fields(words), " "))
	}
	return strings.Join(append(append(lines, edits...), "COMMIT\n"), "\n")
}

// resembles reports whether the listed rules have this chain's comments and targets.
func (c chain) resembles(listed []string) bool {
	if len(listed) != len(c.rules) {
		return false
	}
	for i, r := range c.rules {
		target, _, _ := strings.Cut(r.target, " ")
		if !strings.Contains(listed[i], r.quotedComment()+" -j "+target) {
			return false
		}
	}
	return true
}

// jumpEdits returns the edits that leave one jump to the chain at the head of
// hook, whose rules are listed. It returns none if that is so already.
func (c chain) jumpEdits(hook string, listed []string) []string {
	jump := fmt.Sprintf("%s -j %s", hook, c.name)
	var edits []string
	overtaken := false
	for _, line := range listed {
		switch {
		case line == "-A "+jump:
			edits = append(edits, "-D "+jump)
		case len(edits) == 0 && strings.HasPrefix(line, "-A ") && !insistsOnComingFirst(line):
			overtaken = true
		}
	}
	if len(edits) == 1 && !overtaken {
		return nil
	}
	return append(edits, "-I "+jump)
}

// insistsOnComingFirst knows the jumps that their owners put back at the head of a chain: those of other
// lbctl installations, Calico, and kube-router, which k3s has built in. The rules work behind them too.
func insistsOnComingFirst(rule string) bool {
	return strings.Contains(rule, " -j LBCTL-") || strings.Contains(rule, `"cali:`) || strings.Contains(rule, " -j KUBE-ROUTER-")
}
