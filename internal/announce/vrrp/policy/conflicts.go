package policy

import (
	"maps"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/lbctl/lbctl/internal/model"
	"github.com/lbctl/lbctl/internal/model/problem"
)

const (
	// probePause is the rest between probes of a link that has a conflict.
	probePause = 300 * time.Millisecond
	// A first probe can miss the master's adverts, or find the link not quite
	// up, so only a later one is worth reporting.
	probesBeforeReport = 2
)

// Probe asks a link who has some addresses, by ARP or neighbour discovery.
type Probe struct {
	Link      string
	Addresses []netip.Addr
	// The caller fills these in. LinkDown means that the link was down at the start or the end.
	Answers  map[netip.Addr]Answer
	LinkDown bool

	claims   []claim
	speakers []Speaker
}

// Answer is what a Probe found out about one address.
type Answer struct {
	// MACs are the machines that answered for it.
	MACs []string
	// Err is why the link could not be asked.
	Err error
}

// claim is a VIP in one election.
type claim struct {
	address netip.Addr
	group   GroupID
	anchor  netip.Addr
	unicast bool
}

type verdict struct {
	granted bool
	probes  int
	// quiet counts the probes in a row that no one has answered, since one was.
	quiet int
	// problem is zero if there is none. A granted claim can have one too.
	problem problem.Problem
}

// conflicts is address conflict detection. It lets a VIP into a group once nobody else
// answers for it, or the group's master does. A claim is never taken back, so probing
// cannot delay a failover or withdraw a VIP.
type conflicts struct {
	verdicts map[claim]verdict
	// pending are the claims to probe, by link.
	pending map[string][]claim
	links   map[string]probing
}

type probing struct {
	running   bool
	notBefore time.Time
}

// filter returns the groups with only their granted VIPs, and notes the rest as
// pending. decided means that each VIP is granted or known to be stuck.
func (c conflicts) filter(groups []Group, links []model.Link) (next conflicts, granted []Group, problems []problem.Problem, decided bool) {
	next, decided = conflicts{map[claim]verdict{}, map[string][]claim{}, c.links}, true
	for _, g := range groups {
		all, link := g.Addresses, g.ID.Interface
		up := slices.ContainsFunc(links, func(l model.Link) bool { return l.Name == link && l.Up })
		g.Addresses = nil
		for _, addr := range all {
			key := claim{addr, g.ID, g.Anchor, g.Source.IsValid()}
			v := c.verdicts[key]
			if next.verdicts[key] = v; v.granted {
				g.Addresses = append(g.Addresses, addr)
			}
			switch troubled := v.problem != (problem.Problem{}); {
			case !up: // silence on a dead link proves nothing
				problems = append(problems, problem.New(problem.LinkMissing, addr, "this node cannot hold it: interface %s is down; check the link", link))
			case !v.granted || troubled:
				next.pending[link] = append(next.pending[link], key)
				if v.probes >= probesBeforeReport {
					problems = append(problems, v.problem)
				} else if !v.granted {
					decided = false
				}
			}
		}
		if len(g.Addresses) > 0 {
			granted = append(granted, g)
		}
	}
	return next, granted, problems, decided
}

// start returns a Probe for each link that has pending claims and has rested.
func (c conflicts) start(speakers []Speaker, now time.Time) (_ conflicts, probes []Probe) {
	for link, claims := range c.pending {
		if c.links[link].running || now.Before(c.links[link].notBefore) {
			continue
		}
		p := Probe{Link: link, claims: claims}
		for _, key := range claims {
			p.Addresses = append(p.Addresses, key.address)
		}
		for _, s := range speakers { // An advert gives the master's address, and the probe its MAC address.
			if s.Group.Interface == link {
				p.speakers, p.Addresses = append(p.speakers, s), append(p.Addresses, s.Source)
			}
		}
		slices.SortFunc(p.Addresses, netip.Addr.Compare)
		p.Addresses = slices.Compact(p.Addresses)
		probes, c.links = append(probes, p), maps.Clone(c.links)
		put(&c.links, link, probing{running: true})
	}
	return c, probes
}

// judge takes in the Probes that have ended.
func (c conflicts) judge(in *Inputs, links receptions, now time.Time) conflicts {
	if len(in.Probed) == 0 {
		return c
	}
	c.verdicts, c.links = maps.Clone(c.verdicts), maps.Clone(c.links)
	for _, p := range in.Probed {
		old := slices.DeleteFunc(slices.Clone(p.speakers), func(s Speaker) bool { return !in.isPredecessor(s) })
		var rest probing
		for _, key := range p.claims {
			if v, wanted := c.verdicts[key]; wanted && !p.LinkDown && links[p.Link].deaf == 0 {
				if c.verdicts[key] = v.after(p, key, old, in.Succeeds); c.verdicts[key].probes >= probesBeforeReport {
					rest.notBefore = now.Add(probePause)
				}
			}
		}
		c.links[p.Link] = rest
	}
	return c
}

// after returns the verdict after one more Probe. The old speakers are predecessors, which count as the group's master.
func (v verdict) after(p Probe, key claim, old []Speaker, succeeds bool) verdict {
	v.probes++
	if err := p.Answers[key.address].Err; err != nil {
		v.problem = problem.New(problem.ProbeFailed, key.address, "cannot probe %s (%v); fix the link, or pass --probe-addresses=false", p.Link, err)
		return v
	}
	var masters []string
	for _, s := range p.speakers {
		// keepalived hears only adverts of its own mode.
		if s.Group == key.group && s.Advertises == key.anchor && s.Multicast != key.unicast || slices.Contains(old, s) {
			masters = append(masters, p.Answers[s.Source].MACs...)
		}
	}
	all := p.Answers[key.address].MACs
	others := slices.DeleteFunc(slices.Clone(all), func(mac string) bool { return slices.Contains(masters, mac) })
	slices.Sort(others)
	if v.quiet++; len(all) > 0 {
		v.quiet = 0
	}
	switch inService := v.granted || len(others) < len(all); {
	case succeeds && !inService && len(all) == 0 && v.problem.Code == problem.AddressInUse && v.quiet < oldTakeoverProbes && len(old) == 0:
		// Its holder's adverts do not reach us, so only time can tell that it has no backup.
	case len(others) == 0:
		return verdict{granted: true}
	case inService:
		v.granted = true
		v.problem = problem.New(problem.AddressInUse, key.address,
			"%s answers for it on %s beside its holder; take the address off that machine", strings.Join(others, " and "), p.Link)
	default:
		v.problem = problem.New(problem.AddressInUse, key.address,
			"not claimed while %s answers for it on %s; free the address, or if that is a peer, let VRRP (IP protocol 112) through",
			strings.Join(others, " and "), p.Link)
	}
	return v
}
