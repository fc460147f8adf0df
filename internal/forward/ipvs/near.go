package ipvs

import (
	"net/netip"

	"github.com/lbctl/lbctl/internal/linux/firewall"
	"github.com/lbctl/lbctl/internal/model"
)

// nearSet keeps the set firewall.Near, whose members VIPs may share.
type nearSet struct {
	sets  Sets
	byVIP map[netip.Addr][]netip.Addr
	users map[netip.Addr]int
	// present are in the kernel, and doubtful are those of them that may have no user.
	present, doubtful map[netip.Addr]bool
}

func newNearSet(sets Sets) nearSet {
	return nearSet{sets, map[netip.Addr][]netip.Addr{}, map[netip.Addr]int{}, map[netip.Addr]bool{}, map[netip.Addr]bool{}}
}

func (n nearSet) found(addr netip.Addr) { n.present[addr], n.doubtful[addr] = true, true }

// want replaces a VIP's backends, and adds those that the kernel lacks.
func (n nearSet) want(vip model.VIP) (added int, err error) {
	for _, addr := range n.byVIP[vip.Address] {
		if n.users[addr]--; n.users[addr] == 0 {
			delete(n.users, addr)
			n.doubtful[addr] = true
		}
	}
	delete(n.byVIP, vip.Address)
	for _, port := range vip.Ports {
		for _, addr := range port.Near {
			n.users[addr]++
			n.byVIP[vip.Address] = append(n.byVIP[vip.Address], addr)
		}
	}
	for _, addr := range n.byVIP[vip.Address] {
		if !n.present[addr] {
			if err := n.sets.Add(firewall.AddressIn(firewall.Near, addr)); err != nil {
				return added, err
			}
			n.present[addr], added = true, added+1
		}
	}
	return added, nil
}

// sweep removes the members that have no user. One that will not go is tried again next time.
func (n nearSet) sweep() {
	for addr := range n.doubtful {
		if n.users[addr] == 0 {
			if n.sets.Remove(firewall.AddressIn(firewall.Near, addr)) != nil {
				continue
			}
			delete(n.present, addr)
		}
		delete(n.doubtful, addr)
	}
}
