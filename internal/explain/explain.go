// Package explain follows a packet from the client to a backend in a status report, and says where it stops.
package explain

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/lbctl/lbctl/internal/config"
	"github.com/lbctl/lbctl/internal/model/problem"
	"github.com/lbctl/lbctl/internal/model/status"
)

// Chain is the way from the config to the backends, for one port of a VIP.
type Chain struct {
	Subject string `json:"subject"`
	Links   []Link `json:"links"`
	// Broken is the fault at the last link, or nil if the chain is whole.
	Broken *problem.Problem `json:"broken,omitempty"`
	// Moves are the VIP's latest, oldest first.
	Moves []status.Move `json:"moves,omitempty"`
}

// Link is one step of a Chain.
type Link struct {
	Name string `json:"name"`
	// State is "ok", "out" for a backend, a session or a node that gets no new connections, and for a failover that would cost some, "skipped" for what lbctl cannot judge, or "broken".
	State  string `json:"state"`
	Detail string `json:"detail"`
}

// Target is what a user asks about: a Service, or an address and perhaps a port.
type Target struct {
	text    string
	service string
	address netip.AddrPort
}

// ParseTarget accepts ADDRESS, ADDRESS:PORT, NAMESPACE/SERVICE or SERVICE.
func ParseTarget(text string) (t Target, err error) {
	t.text = text
	if addr, err := netip.ParseAddr(strings.Trim(text, "[]")); err == nil {
		t.address = netip.AddrPortFrom(addr, 0)
		return t, nil
	}
	if t.address, err = netip.ParseAddrPort(text); err == nil {
		return t, nil
	}
	name, err := config.ParseName(text)
	if t.service = name.String(); err != nil || strings.ContainsAny(name.Name, ".:") {
		return t, fmt.Errorf("%q is neither an address nor a Service; write 192.0.2.10, 192.0.2.10:80 or default/web", text)
	}
	return t, nil
}

// InNamespace returns the target with a Service's bare name in that namespace.
func (t Target) InNamespace(namespace string) Target {
	if t.service != "" && !strings.Contains(t.text, "/") {
		t.service = namespace + "/" + t.text
	}
	return t
}

// Query returns what to ask the agents, given a first report of theirs.
func (t Target) Query(r status.Report) status.Query {
	const mostVIPs = 8
	q := status.Query{Service: t.service}
	for _, v := range r.VIPs {
		if len(q.Try) < mostVIPs && slices.ContainsFunc(v.Ports, func(p status.Port) bool { return t.leadsTo(v, p) }) {
			q.Try = append(q.Try, v.Address)
		}
	}
	return q
}

// leadsTo reports whether the target is the VIP, or something behind that port of it.
func (t Target) leadsTo(v status.VIP, p status.Port) bool {
	addr, number := t.address.Addr(), t.address.Port()
	uses := func(s status.Service) bool {
		return p.Port == 0 || p.Service == s.Name || p.Service == "" && p.Proxied
	}
	return addr == v.Address && (number == 0 || number == p.Port) ||
		slices.ContainsFunc(v.Services, func(s status.Service) bool {
			return uses(s) && (s.Name == t.service || addr.IsValid() && s.ClusterIP == addr && (number == 0 || number == p.Port || p.Service == ""))
		}) ||
		slices.ContainsFunc(p.Backends, func(b status.Backend) bool {
			return b.Address.Addr() == addr && (number == 0 || number == b.Address.Port())
		})
}

