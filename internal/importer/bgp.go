package importer

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/lbctl/lbctl/internal/model"
)

// bgp is that section of lbctl's config.
type bgp struct {
	Peers          []peer      `yaml:"peers,omitempty"`
	Advertisements []routeSpec `yaml:"advertisements,omitempty"`
}

type peer struct {
	Name            string   `yaml:"name"`
	Address         string   `yaml:"address,omitempty"`
	Interface       string   `yaml:"interface,omitempty"`
	ASN             any      `yaml:"asn"`
	LocalASN        uint32   `yaml:"localASN"`
	SourceAddress   string   `yaml:"sourceAddress,omitempty"`
	RouterID        string   `yaml:"routerID,omitempty"`
	Port            int      `yaml:"port,omitempty"`
	Multihop        bool     `yaml:"multihop,omitempty"`
	VRF             string   `yaml:"vrf,omitempty"`
	Family          string   `yaml:"family,omitempty"`
	HoldTime        string   `yaml:"holdTime,omitempty"`
	KeepaliveTime   string   `yaml:"keepaliveTime,omitempty"`
	ConnectTime     string   `yaml:"connectTime,omitempty"`
	PasswordFile    string   `yaml:"passwordFile,omitempty"`
	GracefulRestart bool     `yaml:"gracefulRestart,omitempty"`
	BFD             *bfd     `yaml:"bfd,omitempty"`
	NodeSelectors   []string `yaml:"nodeSelectors,omitempty"`

	from    fmt.Stringer
	profile string
}

type bfd struct {
	ReceiveInterval  string `yaml:"receiveInterval"`
	TransmitInterval string `yaml:"transmitInterval"`
	Multiplier       int    `yaml:"multiplier"`
	Passive          bool   `yaml:"passive,omitempty"`
}

// routeSpec is one of lbctl's advertisements.
type routeSpec struct {
	Name                string   `yaml:"name"`
	Peers               []string `yaml:"peers,flow,omitempty"`
	Communities         []string `yaml:"communities,flow,omitempty"`
	LocalPreference     uint32   `yaml:"localPreference,omitempty"`
	AggregationLength   int      `yaml:"aggregationLength,omitempty"`
	AggregationLengthV6 int      `yaml:"aggregationLengthV6,omitempty"`
}

// bgpAdvertisement is a BGPAdvertisement.
type bgpAdvertisement struct {
	routeSpec
	scope
}

func (im *Importer) metalLBPeer(o object) error {
	var spec struct {
		MyASN           uint32                `yaml:"myASN"`
		PeerASN         uint32                `yaml:"peerASN"`
		DynamicASN      string                `yaml:"dynamicASN"`
		LocalASN        uint32                `yaml:"localASN"`
		Address         string                `yaml:"peerAddress"`
		SourceAddress   string                `yaml:"sourceAddress"`
		Port            int                   `yaml:"peerPort"`
		HoldTime        string                `yaml:"holdTime"`
		KeepaliveTime   string                `yaml:"keepaliveTime"`
		ConnectTime     string                `yaml:"connectTime"`
		RouterID        string                `yaml:"routerID"`
		Nodes           []selector            `yaml:"nodeSelectors"`
		Profile         string                `yaml:"bfdProfile"`
		GracefulRestart bool                  `yaml:"enableGracefulRestart"`
		Multihop        bool                  `yaml:"ebgpMultiHop"`
		DualStack       bool                  `yaml:"dualStackAddressFamily"`
		DisableMP       bool                  `yaml:"disableMP"`
		Secret          struct{ Name string } `yaml:"passwordSecret"`

		Interface, VRF, Password string
		Rest                     unread `yaml:",inline"`
	}
	if err := o.Spec.Decode(&spec); err != nil {
		return err
	}
	p := peer{
		Name: o.Metadata.Name, Address: spec.Address, Interface: spec.Interface, ASN: spec.PeerASN, LocalASN: cmp.Or(spec.LocalASN, spec.MyASN), SourceAddress: spec.SourceAddress,
		RouterID: spec.RouterID, Port: spec.Port, Multihop: spec.Multihop, VRF: spec.VRF, HoldTime: timer(spec.HoldTime), KeepaliveTime: timer(spec.KeepaliveTime),
		ConnectTime: timer(spec.ConnectTime), GracefulRestart: spec.GracefulRestart, NodeSelectors: texts(spec.Nodes), from: o, profile: spec.Profile,
	}
	if spec.DynamicASN != "" {
		p.ASN = spec.DynamicASN
	}
	if addr, err := netip.ParseAddr(spec.Address); err == nil && spec.DisableMP && !spec.DualStack {
		p.Family = map[bool]string{true: "IPv4", false: "IPv6"}[addr.Is4()]
	}
	im.noteRest(o, spec.Rest)
	im.addPeer(p, spec.Password != "", spec.Secret.Name)
	return nil
}

