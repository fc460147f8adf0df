package importer

import (
	"cmp"
	"fmt"

	"go.yaml.in/yaml/v3"

	"github.com/lbctl/lbctl/internal/model"
)

// oldConfig is that of MetalLB before 0.13.
type oldConfig struct {
	Pools []struct {
		Name, Protocol string
		Addresses      []string
		AutoAssign     *bool `yaml:"auto-assign"`
		AvoidBuggyIPs  bool  `yaml:"avoid-buggy-ips"`
		Advertisements []struct {
			Length      int `yaml:"aggregation-length"`
			LengthV6    int `yaml:"aggregation-length-v6"`
			LocalPref   uint32
			Communities []string
		} `yaml:"bgp-advertisements"`
		Rest unread `yaml:",inline"`
	} `yaml:"address-pools"`
	Peers []struct {
		Address       string     `yaml:"peer-address"`
		PeerASN       uint32     `yaml:"peer-asn"`
		MyASN         uint32     `yaml:"my-asn"`
		Port          int        `yaml:"peer-port"`
		SourceAddress string     `yaml:"source-address"`
		HoldTime      string     `yaml:"hold-time"`
		KeepaliveTime string     `yaml:"keepalive-time"`
		RouterID      string     `yaml:"router-id"`
		Nodes         []selector `yaml:"node-selectors"`
		Profile       string     `yaml:"bfd-profile"`
		Multihop      bool       `yaml:"ebgp-multihop"`
		Password      string
		Rest          unread `yaml:",inline"`
	}
	Communities map[string]string `yaml:"bgp-communities"`
	Profiles    []struct {
		Name       string
		Receive    int    `yaml:"receive-interval"`
		Transmit   int    `yaml:"transmit-interval"`
		Multiplier int    `yaml:"detect-multiplier"`
		Passive    bool   `yaml:"passive-mode"`
		Rest       unread `yaml:",inline"`
	} `yaml:"bfd-profiles"`
	Rest unread `yaml:",inline"`
}

func (im *Importer) metalLBConfigMap(o object, text string) error {
	var file oldConfig
	im.recognized = true
	if err := yaml.Unmarshal([]byte(text), &file); err != nil {
		return fmt.Errorf("under the key config: %w", err)
	}
	im.noteRest(o, file.Rest)
	for _, p := range file.Pools {
		im.noteRest(fmt.Sprint(o, ", pool ", p.Name), p.Rest)
		out := pool{Name: p.Name, Addresses: withEdges(p.Addresses), AvoidBuggyIPs: p.AvoidBuggyIPs, OnRequest: !*cmp.Or(p.AutoAssign, new(true)), Announce: announceOf(p.Protocol), from: o, metalLB: true}
		for i, a := range p.Advertisements {
			spec := routeSpec{Name: fmt.Sprint(p.Name, "-", i+1), Communities: a.Communities, LocalPreference: a.LocalPref, AggregationLength: a.Length, AggregationLengthV6: a.LengthV6}
			im.routes, out.Advertisements = append(im.routes, bgpAdvertisement{spec, scope{Pools: []string{p.Name}}}), append(out.Advertisements, spec.Name)
		}
		im.pools = append(im.pools, out)
	}
	for i, p := range file.Peers {
		im.noteRest(fmt.Sprint(o, ", peer ", p.Address), p.Rest)
		im.addPeer(peer{
			Name: fmt.Sprint("peer", i+1), Address: p.Address, ASN: p.PeerASN, LocalASN: p.MyASN, SourceAddress: p.SourceAddress, RouterID: p.RouterID, Port: p.Port,
			Multihop: p.Multihop, HoldTime: timer(p.HoldTime), KeepaliveTime: timer(p.KeepaliveTime), NodeSelectors: texts(p.Nodes), from: o, profile: p.Profile,
		}, p.Password != "", "")
	}
	for _, p := range file.Profiles {
		im.addProfile(fmt.Sprint(o, ", BFD profile ", p.Name), p.Name, bfdProfile{p.Receive, p.Transmit, p.Multiplier, p.Passive, p.Rest})
	}
	for name, value := range file.Communities {
		put(&im.communities, name, value)
	}
	return nil
}

func announceOf(protocol string) model.Announce {
	if protocol == "bgp" {
		return model.ByBGP
	}
	return model.Layer2
}