// Chains follows each chain that the target is part of. There is always one.
func Chains(r status.Report, t Target) (chains []Chain) {
	for _, v := range r.VIPs {
		found := len(chains)
		for _, p := range v.Ports {
			if t.leadsTo(v, p) {
				chains = append(chains, follow(r, v, p, t))
			}
		}
		lost := func(p problem.Problem) bool { return p.Code == problem.ServiceMissing && status.Concerns(p, v.Address) }
		whole := !slices.ContainsFunc(chains[found:], func(c Chain) bool { return c.Broken != nil })
		if wholeVIP := t.address == netip.AddrPortFrom(v.Address, 0); (len(chains) == found || whole && wholeVIP && slices.ContainsFunc(r.Problems, lost)) && (t.address.Addr() == v.Address || t.service != "" && t.leadsTo(v, status.Port{})) {
			chains = append(chains, follow(r, v, status.Port{}, t))
		}
	}
	if chains != nil {
		return chains
	}
	w := walk{Chain: Chain{Subject: t.text}, problems: slices.DeleteFunc(slices.Clone(r.Problems), func(p problem.Problem) bool {
		return t.service != "" && p.Service != t.service || t.service == "" && !status.Concerns(p, t.address.Addr())
	})}
	if len(w.problems) == 0 { // It may be listed in what lbctl cannot read.
		w.problems = slices.DeleteFunc(slices.Clone(r.Problems), func(p problem.Problem) bool {
			unread := p.Code == problem.SourceUnreadable || p.Code == problem.APIUnreachable || p.Code == problem.AccessDenied || p.Vague
			return !unread && (p.Code != problem.AgentUnreachable || len(r.Nodes) > 0)
		})
	}
	if !slices.ContainsFunc(r.Nodes, func(n status.Node) bool { return n.Ready }) && len(r.Nodes) > 0 {
		w.problems = append(w.problems, r.Nodes[0].Problems()...)
		return []Chain{w.fail("source", "unknown, since no agent is ready", "")}
	}
	w.fail("source", "no VIP has it or leads to it", "list it in the config, or give its Service the type LoadBalancer and lbctl a pool")
	return []Chain{w.Chain}
}

// walk builds a Chain. problems are those that may be the cause of a break.
type walk struct {
	Chain
	problems []problem.Problem
}

func (w *walk) add(name, state, format string, args ...any) {
	w.Links = append(w.Links, Link{name, state, fmt.Sprintf(format, args...)})
}

func (w *walk) find(codes ...problem.Code) *problem.Problem {
	if codes == nil && len(w.problems) > 0 {
		return &w.problems[0]
	}
	for _, code := range codes {
		if i := slices.IndexFunc(w.problems, func(p problem.Problem) bool { return p.Code == code }); i >= 0 {
			return &w.problems[i]
		}
	}
	return nil
}

// fail ends the chain on the first problem that has one of the codes, or else on the cure.
func (w *walk) fail(name, detail, cure string, codes ...problem.Code) Chain {
	w.add(name, "broken", "%s", detail)
	code := problem.NotServed
	if len(codes) > 0 {
		code = codes[len(codes)-1]
	}
	w.Broken = cmp.Or(w.find(codes...), new(problem.New(code, w.Subject, "%s; %s", detail, cure)))
	return w.Chain
}

// ofNodes are the problems that keep a node from all its VIPs.
var ofNodes = []problem.Code{problem.NotSelected, problem.SettingsDiffer, problem.PredecessorActive, problem.AdvertsMissing, problem.KubeProxyConflict, problem.SysctlWrong, problem.ConntrackFull}

// follow does not call a chain whole on the word of an agent that is not ready.
func follow(r status.Report, v status.VIP, p status.Port, t Target) Chain {
	w := walk{Chain: trace(r, v, p, t)}
	if w.Moves = v.Moves; w.Broken == nil && v.OffSubnet {
		w.problems = []problem.Problem{status.OffSubnet(v.Address, v.Interface)}
		w.fail("clients", "it is in no subnet of "+v.Interface, "")
	}
	for _, n := range r.Nodes {
		if w.Broken == nil && n.Name == v.SeenFrom && !n.Ready {
			w.problems = n.Problems()
			w.fail("agent", "not ready on "+n.Name, "")
		}
	}
	return w.Chain
}

