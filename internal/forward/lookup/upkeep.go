package lookup

import (
	"context"
	"errors"
	"maps"
	"net/netip"
	"slices"
	"time"

	"github.com/lbctl/lbctl/internal/linux/firewall"
	"github.com/lbctl/lbctl/internal/model"
	"github.com/lbctl/lbctl/internal/model/problem"
	"github.com/lbctl/lbctl/pkg/ipvs"
)

const upkeepPace = 500 * time.Millisecond

func (f *Finder) upkeep(ctx context.Context) {
	var ports []*model.Port
	for _, vip := range f.Plans() {
		for i := range vip.Ports {
			if p := &vip.Ports[i]; p.Tiers != nil {
				ports = append(ports, p)
			}
		}
	}
	if len(ports) == 0 { // The setting may be another program's.
		f.Problems.Set("lookups")
		return
	}
	peers := f.questions.readPeers()
	f.questions.tellResets(peers)
	f.questions.noteBackends(ports)
	why, err := whyGuess(ports, peers, time.Since(f.questions.startedAt) < goneAfter), f.open(ctx)
	if err != nil {
		why = "the node cannot look connections up: " + err.Error()
	}
	f.guesses.Store(&why)
	if failure := f.SetGuessing(why != ""); failure != nil {
		err = failure
	}
	if why == "" && err == nil {
		err = f.forget(ports, peers)
	}
	f.Problems.Report("lookups", problem.LookupsOff, "lookups", err)
}

// whyGuess says why IPVS must place unknown connections by its hash, or returns "". That is one setting for all ports.
func whyGuess(ports []*model.Port, peers []model.PeerState, starting bool) string {
	answers := map[string]bool{}
	for _, peer := range peers {
		answers[peer.Name] = peer.Last.Lookups || starting && !peer.Met
	}
	for _, p := range ports {
		if !p.Tiers.LooksUp {
			return p.Key.String() + " has the method DR"
		}
		for _, hop := range p.Tiers.Hops {
			if hop.Verdict == model.Open && !answers[hop.Node] {
				return hop.Node + " runs the first release, is not selected, or is cut off from the heartbeats"
			}
		}
	}
	return ""
}

// forget has IPVS forget where it has passed TCP connections on to, once that may be wrong: for a VIP that has left
// this node, and for a node that has died. Any that is still open is looked up again, or reset if it has died.
func (f *Finder) forget(ports []*model.Port, peers []model.PeerState) error {
	serving, dead, someDied := f.Serving(), map[string]bool{}, false
	for _, peer := range peers {
		dead[peer.Name] = f.questions.isGone(peer)
		someDied = someDied || dead[peer.Name] && !f.dead[peer.Name]
	}
	forgets := map[ipvs.Key]bool{}
	lives, again, overdue := map[netip.Addr]bool{}, map[ipvs.Key]time.Time{}, f.questions.overdue()
	for _, p := range ports {
		key, vip := ipvs.Key{Protocol: ipvs.TCP, Address: p.Key.Address}, p.Key.Address.Addr()
		switch due, waits := f.again[key]; {
		case p.Key.Protocol != model.TCP:
			continue
		case someDied || f.served[vip] && !serving[vip]:
			again[key] = time.Now().Add(patience) // The questions that are open now must have ended first.
		case !waits:
			continue
		case time.Now().Before(due) || overdue:
			again[key] = due
			continue
		}
		forgets[key] = true
		for _, b := range p.Backends {
			lives[b.Address.Addr()] = !dead[b.Node]
		}
		for _, hop := range p.Tiers.Hops {
			lives[hop.Via.Address.Addr()] = !dead[hop.Node]
		}
	}
	if f.served, f.dead, f.again = serving, dead, again; len(forgets) == 0 {
		return nil
	}
	members, err := f.Members()
	for _, m := range members { // A second tier with no backend of its own has passed connections on too.
		if m.Set == firewall.Second && forgets[ipvs.Key{Protocol: m.Key.Protocol, Address: m.Key.Address}] {
			forgets[m.Key] = true
		}
	}
	return errors.Join(err, f.Forget(slices.Collect(maps.Keys(forgets)), func(key ipvs.Key, to netip.AddrPort, d ipvs.DestinationReading) bool {
		alive, known := lives[to.Addr()] // One that is draining may be on any node.
		return known && !alive || d.Direct && (!known || !serving[key.Address.Addr()])
	}))
}
