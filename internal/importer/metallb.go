package importer

import (
	"cmp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/lbctl/lbctl/internal/model"
)

// scope is the pools and the nodes that an advertisement of either kind is for.
type scope struct {
	Pools         []string   `yaml:"ipAddressPools"`
	PoolSelectors []selector `yaml:"ipAddressPoolSelectors"`
	Nodes         []selector `yaml:"nodeSelectors"`
}

func (s scope) has(p pool) bool {
	picks := func(s selector) bool { return s.Selector != nil && s.Matches(labels.Set(p.from.Metadata.Labels)) }
	return len(s.Pools)+len(s.PoolSelectors) == 0 || slices.Contains(s.Pools, p.Name) || slices.ContainsFunc(s.PoolSelectors, picks)
}

// advertisement is an L2Advertisement.
type advertisement struct {
	Scope       scope `yaml:",inline"`
	Interfaces  []string
	Preferences []preference `yaml:"preferredNodeSelectors"`
	Rest        unread       `yaml:",inline"`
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
		OldLabels        map[string]string                 `yaml:"match-labels"`
		OldExpressions   []metav1.LabelSelectorRequirement `yaml:"match-expressions"`
	}
	if err = n.Decode(&fields); err == nil {
		all := metav1.LabelSelector{MatchLabels: labels.Merge(fields.MatchLabels, fields.OldLabels), MatchExpressions: slices.Concat(fields.MatchExpressions, fields.OldExpressions)}
		s.Selector, err = metav1.LabelSelectorAsSelector(&all)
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
	case "BGPAdvertisement":
		return im.metalLBRoutes(o)
	case "BGPPeer":
		return im.metalLBPeer(o)
	case "Community":
		return im.metalLBCommunities(o)
	case "BFDProfile":
		var p bfdProfile
		err := o.Spec.Decode(&p)
		im.addProfile(o, o.Metadata.Name, p)
		return err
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
	p.Announce = announceOf(spec.Protocol)
	im.pools = append(im.pools, p)
	return nil
}

// advertise gives each IPAddressPool what its advertisements say.
func (im *Importer) advertise() {
	for i := range im.pools {
		p := &im.pools[i]
		if p.from.Kind != "IPAddressPool" {
			continue
		}
		scopes := im.routePool(p)
		own := slices.DeleteFunc(slices.Clone(im.advertisements), func(a advertisement) bool { return !a.Scope.has(*p) })
		for _, a := range own {
			scopes = append(scopes, a.Scope)
		}
		switch im.chooseNodes(p, scopes); {
		case len(scopes) == 0:
			im.note(p.from, "no L2Advertisement or BGPAdvertisement has it, so lbctl announces it in layer 2")
		case len(own) > 0:
			im.chooseLink(p, own)
			if im.choosePreferred(p, own); p.Announce.Routes() {
				p.Announce = model.ByBoth
			}
		}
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

func (im *Importer) chooseNodes(p *pool, scopes []scope) {
	var nodes []selector
	for _, s := range scopes {
		if nodes = append(nodes, s.Nodes...); len(s.Nodes) == 0 {
			nodes = append(nodes, selector{labels.Everything()})
		}
		if len(p.Advertisements) > 0 && !slices.Equal(texts(s.Nodes), texts(scopes[0].Nodes)) {
			im.note(p.from, "its advertisements select different nodes, and lbctl uses all those for each; give the peers nodeSelectors if that matters")
		}
	}
	p.NodeSelectors = texts(nodes)
}

func (im *Importer) choosePreferred(p *pool, advertisements []advertisement) {
	var (
		preferred   []selector
		preferences []preference
	)
	for _, a := range advertisements {
		preferences = append(preferences, a.Preferences...)
	}
	slices.SortStableFunc(preferences, func(a, b preference) int { return cmp.Compare(b.Weight, a.Weight) })
	for _, pref := range preferences {
		if pref.Weight == preferences[0].Weight {
			preferred = append(preferred, pref.Preference)
		} else {
			im.note(p.from, "of its preferredNodeSelectors, only those with the highest weight are carried over")
		}
	}
	p.PreferredNodeSelectors = texts(preferred)
	p.FailBack = len(p.PreferredNodeSelectors) > 0 // as MetalLB does
}
