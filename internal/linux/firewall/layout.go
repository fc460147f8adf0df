package firewall

import (
	"fmt"
	"strings"
)

// chain is one of lbctl's chains.
type chain struct {
	table, name string
	// hooks are the built-in chains that jump to it, ahead of other rules.
	hooks []string
	rules []rule
}

// rule has a comment that explains it to operators.
type rule struct{ comment, match, target string }

// Marks are the marks that the rules set.
type Marks struct {
	// Connection has two bits. The lower says "this connection is to an open
	// port of a VIP", and the higher "do not masquerade it". These have to be
	// remembered, since IPVS rewrites the destination. The higher alone says
	// "routed directly from here"; see ForgetRelayed.
	Connection uint32
	// Route is the whole packet mark of host.LocalTable. Only the node's own
	// unmarked packets get it, and only until they have passed IPVS.
	Route uint32
	// Tiers is the first of the TierMarks packet marks of direct routing.
	Tiers uint32
}

// Layer is a part of the rules that is installed when it is first needed.
type Layer struct {
	Family Family
	// Relay means the rules of direct routing. They build on the others.
	Relay bool
}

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

func (m Marks) served() uint32 { return m.Connection & -m.Connection }

func (m Marks) direct() uint32 { return m.Connection - m.served() }

func (m Marks) setDirect() string { return fmt.Sprintf("CONNMARK --set-xmark %#x/%#[1]x", m.direct()) }

// layout returns the chains of a layer. None jumps to a later one.
func layout(sets Sets, layer Layer, marks Marks) []chain {
	m := matches{sets, layer.Family}
	if layer.Relay {
		return relayLayout(m, marks)
	}
	var (
		open   = m.in(Open, "dst,dst")
		marked = fmt.Sprintf("-m connmark --mark %#x/%#[1]x", marks.served())
		routed = fmt.Sprintf("-m mark --mark %#x %s", marks.Route, marked)
		tiered = m.in(Second, "dst,dst")
	)
	return []chain{
		// In mangle, to come before NodePort and hostPort rules, which are DNAT
		// rules on every local address.
		{"mangle", m.chain("GATE"), []string{"PREROUTING", "OUTPUT"}, []rule{
			{"not a VIP with ports", m.notIn(Closed, "dst"), "RETURN"},
			{"reply to this node as a client", "-m conntrack --ctdir REPLY", "RETURN"},
			{"ping and path MTU", m.icmp(), "RETURN"},
			{"closed port", m.notIn(Open, "dst,dst"), "DROP"},
			{"outside the source ranges", m.in(Guarded, "dst,dst") + " " + m.notIn(Allowed, "dst,dst,src"), "DROP"},
			{"served port", "", fmt.Sprintf("CONNMARK --set-xmark %#x/%#[1]x", marks.served())},
		}},
		// Only from the VIP's own link: a pod here may be its own backend.
		{"mangle", m.chain("DIRECT"), []string{"PREROUTING"}, []rule{
			{"let the pod see the client", m.in(Direct, "dst,dst") + " -m addrtype --dst-type LOCAL --limit-iface-in", marks.setDirect()},
		}},
		{"mangle", m.chain("ROUTE"), []string{"OUTPUT"}, []rule{
			// What IPVS sends on passes OUTPUT again, where conntrack routes it anew.
			{"balanced, so unmark", routed, "MARK --set-mark 0"},
			{"let this node reach backends on itself", open + " -m mark --mark 0", fmt.Sprintf("MARK --set-mark %#x", marks.Route)},
		}},
		{"nat", m.chain("NO-DNAT"), []string{"PREROUTING", "OUTPUT"}, []rule{
			{"keep NodePorts and hostPorts off served ports", open, "ACCEPT"},
		}},
		// ACCEPT also keeps a CNI from masquerading.
		{"nat", m.chain("SNAT"), []string{"POSTROUTING"}, []rule{
			{"direct routing", tiered, "ACCEPT"},
			{"let the pod see the client", fmt.Sprintf("-m connmark --mark %#x/%#[1]x %s", marks.Connection, m.in(Near, "dst")), "ACCEPT"},
			{"bring replies back through this node", marked, "MASQUERADE --random-fully"},
		}},
		// Requests pass INPUT, then IPVS, then OUTPUT.
		{"filter", m.chain("LOCAL"), []string{"INPUT", "OUTPUT"}, []rule{
			{"balanced, so unmark", routed, "MARK --set-mark 0"},
			// IPVS would answer with an ICMP error, and those are rate limited.
			{"no backend", "-p tcp --syn " + m.in(Refused, "dst,dst"), "REJECT --reject-with tcp-reset"},
			// Calico comes first, and uses the high bits as it goes.
			{"restore the mark of direct routing", tiered, fmt.Sprintf("MARK --set-xmark %#x/%#x", marks.Tiers, TierMask)},
			{"served port", marked, "ACCEPT"},
			// conntrack sees one direction only, and takes these for INVALID.
			{"direct routing", tiered, "ACCEPT"},
			{"ping and path MTU", m.icmp() + " " + m.in(Closed, "dst"), "ACCEPT"},
		}},
		// Replies pass FORWARD, where kube-proxy may drop them as INVALID.
		{"filter", m.chain("FORWARD"), []string{"FORWARD"}, []rule{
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
		// Other lbctl installations and Calico also insist on coming first.
		// Neither gets in our way, so we spare the node an endless fight.
		case len(edits) == 0 && strings.HasPrefix(line, "-A ") &&
			!strings.Contains(line, " -j LBCTL-") && !strings.Contains(line, `"cali:`):
			overtaken = true
		}
	}
	if len(edits) == 1 && !overtaken {
		return nil
	}
	return append(edits, "-I "+jump)
}
