package simulator

import (
	"net/netip"
	"slices"
	"time"

	"github.com/lbctl/lbctl/internal/linux/lan"
	"github.com/lbctl/lbctl/internal/model"
)

// client is a machine on the LAN that runs no agent. Each part of a partition has it.
var client = netip.MustParseAddr("192.0.2.200")

// answers reports whether one ping gets its answer.
func (a *agent) answers(addr netip.Addr) bool {
	if addr == client {
		return a.online() && a.deaf == 0 && !slices.Contains([]bool{a.loses(), a.loses()}, true) // there and back
	}
	return a.passes(a.machine, a.at(addr)) && a.passes(a.at(addr), a.machine)
}

// pinger implements vrrp.Pinger.
type pinger struct {
	*agent
	answered map[netip.Addr]int
}

func (p *pinger) Send(addr netip.Addr) {
	p.Lock()
	defer p.Unlock()
	if p.answered == nil {
		p.answered = map[netip.Addr]int{}
	}
	if p.answers(addr) {
		p.answered[addr]++
	}
}

func (p *pinger) Answers() (answered map[netip.Addr]int) {
	answered, p.answered = p.answered, nil
	return answered
}

func (*pinger) Close() {}

func (*agent) Neighbours(string, []netip.Addr, int) []netip.Addr { return []netip.Addr{client} }

func (*agent) Announce(string, []netip.Addr) error { return nil }

func (a *agent) Listen(_ string, peers []netip.Addr) (r lan.Reception, _ error) {
	r.Asked = len(peers) + 1
	for _, wait := range []time.Duration{70 * ms, 245 * ms} {
		time.Sleep(wait)
		a.enter()
		r.Answered = a.online() && a.deaf == 0
		if a.Unlock(); r.Answered {
			return r, nil
		}
	}
	r.Silent = true
	return r, nil
}

// symptoms stands for the probes of package health. The faults include the time that those take.
func (a *agent) symptoms() (found []model.Symptom) {
	a.Lock()
	defer a.Unlock()
	if a.podsLost > 0 {
		found = append(found, model.PodsLost)
	}
	if a.conntrackFull > 0 {
		found = append(found, model.ConntrackFull)
	}
	return found
}
