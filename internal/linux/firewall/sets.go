// Package firewall keeps lbctl's iptables chains, ipsets and nftables tables. The rules are the
// same whatever the config: they match on the sets, so a change of VIPs runs
// no program, and a packet's cost does not grow with their number.
package firewall

import (
	"errors"
	"fmt"
	"net/netip"
	"strings"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"github.com/lbctl/lbctl/pkg/ipvs"
)

// Set is the meaning of an ipset. Each has one set for each address family.
type Set string

// The sets. VIPs and Owned are the kernel's copy of what lbctl has made, so
// their names and types are a stored format.
const (
	VIPs    Set = "vips"    // addresses that lbctl may have put on a link
	Closed  Set = "closed"  // addresses that take only their Open ports
	Owned   Set = "owned"   // ports whose IPVS service lbctl made
	Open    Set = "open"    // ports that are served
	Refused Set = "refused" // open ports with no backend
	Direct  Set = "direct"  // ports whose backends see the client
	Guarded Set = "guarded" // ports that take only their Allowed sources
	Allowed Set = "allowed" // a port and one range of sources
	// Many ports of a VIP with the same ranges are Bundled, and have those once in Admitted.
	Bundled  Set = "bundled"
	Admitted Set = "admits"
	Near     Set = "near" // addresses of backends on this node that may see the client

	// The rest are for direct routing. Inside records the marks of lbctl's services.
	Relayed Set = "relayed" // addresses with such a port
	Uplink  Set = "uplink"  // a VIP that this node takes in without holding it, and a link on which its clients arrive
	Inside  Set = "inside"  // such a port and the mark of its service for clients on this node
	Second  Set = "second"  // such a port and the mark of its second tier
	Sought  Set = "sought"  // the same, if other nodes can be asked about its connections
	Sticky  Set = "sticky"  // the same, if they are asked about its clients too, which keep their pods
)

var setTypes = map[Set]string{
	VIPs: "hash:ip", Closed: "hash:ip", Near: "hash:ip", Relayed: "hash:ip",
	Admitted: "hash:net,net", Bundled: "hash:ip,port",
	Allowed: "hash:ip,port,net", Uplink: "hash:net,iface", Inside: "hash:ip,port", Second: "hash:ip,port", Sought: "hash:ip,port", Sticky: "hash:ip,port",
	Owned: "hash:ip,port", Open: "hash:ip,port", Refused: "hash:ip,port", Direct: "hash:ip,port", Guarded: "hash:ip,port",
}

func (s Set) hasMarks() bool { return s == Inside || s == Second || s.IsForLookups() }

// IsForLookups reports whether only the table of lookups reads the set. Its marks are those of Second.
func (s Set) IsForLookups() bool { return s == Sought || s == Sticky }

// Member is an entry in a Set. In a set of addresses, Key has no protocol or port.
// Only in the sets of direct routing does it have a mark.
type Member struct {
	Set Set
	Key ipvs.Key
	// Source is set in Allowed and Admitted only.
	Source netip.Prefix
	// Link is set in Uplink only.
	Link string
}

// AddressIn returns the member of a set of addresses.
func AddressIn(set Set, addr netip.Addr) Member {
	return Member{Set: set, Key: ipvs.Key{Address: netip.AddrPortFrom(addr, 0)}}
}

// Addr returns the VIP that the member concerns, or in Near the backend.
func (m Member) Addr() netip.Addr { return m.Key.Address.Addr() }

// Family is an address family, by its version number.
type Family int

// The families.
const (
	IPv4 Family = 4
	IPv6 Family = 6
)

// FamilyOf returns addr's family.
func FamilyOf(addr netip.Addr) Family {
	if addr.Is4() {
		return IPv4
	}
	return IPv6
}

// Sets are the ipsets of one installation. Prefix starts their names.
type Sets struct{ Prefix string }

func (s Sets) name(set Set, family Family) string {
	return fmt.Sprintf("%s-%s%d", s.Prefix, set, family)
}

// Describe returns a member as "ipset save" has it, but for its mark.
func (s Sets) Describe(m Member) string {
	text := fmt.Sprintf("add %s %s", s.name(m.Set, FamilyOf(m.Addr())), m.Addr())
	if m.Key.Protocol != "" {
		text += fmt.Sprintf(",%s:%d", strings.ToLower(string(m.Key.Protocol)), m.Key.Address.Port())
	}
	if m.Source.IsValid() {
		text += "," + m.Source.String()
	}
	return text
}

func (s Sets) each(do func(name string, set Set, family Family) error) error {
	for set := range setTypes {
		for _, family := range []Family{IPv4, IPv6} {
			if err := do(s.name(set, family), set, family); err != nil {
				return fmt.Errorf("ipset %s: %w", s.name(set, family), err)
			}
		}
	}
	return nil
}

// Load returns all members, first making any set that is missing.
func (s Sets) Load() (members []Member, err error) {
	err = s.each(func(name string, set Set, family Family) error {
		if err := listSet(name, set, func(m Member) { members = append(members, m) }); !errors.Is(err, unix.ENOENT) {
			return err
		}
		options := netlink.IpsetCreateOptions{Replace: true, Family: unix.AF_INET, Skbinfo: set.hasMarks()}
		if family == IPv6 {
			options.Family = unix.AF_INET6
		}
		err := netlink.IpsetCreate(name, setTypes[set], options)
		if set == Admitted && errors.Is(err, nl.IPSetError(nl.IPSET_ERR_FIND_TYPE)) { // Some kernels lack it. The rules need a set, and this one takes no member.
			err = netlink.IpsetCreate(name, setTypes[Allowed], options)
		}
		return err
	})
	return members, err
}

// Add adds a member. It is safe to repeat.
func (s Sets) Add(m Member) error { return s.change("add to", nl.IPSET_CMD_ADD, m) }

// Remove removes a member. It is safe to repeat.
func (s Sets) Remove(m Member) error { return s.change("remove from", nl.IPSET_CMD_DEL, m) }

func (s Sets) change(verb string, command int, m Member) error {
	name := s.name(m.Set, FamilyOf(m.Addr()))
	if err := askSet(command, name, nil, m.encode()); err != nil {
		return fmt.Errorf("%s ipset %s: %w", verb, name, err)
	}
	return nil
}

// Destroy removes the sets. No rule may refer to them any more.
func (s Sets) Destroy() error {
	return s.each(func(name string, _ Set, _ Family) error {
		if err := netlink.IpsetDestroy(name); !errors.Is(err, unix.ENOENT) {
			return err
		}
		return nil
	})
}
