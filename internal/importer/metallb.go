package importer

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
)

// advertisement is an L2Advertisement.
type advertisement struct {
	Pools         []string   `yaml:"ipAddressPools"`
	PoolSelectors []selector `yaml:"ipAddressPoolSelectors"`
	Interfaces    []string
	Nodes         []selector   `yaml:"nodeSelectors"`
	Preferences   []preference `yaml:"preferredNodeSelectors"`
	Rest          unread       `yaml:",inline"`
}

type preference struct {
	Weight     int
	Preference selector
}

// selector is a label selector, which a manifest writes as fields.
type selector struct{ labels.Selector }

func (s *selector) UnmarshalYAML(n *yaml.Node) (err error) {
	var fields struct {
		MatchLabels      map[string]string                 `yaml:"matchLabels"`
		MatchExpressions []metav1.LabelSelectorRequirement `yaml:"matchExpressions"`
	}
	if err = n.Decode(&fields); err == nil {
		s.Selector, err = metav1.LabelSelectorAsSelector(&metav1.LabelSelector{MatchLabels: fields.MatchLabels, MatchExpressions: fields.MatchExpressions})
	}
	return err
}

// texts returns none if one of the selectors picks everything.
func texts(selectors []selector) (list []string) {
	for _, s := range selectors {
		if s.Selector == nil || s.Empty() {
			return nil
		}
		if !slices.Contains(list, s.String()) {
			list = append(list, s.String())
		}
	}
	return list
}

func (im *Importer) metalLBResource(o object) error {
	switch o.Kind {
	case "IPAddressPool", "AddressPool":
		return im.metalLBPool(o)
	case "L2Advertisement":
		var a advertisement
		err := o.Spec.Decode(&a)
		im.noteRest(o, a.Rest)
		im.advertisements = append(im.advertisements, a)
		return err
	case "BGPAdvertisement", "BGPPeer", "BFDProfile", "Community":
		im.note(o, "not carried over%s", noBGP)
	case "ServiceL2Status", "ServiceBGPStatus", "ConfigurationState": // MetalLB writes these.
	default:
		im.note(o, "not carried over, since lbctl has nothing like it")
	}
	return nil
}

func (im *Importer) metalLBPool(o object) error {
	var spec struct {
		Addresses     []string
		Protocol      string
		AutoAssign    *bool `yaml:"autoAssign"`
		AvoidBuggyIPs bool  `yaml:"avoidBuggyIPs"`
		Allocation    *struct {
			Priority           int
			Namespaces         []string
			NamespaceSelectors []selector `yaml:"namespaceSelectors"`
			ServiceSelectors   []selector `yaml:"serviceSelectors"`
			Rest               unread     `yaml:",inline"`
		} `yaml:"serviceAllocation"`
		Rest unread `yaml:",inline"`
	}
	if err := o.Spec.Decode(&spec); err != nil {
		return err
	}
	p := pool{Name: o.Metadata.Name, Addresses: withEdges(spec.Addresses), AvoidBuggyIPs: spec.AvoidBuggyIPs, OnRequest: !*cmp.Or(spec.AutoAssign, new(true)), from: o, metalLB: true}
	if a := spec.Allocation; a != nil {
		p.first, p.Priority, p.Namespaces, p.NamespaceSelectors, p.ServiceSelectors = true, a.Priority, a.Namespaces, texts(a.NamespaceSelectors), texts(a.ServiceSelectors)
		im.noteRest(o, a.Rest)
	}
	im.noteRest(o, spec.Rest)
	im.noteProtocol(o, spec.Protocol)
	im.pools = append(im.pools, p)
	return nil
}

// metalLBConfigMap reads the config of MetalLB before 0.13.
func (im *Importer) metalLBConfigMap(o object, text string) error {
	var file struct {
		Pools []struct {
			Name, Protocol string
			Addresses      []string
			AutoAssign     *bool  `yaml:"auto-assign"`
			AvoidBuggyIPs  bool   `yaml:"avoid-buggy-ips"`
			Rest           unread `yaml:",inline"`
		} `yaml:"address-pools"`
		Rest unread `yaml:",inline"`
	}
	im.recognized = true
	if err := yaml.Unmarshal([]byte(text), &file); err != nil {
		return fmt.Errorf("under the key config: %w", err)
	}
	im.noteRest(o, file.Rest)
	for _, p := range file.Pools {
		about := fmt.Sprint(o, ", pool ", p.Name)
		im.noteRest(about, p.Rest)
		im.noteProtocol(about, p.Protocol)
		im.pools = append(im.pools, pool{Name: p.Name, Addresses: withEdges(p.Addresses), AvoidBuggyIPs: p.AvoidBuggyIPs, OnRequest: !*cmp.Or(p.AutoAssign, new(true)), from: o, metalLB: true})
	}
	return nil
}

func (im *Importer) noteProtocol(about any, protocol string) {
	if protocol == "bgp" {
		im.note(about, "protocol bgp is not carried over%s", noBGP)
	}
}

// advertise gives each IPAddressPool the interface and the nodes that its L2Advertisements name.
func (im *Importer) advertise() {
	for i, p := range im.pools {
		if p.from.Kind != "IPAddressPool" {
			continue
		}
		own := slices.DeleteFunc(slices.Clone(im.advertisements), func(a advertisement) bool {
			picks := func(s selector) bool { return s.Selector != nil && s.Matches(labels.Set(p.from.Metadata.Labels)) }
			return len(a.Pools)+len(a.PoolSelectors) > 0 && !slices.Contains(a.Pools, p.Name) && !slices.ContainsFunc(a.PoolSelectors, picks)
		})
		if len(own) == 0 {
			im.note(p.from, "no L2Advertisement has it, but lbctl announces every pool in layer 2")
			continue
		}
		im.chooseLink(&im.pools[i], own)
		im.chooseNodes(&im.pools[i], own)
	}
}

func (im *Importer) chooseLink(p *pool, advertisements []advertisement) {
	var links []string
	for _, a := range advertisements {
		if len(a.Interfaces) == 0 {
			return
		}
		links = append(links, a.Interfaces...)
	}
	if links = slices.Compact(slices.Sorted(slices.Values(links))); len(links) == 1 {
		p.Interface = links[0]
	} else {
		im.note(p.from, "of the interfaces %s, lbctl uses the one on an address's subnet; to choose, set the pool's interface", strings.Join(links, ", "))
	}
}

func (im *Importer) chooseNodes(p *pool, advertisements []advertisement) {
	var (
		nodes, preferred []selector
		preferences      []preference
	)
	for _, a := range advertisements {
		if nodes, preferences = append(nodes, a.Nodes...), append(preferences, a.Preferences...); len(a.Nodes) == 0 {
			nodes = append(nodes, selector{labels.Everything()})
		}
	}
	slices.SortStableFunc(preferences, func(a, b preference) int { return cmp.Compare(b.Weight, a.Weight) })
	for _, pref := range preferences {
		if pref.Weight == preferences[0].Weight {
			preferred = append(preferred, pref.Preference)
		} else {
			im.note(p.from, "of its preferredNodeSelectors, only those with the highest weight are carried over")
		}
	}
	p.NodeSelectors, p.PreferredNodeSelectors = texts(nodes), texts(preferred)
	p.FailBack = len(p.PreferredNodeSelectors) > 0 // as MetalLB does
}
