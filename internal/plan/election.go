package plan

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"

	"github.com/lbctl/lbctl/internal/model"
	"github.com/lbctl/lbctl/internal/model/problem"
	"github.com/lbctl/lbctl/pkg/keepalived"
)

// Peer is what a node's elections depend on in a neighbour.
type Peer struct {
	model.Peer
	// Subnets are its addresses on each of its links, as it last reported them.
	Subnets [][]netip.Prefix
}

// Has reports whether addr is one of the peer's.
func (p Peer) Has(addr netip.Addr) bool {
	return slices.Contains(p.Addresses, addr) || model.Link{Addresses: slices.Concat(p.Subnets...)}.Has(addr)
}

// ElectionInputs is what a node's VRRP instances depend on.
type ElectionInputs struct {
	Settings      Settings
	Node          string
	NodeAddresses []netip.Addr
	Links         []model.Link
	Peers         []Peer
	VIPs          []model.Candidate
}

// Election is the wanted VRRP instances, one for each link and group that has
// a VIP.
type Election struct {
	Instances []keepalived.Instance
	Problems  []problem.Problem

	// A link that loses its addresses for a while must not send its VIPs to
	// another link, or its elections to another family: the neighbours would
	// not follow. So the next plan needs to know:
	onSubnet map[netip.Addr]string // the link whose subnet had the VIP
	hadIPv4  map[string]bool
}

// Elect plans this node's instances, given the last plan.
func Elect(in ElectionInputs, last Election) Election {
	e := Election{onSubnet: map[netip.Addr]string{}, hadIPv4: map[string]bool{}}
	maps.Copy(e.hadIPv4, last.hadIPv4)
	instances := map[keepalived.ID]keepalived.Instance{}
	in.Links = slices.Clone(in.Links)
	for i, link := range in.Links { // Looking through the held VIPs for each VIP would take their number squared.
		in.Links[i].Addresses = slices.DeleteFunc(slices.Clone(link.Addresses), func(p netip.Prefix) bool { return p.IsSingleIP() && !slices.Contains(in.NodeAddresses, p.Addr()) })
	}
	for _, vip := range in.VIPs {
		link, err := e.place(vip, in, last)
		id := keepalived.ID{Interface: link.Name, VRID: cmp.Or(vip.VRID, in.Settings.VRID(vip.Address))}
		instance, exists := instances[id]
		if err == nil && !exists {
			instance, err = e.instance(id, link, in)
		}
		if err != nil {
			e.Problems = append(e.Problems, problem.New(problem.LinkMissing, vip.Address, "this node cannot hold it: %v", err))
			continue
		}
		instance.Addresses = append(instance.Addresses, vip.Address)
		instances[id] = instance
	}
	e.Instances = slices.SortedFunc(maps.Values(instances), func(a, b keepalived.Instance) int {
		return cmp.Or(cmp.Compare(a.ID.Interface, b.ID.Interface), cmp.Compare(a.ID.VRID, b.ID.VRID))
	})
	return e
}

// place chooses a VIP's link.
func (e *Election) place(vip model.Candidate, in ElectionInputs, last Election) (model.Link, error) {
	name := vip.Interface
	if name == "" {
		if name = cmp.Or(linkOnSubnet(vip.Address, in.Links), last.onSubnet[vip.Address]); name != "" {
			e.onSubnet[vip.Address] = name
		}
	}
	if name != "" {
		if link, found := findLink(in.Links, func(l model.Link) bool { return l.Name == name }); found {
			return link, nil
		}
		return model.Link{}, fmt.Errorf("there is no interface %s; create it, or correct the VIP's interface or --interface", name)
	}

	link, found := findLink(in.Links, func(l model.Link) bool { return slices.ContainsFunc(in.NodeAddresses, l.Has) })
	if !found && len(in.NodeAddresses) == 0 {
		link, found = findLink(in.Links, func(l model.Link) bool { return l.DefaultRoute })
	}
	if !found {
		return link, errors.New("no link is on its subnet or has the node's address; set the VIP's interface or --interface")
	}
	for _, peer := range in.Peers {
		for _, subnets := range peer.Subnets {
			if onAny(subnets, vip.Address) && !model.Overlap(subnets, link.Subnets()) {
				return link, errors.New("neighbours have a link on its subnet and this node has none; add the link, or set the VIP's interface")
			}
		}
	}
	return link, nil
}

// linkOnSubnet names the link with the narrowest subnet that has addr.
func linkOnSubnet(addr netip.Addr, links []model.Link) (name string) {
	bits := -1
	for _, link := range links {
		for _, subnet := range link.Addresses {
			if !subnet.IsSingleIP() && subnet.Contains(addr) && subnet.Bits() > bits {
				name, bits = link.Name, subnet.Bits()
			}
		}
	}
	return name
}

func findLink(links []model.Link, match func(model.Link) bool) (model.Link, bool) {
	if i := slices.IndexFunc(links, match); i >= 0 {
		return links[i], true
	}
	return model.Link{}, false
}

func onAny(subnets []netip.Prefix, addr netip.Addr) bool {
	return slices.ContainsFunc(subnets, func(p netip.Prefix) bool { return p.Contains(addr) })
}

// instance returns a group's instance, with no addresses yet.
func (e *Election) instance(id keepalived.ID, link model.Link, in ElectionInputs) (keepalived.Instance, error) {
	if !keepalived.ValidInterface(link.Name) {
		return keepalived.Instance{}, fmt.Errorf("keepalived cannot use an interface named %q; rename it", link.Name)
	}
	own := slices.DeleteFunc(slices.Clone(in.NodeAddresses), func(a netip.Addr) bool { return !link.Has(a) })
	if speaker(own, link.Subnets(), true).IsValid() {
		e.hadIPv4[link.Name] = true
	}
	ipv4 := e.hadIPv4[link.Name]
	instance := keepalived.Instance{
		ID: id, Priority: Priority(in.Node, id.VRID), Interval: in.Settings.Interval, Anchor: in.Settings.Anchor(id.VRID, ipv4),
	}
	if !in.Settings.Unicast {
		return instance, nil
	}
	if instance.Source = speaker(own, link.Subnets(), ipv4); !instance.Source.IsValid() {
		return instance, fmt.Errorf("interface %s has no address to send unicast adverts from; give it one", link.Name)
	}
	for _, peer := range in.Peers {
		if addr := peer.addressOn(link, len(own) > 0, ipv4); addr.IsValid() {
			instance.Peers = append(instance.Peers, addr)
		}
	}
	slices.SortFunc(instance.Peers, netip.Addr.Compare)
	return instance, nil
}

// speaker returns the address with which a node speaks on a link: one of the
// Node's own if it has one there, else the link's first.
func speaker(own []netip.Addr, subnets []netip.Prefix, ipv4 bool) netip.Addr {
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

// addressOn returns the peer's speaker on one of our links. Node addresses need
// no shared subnet: they reach each other over the main link.
func (p Peer) addressOn(link model.Link, main, ipv4 bool) netip.Addr {
	ours := link.Subnets()
	own := slices.DeleteFunc(slices.Clone(p.Addresses), func(a netip.Addr) bool { return !onAny(ours, a) })
	var theirs []netip.Prefix
	if i := slices.IndexFunc(p.Subnets, func(s []netip.Prefix) bool { return model.Overlap(s, ours) }); i >= 0 {
		theirs = p.Subnets[i]
	}
	if addr := speaker(own, theirs, ipv4); addr.IsValid() || !main {
		return addr
	}
	return speaker(p.Addresses, nil, ipv4)
}
