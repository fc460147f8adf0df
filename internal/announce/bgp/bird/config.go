// Package bird writes BIRD 2's config, and runs it.
//
// Each peer has tables of its own, with static routes that carry their attributes. So a change of
// routes never touches a session's settings, a peer hears only what is listed for it, and no route outlives BIRD.
package bird

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"math"
	"net/netip"
	"slices"
	"strings"
	"text/template"

	"github.com/lbctl/lbctl/internal/model"
	"github.com/lbctl/lbctl/templates"
)

// Config is all that BIRD runs.
type Config struct{ Peers []Peer }

// Peer is a session with nothing left to choose, and its routes.
type Peer struct {
	model.Session
	// Unnumbered means that its Address has been discovered.
	Unnumbered bool
	Password   string
	Channels   []Channel
}

// Channel is one family of a session.
type Channel struct {
	IPv4 bool
	// NextHop is zero for the address that the node has on the session's link.
	NextHop netip.Addr
	Routes  []Route
}

// Family returns BIRD's word for it.
func (c Channel) Family() string { return map[bool]string{true: "ipv4", false: "ipv6"}[c.IPv4] }

// Route is one prefix with its attributes; see model.Advertisement.
type Route struct {
	Prefix               netip.Prefix
	Communities          []model.Community
	LocalPreference, MED *uint32
	Prepend              int
	// Weight, unless it is 0, is sent as a link bandwidth of that many Mbit/s.
	Weight int
}

// BFDVRFs returns the VRFs, with "" for the default one, in which a session has BFD. Elsewhere its ports stay free.
func (c Config) BFDVRFs() (names []string) {
	for _, p := range c.Peers {
		if p.BFD != (model.BFD{}) && !slices.Contains(names, p.VRF) {
			names = append(names, p.VRF)
		}
	}
	return names
}

// CheckPassword says why BIRD's config, which has no escapes, or the kernel cannot take a password. The error does not show it.
func CheckPassword(password string) error {
	const limit = 80
	switch {
	case password == "" || len(password) > limit:
		return fmt.Errorf("a password has 1 to %d bytes", limit)
	case strings.ContainsFunc(password, func(r rune) bool { return r < ' ' || r == '"' }):
		return errors.New("a password is one line, with no double quote")
	}
	return nil
}

var layout = template.Must(template.New("bird.conf").Funcs(template.FuncMap{"symbol": symbol, "commands": commands}).Parse(templates.BIRD))

// Render returns bird.conf.
func Render(c Config) ([]byte, error) {
	for _, p := range c.Peers { // These may come from a stored file.
		if strings.ContainsAny(p.Name+p.Interface+p.VRF+p.Password, "\"\n\x00") {
			return nil, fmt.Errorf("peer %q has text that BIRD's config cannot carry", p.Name)
		}
	}
	var text bytes.Buffer
	err := layout.Execute(&text, c)
	return text.Bytes(), err
}

// symbol makes an identifier of any name. It depends on nothing else, so that a change to one peer renames no other.
func symbol(kind, name string) string {
	return fmt.Sprintf("%s_%.6x", kind, sha256.Sum256([]byte(name)))
}

func commands(r Route, asn uint32) string {
	var list []string
	add := func(format string, args ...any) { list = append(list, fmt.Sprintf(format, args...)) }
	for _, c := range r.Communities {
		if c.Large {
			add("bgp_large_community.add((%d, %d, %d));", c.Parts[0], c.Parts[1], c.Parts[2])
		} else {
			add("bgp_community.add((%d, %d));", c.Parts[0], c.Parts[1])
		}
	}
	if r.LocalPreference != nil {
		add("bgp_local_pref = %d;", *r.LocalPreference)
	}
	if r.MED != nil {
		add("bgp_med = %d;", *r.MED)
	}
	for range r.Prepend {
		add("bgp_path.prepend(%d);", asn)
	}
	if r.Weight > 0 {
		// This is the transitive form, since BIRD keeps the other from eBGP peers. It has room for two bytes of the ASN.
		const linkBandwidth, asTrans, bytesPerMbit = 0x0004 << 16, 23456, 125_000
		if asn > math.MaxUint16 {
			asn = asTrans
		}
		add("bgp_ext_community.add((generic, %#x, %#x));", linkBandwidth|asn, math.Float32bits(float32(r.Weight*bytesPerMbit)))
	}
	return strings.Join(list, " ")
}