// timer leaves out the zero that the API server writes for one that is not set.
func timer(text string) string {
	if text == "0s" {
		return ""
	}
	return text
}

// addPeer never prints a password. It says where lbctl will look for it.
func (im *Importer) addPeer(p peer, hasPassword bool, secret string) {
	hold, _ := time.ParseDuration(cmp.Or(p.HoldTime, "90s"))
	if keepalive, _ := time.ParseDuration(p.KeepaliveTime); keepalive > hold/2 {
		im.note(p.from, "its keepalive time is over half its hold time, and becomes a third of that")
		p.KeepaliveTime = ""
	}
	if hasPassword || secret != "" {
		secret = cmp.Or(secret, "bgp-password-"+fmt.Sprint(len(im.peers)+1))
		p.PasswordFile = "/etc/lbctl/secrets/" + secret + "/password"
		im.note(p.from, "put its password under the key password of a Secret %s in lbctl's namespace, and list that under the chart's value secrets", secret)
	}
	im.peers = append(im.peers, p)
}

// bfdProfile has MetalLB's timers, in milliseconds.
type bfdProfile struct {
	Receive    int    `yaml:"receiveInterval"`
	Transmit   int    `yaml:"transmitInterval"`
	Multiplier int    `yaml:"detectMultiplier"`
	Passive    bool   `yaml:"passiveMode"`
	Rest       unread `yaml:",inline"`
}

func (im *Importer) addProfile(about any, name string, p bfdProfile) {
	const interval, multiplier = 300, 3 // FRR's defaults
	im.noteRest(about, p.Rest)
	put(&im.profiles, name, &bfd{fmt.Sprint(cmp.Or(p.Receive, interval), "ms"), fmt.Sprint(cmp.Or(p.Transmit, interval), "ms"), cmp.Or(p.Multiplier, multiplier), p.Passive})
}

func (im *Importer) metalLBCommunities(o object) error {
	var spec struct {
		Communities []struct{ Name, Value string }
	}
	err := o.Spec.Decode(&spec)
	for _, c := range spec.Communities {
		put(&im.communities, c.Name, c.Value)
	}
	return err
}

func put[V any](m *map[string]V, key string, value V) {
	if *m == nil {
		*m = map[string]V{}
	}
	(*m)[key] = value
}

func (im *Importer) metalLBRoutes(o object) error {
	var spec struct {
		Scope              scope  `yaml:",inline"`
		Length             int    `yaml:"aggregationLength"`
		LengthV6           int    `yaml:"aggregationLengthV6"`
		LocalPreference    uint32 `yaml:"localPref"`
		Communities, Peers []string
		Rest               unread `yaml:",inline"`
	}
	err := o.Spec.Decode(&spec)
	im.noteRest(o, spec.Rest)
	im.routes = append(im.routes, bgpAdvertisement{routeSpec{o.Metadata.Name, spec.Peers, spec.Communities, spec.LocalPreference, spec.Length, spec.LengthV6}, spec.Scope})
	return err
}

// routePool has BGP announce a pool, if an advertisement has it. It returns their scopes.
func (im *Importer) routePool(p *pool) (scopes []scope) {
	for _, a := range im.routes {
		if a.has(*p) {
			p.Announce, p.Advertisements, scopes = model.ByBGP, append(p.Advertisements, a.Name), append(scopes, a.scope)
		}
	}
	return scopes
}

// section returns the peers and the advertisements that lbctl accepts.
func (im *Importer) section() (out bgp) {
	accepts := func(about any, next bgp) {
		if im.accepts(about, file{BGP: next}) {
			out = next
		}
	}
	for _, p := range im.peers {
		if p.BFD = im.profiles[p.profile]; p.BFD == nil && p.profile != "" {
			im.note(p.from, "its BFD is not carried over, since the profile %s is not among the inputs", p.profile)
		}
		if !slices.ContainsFunc(out.Peers, func(q peer) bool { return string(encode(p)) == string(encode(q)) }) {
			accepts(p.from, bgp{append(slices.Clone(out.Peers), p), nil})
		}
	}
	for _, a := range im.routes {
		for i, name := range a.Communities {
			a.Communities[i] = cmp.Or(im.communities[name], name)
		}
		known := slices.DeleteFunc(slices.Clone(a.Peers), func(name string) bool {
			return !slices.ContainsFunc(out.Peers, func(p peer) bool { return p.Name == name })
		})
		if len(known) > 0 && len(known) < len(a.Peers) { // With none, it would go to all.
			im.note("BGP advertisement "+a.Name, "of its peers, only %v are among the inputs", known)
			a.Peers = known
		}
		// These are what the API server fills in.
		a.AggregationLength, a.AggregationLengthV6 = a.AggregationLength%32, a.AggregationLengthV6%128
		accepts("BGP advertisement "+a.Name, bgp{out.Peers, append(slices.Clone(out.Advertisements), a.routeSpec)})
	}
	return out
}
