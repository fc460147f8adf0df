package config

import (
	"fmt"
	"math"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/lbctl/lbctl/internal/model"
)

// pools reads a list of pools, leaving out the bad ones.
func (r *reader) pools(list *yaml.Node, advertisements []model.Advertisement) []model.Pool {
	set := newPoolSet()
	for _, n := range items(list) {
		p := model.Pool{Method: r.method}
		faults := len(r.errors)
		given := r.mapping(n, "name: lan", fields{
			"name":                   one(r, &p.Name, parseObjectName),
			"addresses":              func(n *yaml.Node) { r.poolAddresses(n, &p) },
			"dhcp":                   one(r, &p.DHCP, parseBool),
			"avoidBuggyIPs":          one(r, &p.AvoidBuggyIPs, parseBool),
			"priority":               one(r, &p.Priority, parsePriority),
			"namespaces":             many(r, &p.Namespaces, parseLabel),
			"namespaceSelectors":     r.selectors(&p.NamespaceSelectors),
			"serviceSelectors":       r.selectors(&p.ServiceSelectors),
			"method":                 one(r, &p.Method, parseMethod),
			"onRequest":              one(r, &p.OnRequest, parseBool),
			"shareAcrossNamespaces":  one(r, &p.ShareAcrossNamespaces, parseBool),
			"interface":              one(r, &p.Interface, parseInterface),
			"nodes":                  many(r, &p.Nodes.Names, parseNodeName),
			"nodeSelectors":          r.selectors(&p.Nodes.Selectors),
			"preferredNodes":         many(r, &p.PreferredNodes.Names, parseNodeName),
			"preferredNodeSelectors": r.selectors(&p.PreferredNodes.Selectors),
			"failBack":               one(r, &p.FailBack, parseBool),
			"routed":                 one(r, &p.Routed, parseBool),
			"announce":               one(r, &p.Announce, parseAnnounce),
			"advertisements":         many(r, &p.Advertisements, listedIn(r.advertisements, "advertisement")),

			"maxPerNamespace": one(r, &p.MaxPerNamespace, parseLimit),
			"maxPorts":        one(r, &p.MaxPorts, parseLimit),
			"allowedMethods":  many(r, &p.AllowedMethods, parseMethod),
			"allowedChecks":   many(r, &p.AllowedChecks, parseAllowedCheck),
			"backendRanges":   many(r, &p.BackendRanges, parseSourceRange),

			"serviceAdvertisements": many(r, &p.ServiceAdvertisements, listedIn(r.advertisements, "advertisement")),
		})
		if len(r.errors) == faults {
			r.checkAdvertisements(n, p.Announce, p.Offered())
			r.checkAggregates(n, p, advertisements)
		}
		switch {
		case len(r.errors) > faults:
		case !given["name"] || len(p.Ranges) == 0 && !p.DHCP:
			r.fail(n, "a pool needs a name and addresses; add the one that is missing")
		case p.DHCP && (len(p.Ranges) > 0 || p.AvoidBuggyIPs):
			r.fail(n, "with dhcp, the server chooses the addresses; remove addresses and avoidBuggyIPs, or put them in another pool")
		case p.DHCP && !p.Nodes.Empty():
			r.fail(n, "with dhcp, any node may have to ask the server; use preferredNodes in place of nodes")
		case !p.Announce.Elects() && (p.DHCP || !p.PreferredNodes.Empty()):
			r.fail(n, "dhcp and preferred nodes are for layer 2; remove them, or use announce: both")
		case given["allowedMethods"] && len(p.AllowedMethods) == 0 || given["allowedChecks"] && len(p.AllowedChecks) == 0 || given["backendRanges"] && len(p.BackendRanges) == 0:
			r.fail(n, "an empty allowedMethods, allowedChecks or backendRanges would allow all; list something, such as the check none, or remove the field")
		case p.FailBack && p.PreferredNodes.Empty():
			r.fail(n, "failBack needs nodes to go back to; add preferredNodes or preferredNodeSelectors")
		default:
			if err := set.add(p); err != nil {
				r.fail(n, "%v", err)
			}
		}
		for i := faults; i < len(r.errors); i++ {
			r.errors[i].Pool = p.Name
		}
	}
	return set.pools
}

// poolAddresses reads a list whose items may be lists themselves, with commas.
func (r *reader) poolAddresses(list *yaml.Node, p *model.Pool) {
	seen := map[model.Range]bool{}
	for _, item := range items(list) {
		var spans []span
		one(r, &spans, parseSpans)(item)
		for _, s := range spans {
			if p.Edges = append(p.Edges, s.edges...); !seen[s.Range] {
				p.Ranges, seen[s.Range] = append(p.Ranges, s.Range), true
			}
		}
	}
}

