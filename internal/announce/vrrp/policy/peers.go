package policy

import (
	"net/netip"
	"slices"
	"strings"

	"github.com/lbctl/lbctl/internal/model"
)

// Peer is what a node's groups depend on in another node.
type Peer struct {
	model.Peer
	// Subnets are its addresses on each of its links, as it last reported them.
	Subnets [][]netip.Prefix
}

func peerOf(state model.PeerState) Peer {
	p := Peer{Peer: state.Peer}
	for _, link := range state.Last.Links {
		p.Subnets = append(p.Subnets, link.Subnets)
	}
	return p
}

func peersOf(states []model.PeerState) []Peer {
	peers := make([]Peer, len(states))
	for i, state := range states {
		peers[i] = peerOf(state)
	}
	return peers
}

// is reports whether p is what peerOf would make of state.
func (p Peer) is(state model.PeerState) bool {
	return p.Name == state.Name && slices.Equal(p.Addresses, state.Addresses) &&
		slices.EqualFunc(p.Subnets, state.Last.Links, func(subnets []netip.Prefix, l model.LinkReport) bool { return slices.Equal(subnets, l.Subnets) })
}

func (p Peer) compare(name string) int { return strings.Compare(p.Name, name) }

func (p Peer) has(addr netip.Addr) bool {
	return slices.Contains(p.Addresses, addr) || model.Link{Addresses: slices.Concat(p.Subnets...)}.Has(addr)
}

func (in *Inputs) hasPeer(addr netip.Addr) bool {
	return slices.ContainsFunc(in.PeerStates, func(p model.PeerState) bool { return peerOf(p).has(addr) })
}

// sourceAddress returns the address with which a node speaks on a link: one of the
// Node's own if it has one there, else the link's first.
func sourceAddress(own []netip.Addr, subnets []netip.Prefix, ipv4 bool) netip.Addr {
	for _, addr := range own {
		if addr.Is4() == ipv4 {
			return addr
		}
	}
	for _, subnet := range subnets {
		if subnet.Addr().Is4() == ipv4 {
			return subnet.Addr()
		}
	}
	return netip.Addr{}
}

// addressOn returns the peer's sourceAddress on one of our links. Node addresses need
// no shared subnet: they reach each other over the main link.
func (p Peer) addressOn(link model.Link, main, ipv4 bool) netip.Addr {
	ours := link.Subnets()
	own := slices.DeleteFunc(slices.Clone(p.Addresses), func(a netip.Addr) bool { return !onAny(ours, a) })
	var theirs []netip.Prefix
	if i := slices.IndexFunc(p.Subnets, func(s []netip.Prefix) bool { return model.Overlap(s, ours) }); i >= 0 {
		theirs = p.Subnets[i]
	}
	if addr := sourceAddress(own, theirs, ipv4); addr.IsValid() || !main {
		return addr
	}
	return sourceAddress(p.Addresses, nil, ipv4)
}
