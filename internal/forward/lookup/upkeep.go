package lookup

import (
	"context"
	"net/netip"
	"time"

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
	peers := f.Peers.Peers()
	f.questions.notePeers(peers)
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
// this node, and for a node that has gone. Any that is still open is looked up again, or reset if it has died.
func (f *Finder) forget(ports []*model.Port, peers []model.PeerState) error {
	serving, gone, lost := f.Serving(), map[string]bool{}, map[string][]netip.Addr{}
	for _, peer := range peers {
		if gone[peer.Name] = peer.Met && time.Since(peer.HeardAt) > goneAfter; gone[peer.Name] && !f.gone[peer.Name] {
			lost[peer.Name] = peer.Addresses
		}
	}
	var keys []ipvs.Key
	left, dead := map[ipvs.Key]bool{}, map[netip.Addr]bool{}
	for _, p := range ports {
		key, ails := ipvs.Key{Protocol: ipvs.TCP, Address: p.Key.Address}, false
		for _, b := range p.Backends {
			if addresses, isLost := lost[b.Node]; isLost && f.Dead(addresses[0]) {
				dead[b.Address.Addr()], ails = true, true
				dead[model.Node{Addresses: addresses}.AddressLike(b.Address.Addr())] = true
			}
		}
		if vip := p.Key.Address.Addr(); p.Key.Protocol == model.TCP && (ails || f.served[vip] && !serving[vip]) {
			keys, left[key] = append(keys, key), !serving[vip]
		}
	}
	for name, addresses := range lost { // One whose kernel still answers may yet die.
		gone[name] = f.Dead(addresses[0])
	}
	f.served, f.gone = serving, gone
	if len(keys) == 0 {
		return nil
	}
	return f.Forget(keys, func(key ipvs.Key, to netip.AddrPort, d ipvs.DestinationReading) bool {
		return dead[to.Addr()] || d.Direct && left[key]
	})
}
