package vrrp

import (
	"maps"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/lbctl/lbctl/internal/linux/lan"
	"github.com/lbctl/lbctl/internal/model"
	"github.com/lbctl/lbctl/internal/model/problem"
	"github.com/lbctl/lbctl/pkg/keepalived"
)

const (
	// probePause is the rest between probes of a link that has VIPs waiting.
	probePause = 300 * time.Millisecond
	// A first probe can miss the master's adverts, or find the link not quite
	// up, so only a later one is worth reporting.
	probesBeforeReport = 2
)

// claim is a VIP in one election.
type claim struct {
	address netip.Addr
	id      keepalived.ID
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

// claims lets a VIP into a group once nobody else answers for it, or the
// group's master does. A claim is never taken back, so probing cannot delay a
// failover or withdraw a VIP.
type claims struct {
	probe    func(link string, addresses []netip.Addr) lan.Answers
	speakers func() []lan.Speaker
	onResult func()
	// quietProbes is how many it takes until an address that was in use counts as free.
	quietProbes int

	mu       sync.Mutex
	verdicts map[claim]verdict
	probing  map[string]bool // by link
}

func newClaims(probe func(string, []netip.Addr) lan.Answers, speakers func() []lan.Speaker, onResult func()) *claims {
	return &claims{probe: probe, speakers: speakers, onResult: onResult, probing: map[string]bool{}}
}

// filter returns the instances with only their granted VIPs, and starts probes
// for the rest. settled means that each VIP is granted or known to be stuck.
// A predecessor counts as the group's master.
func (c *claims) filter(instances []keepalived.Instance, links []model.Link, predecessor func(lan.Speaker) bool) (granted []keepalived.Instance, problems []problem.Problem, settled bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	up := map[string]bool{}
	for _, link := range links {
		up[link.Name] = link.Up
	}
	settled = true
	verdicts, pending := map[claim]verdict{}, map[string][]claim{}
	for _, in := range instances {
		all, link := in.Addresses, in.ID.Interface
		in.Addresses = nil
		for _, addr := range all {
			key := claim{addr, in.ID, in.Anchor, in.Source.IsValid()}
			v := c.verdicts[key]
			verdicts[key] = v
			if v.granted {
				in.Addresses = append(in.Addresses, addr)
			}
			switch troubled := v.problem != (problem.Problem{}); {
			case !up[link]: // silence on a dead link proves nothing
				problems = append(problems, problem.New(problem.LinkMissing, addr, "this node cannot hold it: interface %s is down; check the link", link))
			case !v.granted || troubled:
				pending[link] = append(pending[link], key)
				if v.probes >= probesBeforeReport {
					problems = append(problems, v.problem)
				} else if !v.granted {
					settled = false
				}
			}
		}
		if len(in.Addresses) > 0 {
			granted = append(granted, in)
		}
	}
	c.verdicts = verdicts
	for link, keys := range pending {
		if !c.probing[link] {
			c.probing[link] = true
			go c.run(link, keys, predecessor)
		}
	}
	return granted, problems, settled
}

// busy reports whether any claim is still to be probed again.
func (c *claims) busy() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, v := range c.verdicts {
		if !v.granted || v.problem != (problem.Problem{}) {
			return true
		}
	}
	return false
}

// run probes one link once.
func (c *claims) run(link string, keys []claim, predecessor func(lan.Speaker) bool) {
	// An advert gives the master's address, and the probe its MAC address.
	asked := map[netip.Addr]bool{}
	for _, key := range keys {
		asked[key.address] = true
	}
	speakers := slices.DeleteFunc(c.speakers(), func(s lan.Speaker) bool { return s.Link != link })
	for _, s := range speakers {
		asked[s.Source] = true
	}
	answers := c.probe(link, slices.Collect(maps.Keys(asked)))

	c.mu.Lock()
	again := false
	for _, key := range keys {
		if v, wanted := c.verdicts[key]; wanted {
			v = c.judge(key, v, speakers, predecessor, answers)
			c.verdicts[key] = v
			again = again || v.probes >= probesBeforeReport
		}
	}
	c.mu.Unlock()
	if again {
		c.onResult()
		time.Sleep(probePause)
	}
	c.mu.Lock()
	delete(c.probing, link)
	c.mu.Unlock()
	c.onResult()
}

func (c *claims) judge(key claim, v verdict, speakers []lan.Speaker, predecessor func(lan.Speaker) bool, answers lan.Answers) verdict {
	v.probes++
	if err := answers[key.address].Err; err != nil {
		v.problem = problem.New(problem.ProbeFailed, key.address, "cannot probe %s (%v); fix the link, or pass --probe-addresses=false", key.id.Interface, err)
		return v
	}
	var masters []string
	for _, s := range speakers {
		// keepalived hears only adverts of its own mode.
		if s.VRID == key.id.VRID && s.Advertises == key.anchor && s.Multicast != key.unicast || predecessor(s) {
			masters = append(masters, answers[s.Source].MACs...)
		}
	}
	all := answers[key.address].MACs
	others := slices.DeleteFunc(slices.Clone(all), func(mac string) bool { return slices.Contains(masters, mac) })
	slices.Sort(others)
	if v.quiet++; len(all) > 0 {
		v.quiet = 0
	}
	switch inService := v.granted || len(others) < len(all); {
	case !inService && len(all) == 0 && v.problem.Code == problem.AddressInUse && v.quiet < c.quietProbes && !slices.ContainsFunc(speakers, predecessor):
		// Its holder's adverts do not reach us, so only time can tell that it has no backup.
	case len(others) == 0:
		return verdict{granted: true}
	case inService:
		v.granted = true
		v.problem = problem.New(problem.AddressInUse, key.address,
			"%s answers for it on %s beside its holder; take the address off that machine", strings.Join(others, " and "), key.id.Interface)
	default:
		v.problem = problem.New(problem.AddressInUse, key.address,
			"not claimed while %s answers for it on %s; free the address, or if that is a neighbour, let VRRP (IP protocol 112) through",
			strings.Join(others, " and "), key.id.Interface)
	}
	return v
}