func trace(r status.Report, v status.VIP, p status.Port, t Target) Chain {
	w := walk{Chain: Chain{Subject: v.Address.String()}}
	if p.Port != 0 {
		w.Subject = fmt.Sprintf("%s/%s", netip.AddrPortFrom(v.Address, p.Port), p.Protocol)
	}
	for _, found := range r.Problems {
		otherPort := p.Port != 0 && strings.Contains(found.Subject, "/") && status.Concerns(problem.Problem{Subject: found.Subject}, v.Address) && found.Subject != w.Subject
		elsewhere := len(v.Holders) == 1 && !found.Code.Shared() && found.Code != problem.BackendFailing && found.Node != "" && !slices.Contains(strings.Split(found.Node, ","), v.SeenFrom)
		otherService := t.service != "" && found.Service != "" && found.Service != t.service
		noRouter := found.Code == problem.BadPeer && v.BGP != nil
		if !otherPort && !elsewhere && !otherService && (noRouter || status.Concerns(found, v.Address) || slices.Contains(ofNodes, found.Code) || found.Code == problem.ApplyFailed && !strings.ContainsAny(found.Subject, ".:")) {
			w.problems = append(w.problems, found)
		}
	}
	w.add("source", "ok", "%s", v.Source)
	w.add("clients", "skipped", "the way from a client to the node is not tried")

	switch missing := w.find(problem.ServiceMissing); {
	case p.Service != "" && t.service == "" && w.find(problem.PortClash) != nil:
		return w.fail("Service", p.Service+" has the port, and another is refused it", "", problem.PortClash)
	case p.Service != "":
		w.add("Service", "ok", "%s", p.Service)
	case missing != nil && (p.Port == 0 || p.Proxied):
		return w.fail("Service", missing.Service, "", problem.ServiceMissing)
	case p.Port == 0 && w.find(problem.PortBusy) != nil:
		return w.fail("Service", "a program on the node has its port", "", problem.PortBusy)
	case p.Port == 0 && t.service != "" && w.find(problem.PortClash) != nil:
		return w.fail("Service", "another has its port", "", problem.PortClash)
	case p.Port == 0 && len(v.Ports) > 0:
		return w.fail("Service", "it has no such port on this VIP", "add the port to a Service of the VIP; all others are closed", problem.PortClash, problem.NotServed)
	case v.Delegated:
		w.add("Service", "skipped", "the method is Delegate, so kube-proxy or the CNI forwards")
	case p.Port == 0:
		w.add("Service", "ok", "none; the holder's own listeners answer")
	default:
		w.add("Service", "ok", "%s", map[bool]string{true: "by route", false: "none; the backends are fixed"}[p.Proxied && len(v.Services) > 0])
	}

	if v.BGP != nil {
		w.routing(v, r.Sessions)
	}
	if v.Elected() && w.Broken == nil {
		w.holder(v)
	}
	if p.Port == 0 || w.Broken != nil {
		return w.Chain
	}
	if t.service != "" {
		p.Backends = slices.DeleteFunc(slices.Clone(p.Backends), func(b status.Backend) bool { return b.Service != "" && b.Service != t.service })
	}
	return w.forwarding(v, p, slices.ContainsFunc(r.Nodes, func(n status.Node) bool { return n.Name == v.SeenFrom && n.Firewalld }))
}

func (w *walk) holder(v status.VIP) {
	switch {
	case len(v.Holders) == 0 && v.HeldElsewhere:
		w.add("holder", "skipped", "a node whose heartbeats do not arrive here")
	case len(v.Holders) == 0:
		w.fail("holder", "none", "see lbctl doctor", problem.AddressInUse, problem.LinkMissing, problem.ProbeFailed, problem.ApplyFailed,
			problem.PredecessorActive, problem.PortMismatch, problem.NoBackends, problem.NotSelected, problem.SettingsDiffer, problem.NoHolder)
	case len(v.Holders) > 1:
		w.fail("holder", strings.Join(v.Holders, " and "), "let VRRP pass between them", problem.AdvertsMissing, problem.TwoHolders)
	case w.find(problem.AddressInUse) != nil:
		w.fail("holder", v.Holders[0]+", and another machine", "", problem.AddressInUse)
	default:
		w.add("holder", "ok", "%s, on %s with VRID %d", v.Holders[0], v.Interface, v.VRID)
	}
}

// routing cannot tell whether a router has accepted a route, only that it was sent.
func (w *walk) routing(v status.VIP, sessions []status.Session) {
	for _, s := range sessions {
		if !s.Up {
			w.add("session", "out", "%s with %s: %s", s.Node, s.Peer, s.Reason)
		}
	}
	for _, reason := range v.BGP.Reasons() {
		w.add("route", "out", "%s", reason)
	}
	switch {
	case len(v.BGP.Nodes) > 0:
		w.add("route", "ok", "sent by %s", strings.Join(v.BGP.Nodes, ", "))
	case v.BGP.Elsewhere:
		w.add("route", "skipped", "left to other nodes; \"kubectl lb explain\" asks them all")
	default:
		w.fail("route", "no node announces it", "see why each is out", problem.ApplyFailed, problem.PortMismatch, problem.NoBackends, problem.BadPeer, problem.NotAnnounced)
	}
}
