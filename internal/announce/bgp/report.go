package bgp

import (
	"cmp"
	"errors"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/lbctl/lbctl/internal/announce/bgp/bird"
	"github.com/lbctl/lbctl/internal/model"
	"github.com/lbctl/lbctl/internal/model/problem"
	"github.com/lbctl/lbctl/internal/model/status"
)

// downAfter outlasts a session's start, so that only one that is stuck is a problem.
const downAfter = 6 * time.Second

// report works out how the sessions stand, and tells the other nodes.
func (a *Announcer) report(now time.Time) {
	var (
		in                 = a.next.in
		sessions           []status.Session
		problems           []problem.Problem
		downSince, reasons = map[string]time.Time{}, map[string]string{}
		routing            = model.Routing{Demotion: extraDemotion(in.VIPs)}
	)
	for _, wanted := range in.Sessions {
		name, state, fault := wanted.Name, a.states[wanted.Name], a.faults[wanted.Name]
		s := status.Session{Node: a.Node, Peer: name, Address: wanted.Address, Up: state.Established(), Routes: state.Sent[true] + state.Sent[false]}
		i := slices.IndexFunc(a.peers, func(p bird.Peer) bool { return p.Name == name })
		if i >= 0 {
			s.Address = a.peers[i].Address
		}
		if i >= 0 && fault != nil {
			problems = append(problems, problem.New(problem.BadPeer, name, "it keeps its last password, since lbctl %v", fault))
		}
		if _, agreed := state.Sent[true]; agreed {
			routing.IPv4 = append(routing.IPv4, model.PeerID(name))
		}
		if _, agreed := state.Sent[false]; agreed {
			routing.IPv6 = append(routing.IPv6, model.PeerID(name))
		}
		if !s.Up {
			if downSince[name] = cmp.Or(a.downSince[name], now); i >= 0 {
				reasons[name] = cmp.Or(diagnose(a.peers[i], state, now.Sub(a.phaseSince[name])), a.reasons[name])
			} else if fault != nil {
				reasons[name] = fault.Error()
			}
			if s.Reason = cmp.Or(reasons[name], "it is starting"); lasted(downSince[name], downAfter, now) && !a.startedAt.IsZero() && lasted(a.startedAt, downAfter, now) {
				problems = append(problems, problem.New(problem.BGPSessionDown, name, "%s", cmp.Or(reasons[name], "it does not come up; see the router's log")))
			}
		}
		sessions = append(sessions, s)
	}
	a.downSince, a.reasons, a.next.sessions, a.next.states = downSince, reasons, sessions, a.states
	a.Problems.Set("sessions", problems...)
	a.Nodes.SetRouting(routing)

	switch {
	case a.failure != nil:
		a.next.unready = a.failure
	case untried(in):
		a.next.unready = errStarting
	case len(in.VIPs) > 0 && !slices.ContainsFunc(in.VIPs, func(vip model.Candidate) bool { return vip.Forwarding == model.Forwards }):
		a.next.unready = errors.New("this node can forward for none of its BGP VIPs; see its log") // a rollout of this must not go on
	case len(downSince) > 0 && !lasted(a.startedAt, sessionsWait, now):
		a.next.unready = errors.New("waiting for the BGP sessions")
	default:
		a.next.unready = nil
	}
}

func lasted(since time.Time, d time.Duration, now time.Time) bool { return now.Sub(since) >= d }

// Sessions returns this node's.
func (a *Announcer) Sessions() []status.Session { return a.show().sessions }

// Routing returns this node's part in each VIP.
func (a *Announcer) Routing() map[netip.Addr]*status.Routing {
	now, all := a.show(), map[netip.Addr]*status.Routing{}
	for _, vip := range now.in.VIPs {
		v := now.verdicts[vip.Address]
		r := &status.Routing{Only: !vip.Announce.Elects(), Nodes: []string{a.Node}, Elsewhere: v.elsewhere}
		if why := cmp.Or(v.withheld, unheard(vip, now.in, now.states)); why != "" {
			r.Nodes, r.Withheld = []string{}, map[string]string{a.Node: why}
		}
		all[vip.Address] = r
	}
	return all
}

// Announced returns the VIPs that some peer has from this node, in order.
func (a *Announcer) Announced() (addresses []netip.Addr) {
	for addr, r := range a.Routing() {
		if len(r.Nodes) > 0 {
			addresses = append(addresses, addr)
		}
	}
	slices.SortFunc(addresses, netip.Addr.Compare)
	return addresses
}

// Successors returns each VIP that the node announces, and why it would go on in a drain. That is "" if it would not.
func (a *Announcer) Successors() map[netip.Addr]string {
	now, s, all := a.show(), standingOf(a.Nodes.Standing()), map[netip.Addr]string{}
	if s.demotion%model.Unhealthy < model.Drained {
		s.demotion, s.reasons = s.demotion+model.Drained, "drained"
	}
	routing, extra := a.Routing(), extraDemotion(now.in.VIPs)
	for _, vip := range now.in.VIPs {
		switch v := judge(vip, now.in, s, extra); {
		case routing[vip.Address] == nil || len(routing[vip.Address].Nodes) == 0:
		case v.withheld != "":
			all[vip.Address] = ""
		case v.elsewhere:
			all[vip.Address] = "the other nodes that could announce it are drained or worse"
		default:
			all[vip.Address] = "no other node has a session for it and, with a local traffic policy, a ready pod"
		}
	}
	return all
}

// Preview returns BIRD's config for other VIPs and peers, were the node fit for them all. It shows no password.
func (a *Announcer) Preview(in model.Announcement) (string, error) {
	links, err := a.Host.Links()
	if err != nil || len(in.Sessions) == 0 {
		return "", err
	}
	var peers []bird.Peer
	for _, s := range in.Sessions {
		p := complete(s, a.Node, a.show().in.NodeAddresses, links)
		if p.Address = cmp.Or(p.Address, netip.MustParseAddr("fe80::")); s.PasswordFile != "" {
			p.Password = "(from " + strings.ReplaceAll(s.PasswordFile, `"`, "'") + ")"
		}
		peers = append(peers, p)
	}
	vips := slices.DeleteFunc(slices.Clone(in.VIPs), func(vip model.Candidate) bool { return vip.Placement == model.Barred })
	text, err := bird.Render(withRoutes(peers, vips, in.Advertisements))
	return string(text), err
}
