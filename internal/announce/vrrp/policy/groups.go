package policy

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"regexp"
	"slices"
	"time"

	"github.com/lbctl/lbctl/internal/model"
	"github.com/lbctl/lbctl/internal/model/problem"
	"github.com/lbctl/lbctl/internal/model/status"
)

// plainInterface matches the names that keepalived's config can carry.
var plainInterface = regexp.MustCompile(`^[A-Za-z0-9_][A-Za-z0-9_.-]{0,14}$`)

// GroupID names one election.
type GroupID struct {
	Interface string
	VRID      uint8
}

// Group is one election on one link, and the VIPs that its master holds.
type Group struct {
	ID GroupID
	// LinkIndex and MAC are those of its link.
	LinkIndex int
	MAC       string
	Priority  uint8
	Interval  time.Duration
	// Anchor is the one address in the adverts.
	Anchor    netip.Addr
	Addresses []netip.Addr
	// Source, if set, makes the adverts unicast, from Source to Peers.
	Source netip.Addr
	Peers  []netip.Addr
}

// LayoutInputs is what a node's groups depend on.
type LayoutInputs struct {
	Settings      Settings
	Node          string
	NodeAddresses []netip.Addr
	Links         []model.Link
	// Interface is the link of VIPs that name none, or empty to choose.
	Interface string
	Peers     []Peer
	VIPs      []model.Candidate
}

// Layout has a Group for each link and VRID that has a VIP.
type Layout struct {
	Groups []Group
	// Barred marks the VRIDs in which the node takes no part. Their Groups serve only to clear the VIPs.
	Barred map[uint8]bool
	// OffSubnet has the link of each VIP that is in none of its subnets, and is not declared as routed.
	OffSubnet map[netip.Addr]string
	Problems  []problem.Problem

	// A link that loses its addresses for a while must not send its VIPs to
	// another link, or its elections to another family: the peers would
	// not follow. So the next plan needs to know:
	onSubnet map[netip.Addr]string // the link whose subnet had the VIP
	hadIPv4  map[string]bool
	// indexes has that of each link that VIPs go by the name of, to find it when it is renamed.
	indexes map[string]int
}

// Lay plans this node's groups, given the last plan.
func Lay(in LayoutInputs, last Layout) Layout {
	l := Layout{onSubnet: map[netip.Addr]string{}, hadIPv4: map[string]bool{}, indexes: map[string]int{}}
	maps.Copy(l.hadIPv4, last.hadIPv4)
	groups := map[GroupID]Group{}
	in.Links = slices.Clone(in.Links)
	for i, link := range in.Links { // Looking through the held VIPs for each VIP would take their number squared.
		in.Links[i].Addresses = slices.DeleteFunc(slices.Clone(link.Addresses), func(p netip.Prefix) bool { return p.IsSingleIP() && !slices.Contains(in.NodeAddresses, p.Addr()) })
	}
	for _, vip := range in.VIPs {
		link, err := l.place(vip, in, last)
		id := GroupID{Interface: link.Name, VRID: in.Settings.groupOf(vip)}
		group, exists := groups[id]
		if err == nil && !exists {
			group, err = l.group(id, link, vip.Placement, in)
		}
		if vip.Placement == model.Barred {
			put(&l.Barred, id.VRID, true)
		}
		if err == nil && !vip.Routed && !l.Barred[id.VRID] && offSubnet(vip.Address, link) {
			put(&l.OffSubnet, vip.Address, link.Name)
		}
		if err == nil {
			group.Addresses = append(group.Addresses, vip.Address)
			groups[id] = group
		} else if !l.Barred[id.VRID] {
			l.Problems = append(l.Problems, problem.New(problem.LinkMissing, vip.Address, "this node cannot hold it: %v", err))
		}
	}
	l.Groups = slices.SortedFunc(maps.Values(groups), func(a, b Group) int {
		return cmp.Or(cmp.Compare(a.ID.Interface, b.ID.Interface), cmp.Compare(a.ID.VRID, b.ID.VRID))
	})
	return l
}

// offSubnet cannot tell on a link with no subnet of the family, which need not be a fault.
func offSubnet(addr netip.Addr, link model.Link) bool {
	subnets := link.Subnets()
	return !onAny(subnets, addr) && slices.ContainsFunc(subnets, func(p netip.Prefix) bool { return p.Addr().Is4() == addr.Is4() })
}

