package config

import (
	"fmt"
	"net/netip"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/lbctl/lbctl/internal/model"
)

// pools reads a list of pools, leaving out the bad ones.
func (r *reader) pools(list *yaml.Node) []model.Pool {
	set := newPoolSet()
	for _, n := range items(list) {
		var p model.Pool
		faults := len(r.errors)
		given := r.mapping(n, "name: lan", fields{
			"name":                  one(r, &p.Name, parseLabel),
			"addresses":             many(r, &p.Ranges, parseRange),
			"namespaces":            many(r, &p.Namespaces, parseLabel),
			"onRequest":             one(r, &p.OnRequest, parseBool),
			"shareAcrossNamespaces": one(r, &p.ShareAcrossNamespaces, parseBool),
			"interface":             one(r, &p.Interface, parseInterface),
		})
		switch {
		case len(r.errors) > faults:
		case !given["name"] || len(p.Ranges) == 0:
			r.fail(n, "a pool needs a name and addresses; add the one that is missing")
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

// parseRange accepts FIRST-LAST, a CIDR, or one address. A CIDR leaves out its
// network and broadcast addresses.
func parseRange(text string) (r model.Range, err error) {
	if prefix, notCIDR := netip.ParsePrefix(text); notCIDR == nil && !prefix.Addr().Is4In6() {
		if prefix != prefix.Masked() {
			return r, fmt.Errorf("%s does not start at its network's first address; write %s, or a range with a dash", text, prefix.Masked())
		}
		last := prefix.Addr().AsSlice()
		for bit := prefix.Bits(); bit < len(last)*8; bit++ {
			last[bit/8] |= 0x80 >> (bit % 8)
		}
		r.First = prefix.Addr()
		if r.Last, _ = netip.AddrFromSlice(last); prefix.Bits() < r.First.BitLen()-1 {
			if r.First = r.First.Next(); r.First.Is4() {
				r.Last = r.Last.Prev()
			}
		}
		text = r.String()
	}
	first, last, isRange := strings.Cut(strings.ReplaceAll(text, "–", "-"), "-")
	if !isRange {
		last = first
	}
	if r.First, err = parseAddress(trim(first)); err != nil {
		return r, err
	}
	if r.Last, err = parseAddress(trim(last)); err != nil {
		return r, fmt.Errorf("%w; a range has two whole addresses", err)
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
