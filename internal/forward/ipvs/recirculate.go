package ipvs

import (
	"errors"
	"net/netip"

	"github.com/lbctl/lbctl/internal/linux/firewall"
	"github.com/lbctl/lbctl/internal/model"
)

// Loop is a host.Loop.
type Loop interface {
	Ensure(ipv4 bool) (added []string, err error)
	Exists() bool
	Remove() error
}

// Recirculate has the CNI judge a family's clients from now on. The VIPs work without
// that, so a failure is left for the Guard to report and to repair.
func (n *Node) Recirculate(family firewall.Family) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if !n.recirculates[family] && !n.NoRecirculation {
		n.recirculates[family], n.loopExists = true, true
		_, _ = n.ensureLoop()
	}
}

func (n *Node) ensureLoop() (added []string, err error) {
	for family := range n.recirculates {
		layer := firewall.Layer{Family: family, Part: firewall.Recirculation}
		if family == firewall.IPv6 {
			if n.DropsIPv6Loop != nil && n.DropsIPv6Loop() {
				n.withoutIPv6 = n.withoutIPv6 || n.Rules.Uninstall(layer) == nil
				err = errors.Join(err, errors.New("firewalld would drop the IPv6 packets that lbctl shows the CNI; set IPv6_rpfilter=no in firewalld.conf, and reload it"))
				continue
			}
			n.withoutIPv6 = false
		}
		more, failure := n.Loop.Ensure(family == firewall.IPv4)
		added, err = append(added, more...), errors.Join(err, failure, n.Rules.Install(layer))
	}
	return added, err
}

// StopRecirculating undoes Recirculate for both families, also an earlier agent's.
func (n *Node) StopRecirculating() (err error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if !n.loopExists {
		return nil
	}
	clear(n.recirculates)
	for _, family := range []firewall.Family{firewall.IPv4, firewall.IPv6} {
		err = errors.Join(err, n.Rules.Uninstall(firewall.Layer{Family: family, Part: firewall.Recirculation}))
	}
	if err == nil { // The links go last, since the next agent goes by them.
		err = n.Loop.Remove()
	}
	n.loopExists = err != nil
	return err
}

// Recirculation is what the Forwarder needs of a Node for that.
type Recirculation interface {
	Recirculate(firewall.Family)
	StopRecirculating() error
}

// recirculators are the VIPs whose pods may see the client.
type recirculators struct {
	node Recirculation
	vips map[netip.Addr]bool
}

func (r recirculators) want(vip model.VIP) {
	if delete(r.vips, vip.Address); r.node != nil && vip.KeepsClient {
		r.vips[vip.Address] = true
		r.node.Recirculate(firewall.FamilyOf(vip.Address))
	}
}

// sweep stops once the last has gone. If that fails, it is tried again next time.
func (r recirculators) sweep() {
	if r.node != nil && len(r.vips) == 0 {
		_ = r.node.StopRecirculating()
	}
}
