package config

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/lbctl/lbctl/internal/model"
)

const (
	maxPeers, maxAdvertisements, maxCommunities = 256, 256, 64
	// defaultListenPort leaves 179 to a CNI's own speaker.
	defaultListenPort = 1790
)

// bgp leaves out the bad entries. A fault outside them makes all peers bad.
func (r *reader) bgp(n *yaml.Node) (b model.BGP) {
	var (
		faults                = len(r.errors)
		peers, advertisements []*yaml.Node
		base                  = model.BGPPeer{SessionOptions: model.SessionOptions{Port: 179, ListenPort: defaultListenPort, HoldTime: 90 * time.Second, ConnectTime: 5 * time.Second}}
	)
	r.mapping(n, "asn: 64512", fields{
		"asn":            nodeValue(r, &base.LocalASN, parseASN),
		"routerID":       nodeValue(r, &base.RouterID, parseRouterID),
		"listenPort":     one(r, &base.ListenPort, parsePort),
		"peers":          func(n *yaml.Node) { peers = items(n) },
		"advertisements": func(n *yaml.Node) { advertisements = items(n) },
	})
	if len(peers) > maxPeers || len(advertisements) > maxAdvertisements {
		r.fail(n, "more than %d peers or %d advertisements; have one entry take its address from a label of each node", maxPeers, maxAdvertisements)
		peers, advertisements = nil, nil
	}
	sound := len(r.errors) == faults
	for _, n := range peers {
		before := len(r.errors)
		if peer := r.peer(n, base, sound); len(r.errors) == before && sound {
			b.Peers = append(b.Peers, peer)
		}
	}
	for _, n := range advertisements {
		before := len(r.errors)
		if a := r.advertisement(n); len(r.errors) == before {
			b.Advertisements = append(b.Advertisements, a)
		}
	}
	for i := faults; i < len(r.errors); i++ {
		r.errors[i].BGP = true
	}
	return b
}

func (r *reader) peer(n *yaml.Node, p model.BGPPeer, check bool) model.BGPPeer {
	faults := len(r.errors)
	given := r.mapping(n, "{address: 192.0.2.254, asn: 64513}", fields{
		"name":            one(r, &p.Name, parsePeerName),
		"address":         nodeValue(r, &p.Address, parsePeerAddress),
		"interface":       one(r, &p.Interface, parseInterface),
		"asn":             nodeValue(r, &p.ASN, parsePeerASN),
		"localASN":        nodeValue(r, &p.LocalASN, parseASN),
		"sourceAddress":   nodeValue(r, &p.SourceAddress, parseAddress),
		"routerID":        nodeValue(r, &p.RouterID, parseRouterID),
		"nodes":           many(r, &p.Nodes.Names, parseNodeName),
		"nodeSelectors":   r.selectors(&p.Nodes.Selectors),
		"port":            one(r, &p.Port, parsePort),
		"multihop":        one(r, &p.Multihop, parseBool),
		"vrf":             one(r, &p.VRF, parseInterface),
		"family":          one(r, &p.Family, parseFamily),
		"holdTime":        one(r, &p.HoldTime, seconds(3)),
		"keepaliveTime":   one(r, &p.KeepaliveTime, seconds(1)),
		"connectTime":     one(r, &p.ConnectTime, seconds(1)),
		"passwordFile":    one(r, &p.PasswordFile, parsePasswordFile),
		"gracefulRestart": one(r, &p.GracefulRestart, parseBool),
		"bfd":             func(n *yaml.Node) { p.BFD = r.bfd(n) },
	})
	p.Name = cmp.Or(p.Name, p.Address.Text, p.Address.Label, p.Address.Annotation, p.Interface)
	p.KeepaliveTime = cmp.Or(p.KeepaliveTime, (p.HoldTime / 3).Truncate(time.Second))
	twice := slices.Contains(r.peers, p.Name)
	r.peers = append(r.peers, p.Name)
	switch {
	case len(r.errors) > faults || !check:
	case !given["address"] && !given["interface"]:
		r.fail(n, "this peer has no address; add one, or for an unnumbered peer its interface")
	case !given["asn"]:
		r.fail(n, "peer %s has no asn; add the router's, or internal or external", p.Name)
	case p.LocalASN == model.NodeValue{}:
		r.fail(n, "peer %s needs the nodes' own ASN; set asn under bgp, or the peer's localASN", p.Name)
	case twice:
		r.fail(n, "there is already a peer %q; remove one, or give each a name", p.Name)
	case p.KeepaliveTime > p.HoldTime/2:
		r.fail(n, "peer %s has a keepaliveTime of over half its holdTime, %s; make it a third of that", p.Name, p.HoldTime)
	case p.GracefulRestart && p.BFD != model.BFD{}:
		r.fail(n, "peer %s has both gracefulRestart and bfd, and BFD drops the routes at each restart; choose one", p.Name)
	case p.Interface != "" && (p.Multihop || given["sourceAddress"]):
		r.fail(n, "peer %s has an interface, so the session uses link-local addresses; remove multihop and sourceAddress", p.Name)
	default:
		if err := checkAddresses(p); err != nil {
			r.fail(n, "peer %s: %v", p.Name, err)
		}
	}
	return p
}

