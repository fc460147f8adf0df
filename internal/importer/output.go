package importer

import (
	"bytes"
	"errors"
	"net/netip"
	"reflect"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/lbctl/lbctl/internal/config"
	"github.com/lbctl/lbctl/internal/model"
)

// file is lbctl's config, as far as an import fills it.
type file struct {
	BGP   bgp    `yaml:"bgp,omitempty"`
	Pools []pool `yaml:"pools,omitempty"`
	VIPs  []vip  `yaml:"vips,omitempty"`
}

type pool struct {
	Name                   string         `yaml:"name"`
	Addresses              []string       `yaml:"addresses,flow,omitempty"`
	DHCP                   bool           `yaml:"dhcp,omitempty"`
	AvoidBuggyIPs          bool           `yaml:"avoidBuggyIPs,omitempty"`
	OnRequest              bool           `yaml:"onRequest,omitempty"`
	Priority               int            `yaml:"priority,omitempty"`
	Namespaces             []string       `yaml:"namespaces,flow,omitempty"`
	NamespaceSelectors     []string       `yaml:"namespaceSelectors,omitempty"`
	ServiceSelectors       []string       `yaml:"serviceSelectors,omitempty"`
	ShareAcrossNamespaces  bool           `yaml:"shareAcrossNamespaces"`
	Interface              string         `yaml:"interface,omitempty"`
	NodeSelectors          []string       `yaml:"nodeSelectors,omitempty"`
	PreferredNodeSelectors []string       `yaml:"preferredNodeSelectors,omitempty"`
	FailBack               bool           `yaml:"failBack,omitempty"`
	Announce               model.Announce `yaml:"announce,omitempty"`
	Advertisements         []string       `yaml:"advertisements,flow,omitempty"`
	Method                 model.Method   `yaml:"method,omitempty"`

	from    object
	metalLB bool
	// first means that it is tried before the pools that are for everyone.
	first bool
}

type vip struct {
	Address   string         `yaml:"address"`
	Interface string         `yaml:"interface,omitempty"`
	Announce  model.Announce `yaml:"announce,omitempty"`
}

// Config returns the config for all that has been read, and adds to Notes. With delegate, the pools have that method.
func (im *Importer) Config(delegate bool) ([]byte, error) {
	im.advertise()
	out, parsed := file{BGP: im.section()}, model.Config{}
	add := func(about any, part file) {
		if part.BGP = out.BGP; !im.accepts(about, part) {
			return
		}
		more := config.ParseFile(encode(part)).Config
		merged, clashes := config.Merge(parsed, model.Config{Pools: more.Pools, VIPs: more.VIPs})
		for _, c := range clashes {
			im.note(about, "%s is left out: %v", c.Subject, c.Cause)
			im.Incomplete = true
		}
		if len(clashes) == 0 {
			parsed, out.Pools, out.VIPs = merged, append(out.Pools, part.Pools...), append(out.VIPs, part.VIPs...)
		}
	}
	// A pool's interface would win over a Service's.
	oneLink := len(im.serviceLinks) == 1 && !slices.ContainsFunc(im.services, func(s service) bool { return s.foreign.Interface != "" })
	if !oneLink && len(im.serviceLinks) > 0 {
		im.note("kube-vip", "its interface for Services is not carried over; lbctl uses the one on an address's subnet, or else --interface")
	}
	addPool := func(p pool) {
		from := p.from
		if p.from, p.ShareAcrossNamespaces = (object{}), true; delegate { // Both tools share across namespaces.
			p.Method = model.Delegate
		}
		if !p.metalLB && !p.DHCP {
			p.Announce = im.serviceAnnounce
		}
		if p.Interface == "" && oneLink && !p.metalLB {
			p.Interface = im.serviceLinks[0]
		}
		if !slices.ContainsFunc(out.Pools, func(q pool) bool { return reflect.DeepEqual(p, q) }) {
			add(from, file{Pools: []pool{p}})
		}
	}
	for _, first := range []bool{true, false} {
		for _, p := range im.pools {
			if p.first == first {
				addPool(p)
			}
		}
	}
	for _, v := range im.vips {
		add("VIP "+v.Address, file{VIPs: []vip{v}})
	}
	if addresses := im.namedOutside(parsed); len(addresses) > 0 {
		addPool(pool{Name: "requested", Addresses: addresses, OnRequest: true})
	}
	if slices.ContainsFunc(im.services, func(s service) bool { return slices.Contains(s.named, netip.IPv4Unspecified()) }) &&
		!slices.ContainsFunc(out.Pools, func(p pool) bool { return p.DHCP && len(p.Namespaces) == 0 }) {
		addPool(pool{Name: "dhcp", DHCP: true, OnRequest: true})
	}
	if im.noteServices(parsed); im.ForAllNodes {
		out.VIPs = nil
	}
	if len(out.Pools)+len(out.VIPs)+len(out.BGP.Peers) == 0 {
		return nil, errors.New("found nothing to import; give MetalLB's IPAddressPools or ConfigMap, or kube-vip's ConfigMap, static Pod or Services")
	}
	if len(out.BGP.Peers) == 0 && parsed.Routes() {
		im.note("BGP", "no peer is among the inputs, so nothing would be announced; add the routers under bgp")
		im.Incomplete = true
	}
	return encode(out), nil
}

// accepts reports whether lbctl can read part of a config, and else notes why not.
func (im *Importer) accepts(about any, part file) bool {
	faults := config.ParseFile(encode(part)).Errors
	for _, e := range faults {
		im.note(about, "left out: %s", e.Message)
		im.Incomplete = true
	}
	return len(faults) == 0
}

// Manifest returns a ConfigMap that has a config.
func Manifest(name model.Name, text []byte) []byte {
	return encode(struct {
		APIVersion     string `yaml:"apiVersion"`
		Kind           string
		Metadata, Data map[string]string
	}{"v1", "ConfigMap", map[string]string{"namespace": name.Namespace, "name": name.Name}, map[string]string{config.FullFormKey: string(text)}})
}

func encode(value any) []byte {
	var out bytes.Buffer
	encoder := yaml.NewEncoder(&out)
	encoder.SetIndent(2)
	_, _ = encoder.Encode(value), encoder.Close() // plain data cannot fail
	return out.Bytes()
}

// withEdges writes each CIDR as a range, since the other tools hand out its first and last address too.
func withEdges(addresses []string) (ranges []string) {
	for _, text := range addresses {
		text = strings.TrimSpace(text)
		if prefix, err := netip.ParsePrefix(text); err == nil && !prefix.IsSingleIP() {
			text = model.RangeOf(prefix).String()
		}
		if text != "" {
			ranges = append(ranges, text)
		}
	}
	return ranges
}
