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

// rule has a comment that explains it to operators. It is also how we know the
// rule again, since iptables versions print the same match differently.
type rule struct{ comment, match, target string }

// Marks are the marks that the rules set.
type Marks struct {
	// Connection has two bits. The lower says "this connection is to an open
	// port of a VIP", and the higher "do not masquerade it". These have to be
	// remembered, since IPVS rewrites the destination.
	Connection uint32
	// Route is the whole packet mark of host.LocalRoute. Only the node's own
	// unmarked packets get it, and only until they have passed IPVS.
	Route uint32
}

// layout returns all chains of one family.
func layout(sets Sets, family Family, marks Marks) []chain {
	in := func(set Set, fields string) string {
		return fmt.Sprintf("-m set --match-set %s %s", sets.name(set, family), fields)
	}
	not := func(match string) string { return strings.Replace(match, "--match-set", "! --match-set", 1) }
	var (
		prefix       = strings.ToUpper(sets.Prefix)
		closed, open = in(Closed, "dst"), in(Open, "dst,dst")
		served       = marks.Connection & -marks.Connection
		marked       = fmt.Sprintf("-m connmark --mark %#x/%#[1]x", served)
		routed       = fmt.Sprintf("-m mark --mark %#x %s", marks.Route, marked)
		icmp         = map[Family]string{IPv4: "icmp", IPv6: "ipv6-icmp"}[family]
	)
	return []chain{
		// In mangle, to come before NodePort and hostPort rules, which are DNAT
		// rules on every local address.
		{"mangle", prefix + "-GATE", []string{"PREROUTING", "OUTPUT"}, []rule{
			{"not a VIP with ports", not(closed), "RETURN"},
			{"reply to this node as a client", "-m conntrack --ctdir REPLY", "RETURN"},
			{"ping and path MTU", "-p " + icmp, "RETURN"},
			{"closed port", not(open), "DROP"},
			{"outside the source ranges", in(Guarded, "dst,dst") + " " + not(in(Allowed, "dst,dst,src")), "DROP"},
			{"served port", "", fmt.Sprintf("CONNMARK --set-xmark %#x/%#[1]x", served)},
		}},
		// Only from the VIP's own link: a pod here may be its own backend.
		{"mangle", prefix + "-DIRECT", []string{"PREROUTING"}, []rule{
			{"let the pod see the client", in(Direct, "dst,dst") + " -m addrtype --dst-type LOCAL --limit-iface-in", fmt.Sprintf("CONNMARK --set-xmark %#x/%#[1]x", marks.Connection-served)},
		}},
		{"mangle", prefix + "-ROUTE", []string{"OUTPUT"}, []rule{
			// What IPVS sends on passes OUTPUT again, where conntrack routes it anew.
			{"balanced, so unmark", routed, "MARK --set-mark 0"},
			{"let this node reach backends on itself", open + " -m mark --mark 0", fmt.Sprintf("MARK --set-mark %#x", marks.Route)},
		}},
		{"nat", prefix + "-NO-DNAT", []string{"PREROUTING", "OUTPUT"}, []rule{
			{"keep NodePorts and hostPorts off served ports", open, "ACCEPT"},
		}},
		{"nat", prefix + "-SNAT", []string{"POSTROUTING"}, []rule{
			{"bring replies back through this node", fmt.Sprintf("-m connmark --mark %#x/%#x", served, marks.Connection), "MASQUERADE --random-fully"},
		}},
		// Requests pass INPUT, then IPVS, then OUTPUT.
		{"filter", prefix + "-LOCAL", []string{"INPUT", "OUTPUT"}, []rule{
			{"balanced, so unmark", routed, "MARK --set-mark 0"},
			// IPVS would answer with an ICMP error, and those are rate limited.
			{"no backend", "-p tcp --syn " + in(Refused, "dst,dst"), "REJECT --reject-with tcp-reset"},
			{"served port", marked, "ACCEPT"},
			{"ping and path MTU", "-p " + icmp + " " + closed, "ACCEPT"},
		}},
		// Replies pass FORWARD, where kube-proxy may drop them as INVALID.
		{"filter", prefix + "-FORWARD", []string{"FORWARD"}, []rule{
			{"replies from backends", marked + " -m conntrack --ctdir REPLY", "ACCEPT"},
		}},
	}
}

func (r rule) quotedComment() string { return fmt.Sprintf("--comment %q", r.comment) }

// restoreText is the chain as input to iptables-restore --noflush, which
// replaces its rules in one step. edits follow, in the same step.
func (c chain) restoreText(edits []string) string {
	lines := []string{"*" + c.table, ":" + c.name + " - [0:0]"}
	for _, r := range c.rules {
		words := fmt.Sprintf("-A %s %s -m comment %s -j %s", c.name, r.match, r.quotedComment(), r.target)
		lines = append(lines, strings.Join(strings.Fields(words), " "))
	}
	return strings.Join(append(append(lines, edits...), "COMMIT\n"), "\n")
}

// matches reports whether listed, the output of iptables -S, is this chain.
func (c chain) matches(listed []string) bool {
	if len(listed) != 1+len(c.rules) { // the first line declares the chain
		return false
	}
	for i, r := range c.rules {
		target, _, _ := strings.Cut(r.target, " ")
		if !strings.Contains(listed[1+i], r.quotedComment()+" -j "+target) {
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
