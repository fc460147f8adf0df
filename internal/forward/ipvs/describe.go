package ipvs

import (
	"fmt"
	"slices"
	"strings"

	"github.com/lbctl/lbctl/internal/linux/firewall"
	"github.com/lbctl/lbctl/internal/model"
)

// DescribeAll returns what a node with these plans has, as text: its IPVS table, and its rules with their sets.
func DescribeAll(vips []model.VIP, sets firewall.Sets, marks firewall.Marks, recirculate bool) (table, iptables string) {
	var entries, members, rules []string
	layers := map[firewall.Layer]bool{}
	for _, vip := range vips {
		own, inSets := Describe(vip)
		entries = append(entries, own...)
		for _, m := range inSets {
			members = append(members, sets.Describe(m))
		}
		if family := firewall.FamilyOf(vip.Address); vip.Closed {
			for part, needed := range map[firewall.Part]bool{firewall.Base: true, firewall.Relay: vip.Relays(), firewall.Recirculation: vip.KeepsClient && recirculate} {
				if needed {
					layers[firewall.Layer{Family: family, Part: part}] = true
				}
			}
		}
	}
	for layer := range layers {
		rules = append(rules, fmt.Sprintf("# IPv%d\n%s", layer.Family, firewall.Describe(sets, layer, marks)))
	}
	slices.Sort(members)
	slices.Sort(rules)
	lines := func(list []string) string { return strings.Join(append(list, ""), "\n") }
	return lines(entries), strings.Join(rules, "") + lines(slices.Compact(members))
}

// Describe returns what Apply makes of a plan: IPVS entries as ipvsadm lists them, and the members of the sets.
func Describe(vip model.VIP) (table []string, members []firewall.Member) {
	add := func(member firewall.Member, present bool) {
		if present && !slices.Contains(members, member) {
			members = append(members, member)
		}
	}
	add(firewall.AddressIn(firewall.VIPs, vip.Address), true)
	add(firewall.AddressIn(firewall.Closed, vip.Address), vip.Closed)
	add(firewall.AddressIn(firewall.Relayed, vip.Address), vip.Relays())
	admitted := firewall.AddressIn(firewall.Admitted, vip.Address)
	for _, admitted.Source = range bundledSources(vip) {
		add(admitted, true)
	}
	for _, port := range vip.Ports {
		in := func(set firewall.Set, present bool) { add(firewall.Member{Set: set, Key: keyOf(port)}, present) }
		in(firewall.Owned, port.Proxy == nil)
		in(firewall.Open, true)
		in(firewall.Refused, !port.Usable())
		in(firewall.Direct, port.Direct)
		in(firewall.Guarded, port.Restricted)
		in(firewall.Second, port.Tiers != nil)
		in(firewall.Inside, port.Tiers != nil)
		in(firewall.Sought, isSought(port))
		in(firewall.Sticky, isSticky(port))
		if in(firewall.Bundled, port.Bundled); !port.Bundled {
			for _, source := range port.Sources {
				add(firewall.Member{Set: firewall.Allowed, Key: keyOf(port), Source: source}, true)
			}
		}
		for _, addr := range port.Near {
			add(firewall.AddressIn(firewall.Near, addr), true)
		}
		if port.Proxy == nil {
			table = append(table, describe("", port.Key, port.Balancer)...)
		}
		if port.Tiers != nil {
			table = slices.Concat(table, describe(" (second tier)", port.Key, port.Tiers.Second), describe(" (from inside)", port.Key, port.Tiers.Inside))
		}
	}
	return table, members
}

func describe(tier string, key model.PortKey, s model.Balancer) []string {
	name := fmt.Sprintf("%s %s%s", key.Protocol, key.Address, tier)
	lines := []string{name + " " + s.Scheduler}
	if s.Persistence > 0 {
		lines[0] += fmt.Sprint(" persistent ", s.Persistence.Seconds())
	}
	for _, d := range s.Destinations {
		method := map[bool]string{false: "Masq", true: "Route"}[d.Direct]
		if d.Tunnel {
			method = "Tunnel"
		}
		lines = append(lines, fmt.Sprintf("%s -> %s %s %d", name, d.Address, method, d.Weight))
	}
	return lines
}