// bfd reads "bfd: true" or the timers.
func (r *reader) bfd(n *yaml.Node) model.BFD {
	b, on := model.BFD{Multiplier: 3}, true
	interval := 100 * time.Millisecond
	if n.Kind == yaml.ScalarNode {
		one(r, &on, parseBool)(n)
	} else {
		r.mapping(n, "interval: 100ms", fields{
			"interval":         one(r, &interval, parseBFDInterval),
			"receiveInterval":  one(r, &b.ReceiveInterval, parseBFDInterval),
			"transmitInterval": one(r, &b.TransmitInterval, parseBFDInterval),
			"multiplier":       one(r, &b.Multiplier, upTo("multiplier", 255)),
			"passive":          one(r, &b.Passive, parseBool),
		})
	}
	if b.ReceiveInterval, b.TransmitInterval = cmp.Or(b.ReceiveInterval, interval), cmp.Or(b.TransmitInterval, interval); !on {
		return model.BFD{}
	}
	return b
}

func (r *reader) advertisement(n *yaml.Node) (a model.Advertisement) {
	faults := len(r.errors)
	given := r.mapping(n, "name: public", fields{
		"name":                one(r, &a.Name, parseObjectName),
		"peers":               many(r, &a.Peers, listedIn(r.peers, "peer")),
		"communities":         many(r, &a.Communities, parseCommunity),
		"localPreference":     one(r, &a.LocalPreference, parseMetric),
		"med":                 one(r, &a.MED, parseMetric),
		"prepend":             one(r, &a.Prepend, upTo("count", 16)),
		"aggregationLength":   one(r, &a.AggregationLength, upTo("prefix length", 32)),
		"aggregationLengthV6": one(r, &a.AggregationLengthV6, upTo("prefix length", 128)),
		"weighted":            one(r, &a.Weighted, parseBool),
	})
	switch {
	case len(r.errors) > faults:
	case !given["name"]:
		r.fail(n, "this advertisement has no name; add one, and list it under a VIP's or a pool's advertisements")
	case slices.Contains(r.advertisements, a.Name):
		r.fail(n, "there is already an advertisement %q; rename one", a.Name)
	case len(a.Communities) > maxCommunities:
		r.fail(n, "advertisement %s has more than %d communities; remove some", a.Name, maxCommunities)
	}
	r.advertisements = append(r.advertisements, a.Name)
	return a
}

// checkAdvertisements reports those of a VIP or a pool that is not announced by BGP.
func (r *reader) checkAdvertisements(n *yaml.Node, announce model.Announce, names []string) {
	if len(names) > 0 && !announce.Routes() {
		r.fail(n, "advertisements are for BGP; add announce: bgp, or remove them")
	}
}

// checkAggregates reports one that has more addresses than the pool, and so would draw others' traffic.
func (r *reader) checkAggregates(n *yaml.Node, p model.Pool, all []model.Advertisement) {
	for _, ipv4 := range []bool{true, false} {
		family := model.Pool{Ranges: slices.DeleteFunc(slices.Clone(p.Ranges), func(r model.Range) bool { return r.First.Is4() != ipv4 })}
		for _, a := range all {
			if len(family.Ranges) == 0 || !slices.Contains(p.Offered(), a.Name) {
				continue
			}
			prefix := a.Prefix(family.Ranges[0].First)
			if (model.Pool{Ranges: []model.Range{model.RangeOf(prefix)}}).Size() > family.Size()+float64(len(p.Edges)) {
				r.fail(n, "advertisement %s would announce %s, which is larger than the pool; make its aggregation length longer", a.Name, prefix)
			}
		}
	}
}

func listedIn(names []string, what string) func(string) (string, error) {
	return func(text string) (string, error) {
		switch {
		case slices.Contains(names, text):
			return text, nil
		case len(names) == 0:
			return "", fmt.Errorf("there is no %s %s; list it under bgp", what, quote(text))
		}
		return "", fmt.Errorf("there is no %s %s under bgp; %s", what, quote(text), advise(text, names))
	}
}

// joinBGP adds the entries of second whose names first lacks, and names the others.
func joinBGP(first, second model.BGP) (joined model.BGP, clashes []string) {
	var more []string
	joined.Peers, clashes = joinNamed(first.Peers, second.Peers, func(p model.BGPPeer) string { return "peer " + p.Name })
	joined.Advertisements, more = joinNamed(first.Advertisements, second.Advertisements, func(a model.Advertisement) string { return "advertisement " + a.Name })
	return joined, append(clashes, more...)
}

func joinNamed[T any](first, second []T, name func(T) string) (joined []T, clashes []string) {
	taken := map[string]bool{}
	for _, item := range slices.Concat(first, second) {
		if taken[name(item)] {
			clashes = append(clashes, name(item))
		} else {
			joined, taken[name(item)] = append(joined, item), true
		}
	}
	return joined, clashes
}
