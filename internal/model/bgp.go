package model

import (
	"fmt"
	"hash/crc32"
	"net/netip"
	"slices"
	"time"
)

// Announce is the way a VIP's traffic is drawn to the nodes.
type Announce string

// The ways.
const (
	Layer2 Announce = ""
	ByBGP  Announce = "bgp"
	ByBoth Announce = "both"
)

// Elects reports whether the VIP has a holder.
func (a Announce) Elects() bool { return a != ByBGP }

// Routes reports whether the VIP is announced by BGP.
func (a Announce) Routes() bool { return a != Layer2 }

// BGP is the part of a Config that is about routers.
type BGP struct {
	Peers          []BGPPeer       `json:"peers,omitempty"`
	Advertisements []Advertisement `json:"advertisements,omitempty"`
}

// NodeValue is a setting that is written out, or that each node has in a label or an annotation.
type NodeValue struct {
	Text       string `json:"text,omitempty"`
	Label      string `json:"label,omitempty"`
	Annotation string `json:"annotation,omitempty"`
}

func (v NodeValue) String() string {
	switch {
	case v.Label != "":
		return "the label " + v.Label
	case v.Annotation != "":
		return "the annotation " + v.Annotation
	}
	return v.Text
}

// BGPPeer is a router as the config has it. Each of its Nodes makes a Session of it.
type BGPPeer struct {
	Name          string    `json:"name"`
	Address       NodeValue `json:"address,omitzero"`
	ASN           NodeValue `json:"asn"`
	LocalASN      NodeValue `json:"localASN"`
	SourceAddress NodeValue `json:"sourceAddress,omitzero"`
	RouterID      NodeValue `json:"routerID,omitzero"`
	Nodes         NodeSet   `json:"nodes,omitzero"`
	SessionOptions
}

// SessionOptions are the settings of a peer that are the same on all nodes.
type SessionOptions struct {
	// Interface is the link of a peer that has a link-local address, or none.
	Interface     string        `json:"interface,omitempty"`
	VRF           string        `json:"vrf,omitempty"`
	Port          uint16        `json:"port"`
	ListenPort    uint16        `json:"listenPort"`
	Multihop      bool          `json:"multihop,omitempty"`
	HoldTime      time.Duration `json:"holdTime"`
	KeepaliveTime time.Duration `json:"keepaliveTime"`
	ConnectTime   time.Duration `json:"connectTime"`
	PasswordFile  string        `json:"passwordFile,omitempty"`
	// BFD is zero if it is off.
	BFD             BFD  `json:"bfd,omitzero"`
	GracefulRestart bool `json:"gracefulRestart,omitempty"`
	// Family is "IPv4" or "IPv6" if the session is to carry only that.
	Family string `json:"family,omitempty"`
}

// Carries reports whether the session is for an address's family.
func (o SessionOptions) Carries(ipv4 bool) bool {
	return o.Family == "" || ipv4 == (o.Family == "IPv4")
}

// BFD has the timers with which a router finds a node dead.
type BFD struct {
	ReceiveInterval  time.Duration `json:"receiveInterval"`
	TransmitInterval time.Duration `json:"transmitInterval"`
	Multiplier       int           `json:"multiplier"`
	Passive          bool          `json:"passive,omitempty"`
}

// Session is one node's tie to a peer.
type Session struct {
	Name string
	// Address is zero for an unnumbered peer. Source and RouterID are zero if the node is to choose.
	Address, Source, RouterID netip.Addr
	// ASN is 0 if any but LocalASN will do.
	ASN, LocalASN uint32
	SessionOptions
}

// Internal reports whether the session is iBGP.
func (s Session) Internal() bool { return s.ASN == s.LocalASN }

// Advertisement says how VIPs are announced, and to whom. The zero value is a plain host route to all peers.
type Advertisement struct {
	Name        string      `json:"name"`
	Peers       []string    `json:"peers,omitempty"`
	Communities []Community `json:"communities,omitempty"`
	// These are nil if they are not set.
	LocalPreference *uint32 `json:"localPreference,omitempty"`
	MED             *uint32 `json:"med,omitempty"`
	// Prepend is how many more times the local ASN is in the path.
	Prepend int `json:"prepend,omitempty"`
	// AggregationLength and AggregationLengthV6 are 0 for a host route.
	AggregationLength   int `json:"aggregationLength,omitempty"`
	AggregationLengthV6 int `json:"aggregationLengthV6,omitempty"`
	// Weighted has the route of a Service with a local policy say how many ready pods the node has.
	Weighted bool `json:"weighted,omitempty"`
}

// Prefix returns the route for an address.
func (a Advertisement) Prefix(addr netip.Addr) netip.Prefix {
	bits := a.AggregationLengthV6
	if addr.Is4() {
		bits = a.AggregationLength
	}
	if bits == 0 {
		bits = addr.BitLen()
	}
	return netip.PrefixFrom(addr, bits).Masked()
}

// Community is a tag on a route. Only a Large one has a third part.
type Community struct {
	Large bool      `json:"large,omitempty"`
	Parts [3]uint32 `json:"parts"`
}

func (c Community) String() string {
	if c.Large {
		return fmt.Sprintf("%d:%d:%d", c.Parts[0], c.Parts[1], c.Parts[2])
	}
	return fmt.Sprintf("%d:%d", c.Parts[0], c.Parts[1])
}

// Routing is what a node tells the others of its BGP.
type Routing struct {
	// IPv4 and IPv6 have the PeerID of each peer that takes its routes of that family.
	IPv4 []uint32 `json:"ipv4,omitempty"`
	IPv6 []uint32 `json:"ipv6,omitempty"`
	// Demotion comes on top of the node's own, for trouble with some of its VIPs.
	Demotion int `json:"demotion,omitempty"`
}

// PeerID stands for a peer's name in a heartbeat.
func PeerID(name string) uint32 { return crc32.ChecksumIEEE([]byte(name)) }

// Equal reports whether two say the same.
func (r Routing) Equal(other Routing) bool {
	return r.Demotion == other.Demotion && slices.Equal(r.IPv4, other.IPv4) && slices.Equal(r.IPv6, other.IPv6)
}

// Reaches reports whether the node has a session on which it could send an advertisement of an address.
func (r Routing) Reaches(a Advertisement, addr netip.Addr) bool {
	peers := r.IPv6
	if addr.Is4() {
		peers = r.IPv4
	}
	return len(peers) > 0 && len(a.Peers) == 0 || slices.ContainsFunc(a.Peers, func(name string) bool { return slices.Contains(peers, PeerID(name)) })
}
