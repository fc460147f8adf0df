package simulator

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/lbctl/lbctl/internal/announce/bgp"
	"github.com/lbctl/lbctl/internal/announce/bgp/bird"
	"github.com/lbctl/lbctl/internal/config"
	"github.com/lbctl/lbctl/internal/model"
)

// Once the config has BGP it always has the first of these. The second comes and goes.
var (
	lasting, optional = netip.MustParseAddr("203.0.113.1"), netip.MustParseAddr("203.0.113.2")
	routedVIPs        = []netip.Addr{lasting, optional}
)

// How long each kind of breach may last.
const (
	connectTime = 1100 * ms
	// No route, while a node is ready: it must miss the others' heartbeats.
	unroutedTime = model.HeardFor + 500*ms
	// A drained node's route, beside a node that is in every way fit.
	withdrawTime = 2 * time.Second
)

func (o *objects) route(both bool) {
	text := fmt.Sprintf("bgp: {asn: 1, peers: {address: 192.0.2.250, asn: 2}}\nvips:\n- {address: %s, services: a, announce: bgp}\n", lasting)
	if both {
		text += fmt.Sprintf("- {address: %s, services: a, announce: bgp}\n", optional)
	}
	o.config.Data[config.FullFormKey] = text
}

func (o *objects) routes(vip netip.Addr) bool {
	return strings.Contains(o.config.Data[config.FullFormKey], vip.String())
}

func (a *agent) bgpDrivers() bgp.Drivers {
	return bgp.Drivers{Daemon: a.speaker, Local: localRoutes{a}, Nodes: a.announcer.Announcer, Host: bgp.Host{Links: a.Links, LinkTo: func(netip.Addr) int { return 0 }}}
}

// speaker is BIRD with its watchdog, and the router's end of its session. It implements bgp.Daemon.
type speaker struct {
	*agent
	running, crashed bool
	peer             string
	routes           []netip.Addr
	// reachableSince is when the session could begin to come up. deadline is the watchdog's, or 0.
	reachableSince, deadline time.Duration
}

func (s *speaker) crash() { s.running, s.crashed, s.changed = false, s.running || s.crashed, true }

// established also lets time pass for the speaker.
func (s *speaker) established() bool {
	if s.running && s.deadline > 0 && s.now() > s.deadline {
		s.crash()
	}
	if !s.running || s.dead || !s.online() || s.deaf > 0 {
		s.reachableSince = s.now()
	}
	return s.now()-s.reachableSince > connectTime
}

func (s *speaker) Apply(c bird.Config, _ bool) (changed bool, _ error) {
	s.enter()
	defer s.Unlock()
	s.established()
	if s.crashed {
		s.crashed = false
		return false, bird.ErrEnded
	}
	var routes []netip.Addr
	for _, p := range c.Peers {
		for _, r := range p.Channels[0].Routes {
			routes = append(routes, r.Prefix.Addr())
		}
		s.peer = p.Name
	}
	if changed = !s.running || !slices.Equal(routes, s.routes); changed && !s.dead {
		s.log("%s announces %v", s.name, routes)
	}
	if !s.running {
		s.deadline = 0
	}
	s.running, s.routes = len(c.Peers) > 0, routes
	return changed, nil
}

func (s *speaker) States() (map[string]bird.State, error) {
	s.enter()
	defer s.Unlock()
	switch up := s.established(); {
	case s.crashed:
		s.crashed = false
		return nil, bird.ErrEnded
	case up:
		return map[string]bird.State{s.peer: {Phase: "Established", Sent: map[bool]int{true: len(s.routes)}}}, nil
	}
	return nil, nil
}

func (s *speaker) Feed(patience time.Duration) {
	s.enter()
	defer s.Unlock()
	s.established()
	s.deadline = s.now() + patience
}

func (s *speaker) Stop() {
	s.enter()
	defer s.Unlock()
	s.running, s.changed = false, true
}

// localRoutes implements bgp.LocalRoutes.
type localRoutes struct{ *agent }

func (l localRoutes) List() ([]netip.Addr, error) {
	l.Lock()
	defer l.Unlock()
	return slices.Collect(maps.Keys(l.takesIn)), nil
}

func (l localRoutes) Add(vip netip.Addr) error    { return l.set(vip, true) }
func (l localRoutes) Remove(vip netip.Addr) error { return l.set(vip, false) }
func (localRoutes) EnsureStrictARP() error        { return nil }

func (l localRoutes) set(vip netip.Addr, on bool) error {
	l.enter()
	defer l.Unlock()
	if l.changed = true; on && !l.dead {
		l.takesIn[vip] = true
	} else if !l.dead {
		delete(l.takesIn, vip)
	}
	return nil
}

func (n *node) hasSession() bool { return n.agent != nil && n.agent.speaker.established() }

// routed reports whether the router has the node's route.
func (n *node) routed(vip netip.Addr) bool {
	return n.hasSession() && slices.Contains(n.agent.speaker.routes, vip)
}

func (c *cluster) checkRoutes() {
	if !c.objects.routes(lasting) {
		return
	}
	for _, n := range c.nodes {
		for _, vip := range routedVIPs {
			if _, forwards := n.forwards[vip]; n.routed(vip) && (!forwards || !n.takesIn[vip]) {
				c.fail("promise 7: %s announces %s, and does not serve it", n.name, vip)
			}
		}
		if n.hasSession() && n.paused > 0 && c.lasts(breach{"stalled", lasting, n, nil}, bgp.StallAfter+200*ms) {
			c.fail("promise 7: %s keeps its routes while its agent hangs", n.name)
		}
		fit := func(other *node) bool {
			return other.runs() && other.routed(lasting) && c.connected(n.machine, other.machine) && !other.demoted() && other.kernelFails == 0
		}
		if n.runs() && n.drained > 0 && n.routed(lasting) && slices.ContainsFunc(c.nodes, fit) && c.lasts(breach{"drained", lasting, n, nil}, withdrawTime) {
			c.fail("%s is drained and announces %s, beside a node that is fit", n.name, lasting)
		}
	}
	ready := slices.ContainsFunc(c.nodes, func(n *node) bool { return n.runs() && n.hasSession() && n.takesIn[lasting] })
	if ready && !slices.ContainsFunc(c.nodes, func(n *node) bool { return n.routed(lasting) }) && c.lasts(breach{"no route", lasting, nil, nil}, unroutedTime) {
		c.fail("promise 1: %s has no route, though a node is ready", lasting)
	}
}

// unrouted says how the router differs from the config, if it does.
func (c *cluster) unrouted() string {
	for _, vip := range routedVIPs {
		routes := slices.ContainsFunc(c.nodes, func(n *node) bool { return n.routed(vip) })
		lingers := slices.ContainsFunc(c.nodes, func(n *node) bool { return n.takesIn[vip] })
		if listed := c.objects.routes(vip); listed && !routes || !listed && !c.objects.vague() && (routes || lingers) {
			return fmt.Sprintf("%s is listed: %t, and routed: %t", vip, listed, routes)
		}
	}
	return ""
}