// Warnings has one for all the OffSubnet VIPs, which may be a whole pool's.
func (l Layout) Warnings() []problem.Problem {
	if len(l.OffSubnet) == 0 {
		return nil
	}
	first := slices.MinFunc(slices.Collect(maps.Keys(l.OffSubnet)), netip.Addr.Compare)
	p := status.OffSubnet(first, l.OffSubnet[first])
	if len(l.OffSubnet) > 1 {
		p.Message += ". Other VIPs are like it"
	}
	return []problem.Problem{p}
}

// Elections returns the Groups in which the node takes part.
func (l Layout) Elections() []Group {
	return slices.DeleteFunc(slices.Clone(l.Groups), func(g Group) bool { return l.Barred[g.ID.VRID] })
}

// place chooses a VIP's link.
func (l *Layout) place(vip model.Candidate, in LayoutInputs, last Layout) (model.Link, error) {
	name := cmp.Or(vip.Interface, in.Interface)
	if name == "" {
		if name = cmp.Or(linkOnSubnet(vip.Address, in.Links), last.onSubnet[vip.Address]); name != "" {
			l.onSubnet[vip.Address] = name
		}
	}
	if name != "" {
		if link, found := l.follow(name, in.Links, last); found {
			return link, nil
		}
		return model.Link{}, fmt.Errorf("there is no interface %s; create it, or correct the VIP's interface or --interface", name)
	}

	link, found := findLink(in.Links, func(k model.Link) bool { return slices.ContainsFunc(in.NodeAddresses, k.Has) })
	if !found && len(in.NodeAddresses) == 0 {
		link, found = findLink(in.Links, func(k model.Link) bool { return k.DefaultRoute })
	}
	if !found {
		return link, errors.New("no link is on its subnet or has the node's address; set the VIP's interface or --interface")
	}
	for _, peer := range in.Peers {
		for _, subnets := range peer.Subnets {
			if onAny(subnets, vip.Address) && !model.Overlap(subnets, link.Subnets()) {
				return link, errors.New("peers have a link on its subnet and this node has none; add the link, or set the VIP's interface")
			}
		}
	}
	return link, nil
}

// follow returns the link that has a name, or had it. If that has become part of a bridge or a bond, it returns that.
func (l *Layout) follow(name string, links []model.Link, last Layout) (model.Link, bool) {
	withIndex := func(index int) (model.Link, bool) {
		return findLink(links, func(k model.Link) bool { return index != 0 && k.Index == index })
	}
	link, found := findLink(links, func(k model.Link) bool { return k.Name == name })
	if !found {
		link, found = withIndex(last.indexes[name])
	}
	l.indexes[name] = link.Index
	for len(link.Subnets()) == 0 { // One that keeps its addresses is in a VRF, and stays in use.
		master, enslaved := withIndex(link.Master)
		if !enslaved {
			break
		}
		link = master
	}
	return link, found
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

// group returns a Group with no addresses yet.
func (l *Layout) group(id GroupID, link model.Link, placement model.Placement, in LayoutInputs) (Group, error) {
	if !plainInterface.MatchString(link.Name) {
		return Group{}, fmt.Errorf("keepalived cannot use an interface named %q; rename it", link.Name)
	}
	own := slices.DeleteFunc(slices.Clone(in.NodeAddresses), func(a netip.Addr) bool { return !link.Has(a) })
	if sourceAddress(own, link.Subnets(), true).IsValid() {
		l.hadIPv4[link.Name] = true
	}
	ipv4 := l.hadIPv4[link.Name]
	group := Group{
		ID: id, LinkIndex: link.Index, MAC: link.MAC, Priority: placedPriority(Priority(in.Node, id.VRID), placement),
		Interval: in.Settings.Interval, Anchor: in.Settings.Anchor(id.VRID, ipv4),
	}
	if !in.Settings.Unicast {
		return group, nil
	}
	if group.Source = sourceAddress(own, link.Subnets(), ipv4); !group.Source.IsValid() {
		return group, fmt.Errorf("interface %s has no address to send unicast adverts from; give it one", link.Name)
	}
	for _, peer := range in.Peers {
		if addr := peer.addressOn(link, len(own) > 0, ipv4); addr.IsValid() {
			group.Peers = append(group.Peers, addr)
		}
	}
	slices.SortFunc(group.Peers, netip.Addr.Compare)
	return group, nil
}