// span is a range, with the edges that it leaves out if it is a CIDR.
type span struct {
	model.Range
	edges []netip.Addr
}

func parseSpans(text string) (spans []span, err error) {
	const limit = 1000 // The budget counts the whole text as one value.
	if strings.Count(text, ",") >= limit {
		return nil, fmt.Errorf("more than %d ranges in one value; write them as a list", limit)
	}
	for item := range strings.SplitSeq(strings.TrimSuffix(text, ","), ",") {
		var s span
		if prefix, notCIDR := netip.ParsePrefix(trim(item)); notCIDR == nil && !prefix.Addr().Is4In6() {
			if s.Range = model.RangeOf(prefix); prefix.Bits() < s.First.BitLen()-1 {
				if s.edges, s.First = []netip.Addr{s.First}, s.First.Next(); s.First.Is4() {
					s.edges, s.Last = append(s.edges, s.Last), s.Last.Prev()
				}
			}
			item = s.String()
		}
		if s.Range, err = parseRange(item); err != nil {
			return nil, err
		}
		spans = append(spans, s)
	}
	return spans, nil
}

// parseRange accepts FIRST-LAST or one address. In IPv4, LAST may be only the last number.
func parseRange(text string) (r model.Range, err error) {
	first, last, isRange := strings.Cut(strings.ReplaceAll(text, "–", "-"), "-")
	if first, last = trim(first), trim(last); !isRange {
		last = first
	}
	if r.First, err = parseAddress(first); err != nil {
		return r, err
	}
	if _, err := strconv.ParseUint(last, 10, 8); err == nil && r.First.Is4() {
		last = first[:strings.LastIndex(first, ".")+1] + last
	}
	if r.Last, err = parseAddress(last); err != nil {
		return r, fmt.Errorf("%w; a range is like 192.0.2.10-192.0.2.20 or 192.0.2.10-20", err)
	}
	if r.First.Is4() != r.Last.Is4() || r.Last.Less(r.First) {
		return r, fmt.Errorf("%s is not a range; write the lower address first, and both of one family", quote(text))
	}
	for _, special := range []string{"127.0.0.1", "169.254.0.1", "224.0.0.1", "fe80::1"} {
		if addr := netip.MustParseAddr(special); r.Overlaps(model.Range{First: addr, Last: addr}) {
			return r, fmt.Errorf("%s is too wide: %w", r, usable(addr))
		}
	}
	return r, nil
}

func parseObjectName(text string) (string, error) {
	if len(validation.IsDNS1123Subdomain(text)) > 0 {
		return "", fmt.Errorf("%s is not a name; use lower-case letters, digits, \"-\" and \".\"", quote(text))
	}
	return text, nil
}

func parsePriority(text string) (int, error) { return parseNumber(text, "priority", math.MaxInt32) }

func parseLimit(text string) (int, error) { return parseNumber(text, "limit", math.MaxUint16) }

func parseAllowedCheck(text string) (string, error) {
	return parseChoice("check type", text, []string{"none", "tcp", "http", "https"})
}

func parseNodeName(text string) (string, error) {
	if strings.Contains(text, ",") {
		return "", fmt.Errorf("%s is several names; write them as a list, like [node1, node2]", quote(text))
	}
	return parseObjectName(text)
}

// selectors reads a list of label selectors.
func (r *reader) selectors(target *[]string) func(*yaml.Node) {
	return func(n *yaml.Node) {
		if slices.ContainsFunc(items(n), func(item *yaml.Node) bool { return item.Kind == yaml.MappingNode }) {
			r.fail(n, "a selector is text here, not fields; write it as for kubectl, like \"tier=web,env in (test,live)\"")
		} else {
			many(r, target, parseSelector)(n)
		}
	}
}

func parseSelector(text string) (string, error) {
	if _, err := labels.Parse(text); err != nil {
		return "", fmt.Errorf("%s is not a label selector; write one as for kubectl, like \"tier=web,env in (test,live)\"", quote(text))
	}
	return text, nil
}

func parseLabel(text string) (string, error) {
	if !dnsLabel.MatchString(text) {
		return "", fmt.Errorf("%s is not a name; use lower-case letters, digits and \"-\"", quote(text))
	}
	return text, nil
}

func parseBool(text string) (bool, error) {
	word, err := parseChoice("value", text, []string{"true", "false", "yes", "no"})
	return word == "true" || word == "yes", err
}
