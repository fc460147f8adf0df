package ipvs

import (
	"cmp"
	"errors"
	"maps"
	"net/netip"

	"github.com/lbctl/lbctl/internal/linux/firewall"
	"github.com/lbctl/lbctl/internal/model"
	"github.com/lbctl/lbctl/pkg/ipvs"
)

// application applies one VIP. Its steps are ordered so that a failure at any
// of them leaves nothing unrecorded, and no port open without its IPVS service,
// where the node's own listeners would get the traffic.
type application struct {
	*Forwarder
	outcome *model.Outcome
	prune   bool
	// next becomes the VIP's entry in the applied cache.
	next *applied
	// touched has the services that it has tried to write.
	touched map[ipvs.Key]bool
}

func (a application) vip(vip model.VIP) error {
	if err := a.set(firewall.AddressIn(firewall.VIPs, vip.Address), true); err != nil {
		return err
	}
	closed := firewall.AddressIn(firewall.Closed, vip.Address)
	if vip.Closed {
		if err := errors.Join(a.Prepare(firewall.FamilyOf(vip.Address)), a.set(closed, true)); err != nil {
			return err
		}
	}

	a.recirculators.want(vip)
	added, err := a.near.want(vip)
	if a.outcome.SetChanges += added; err == nil && len(vip.Uplinks) > 0 { // Until they are known, the last agent's hold.
		err = a.setUplinks(vip.Address, vip.Uplinks)
	}
	if err == nil && vip.Relays() {
		err = a.relay(vip)
	}
	admitted := firewall.AddressIn(firewall.Admitted, vip.Address)
	if err == nil && a.allow(admitted, bundledSources(vip)) != nil {
		vip = unbundled(vip)
	}
	if err != nil {
		return err
	}

	stale := maps.Clone(a.ledger.ports[vip.Address])
	for m := range a.members[vip.Address] {
		if key := portOf(m.Key); key.Protocol != "" && stale != nil && !stale[key] {
			stale[key] = false // in a set, but with no IPVS service of ours
		}
	}
	var errs []error
	before := a.outcome.IPVSChanges + a.outcome.SetChanges
	for _, port := range vip.Ports {
		if a.outcome.IPVSChanges+a.outcome.SetChanges-before >= writesPerTurn && errors.Join(errs...) == nil {
			a.yield(vip.Address)
			return nil
		}
		if stale[keyOf(port)] || port.Proxy != nil {
			delete(stale, keyOf(port))
			errs = append(errs, a.port(port))
		}
	}
	errs = append(errs, a.allowOnly(admitted, bundledSources(vip)))
	a.outcome.Ready = a.ready(vip)
	if !a.prune {
		return errors.Join(errs...)
	}
	for key, ours := range stale {
		errs = append(errs, a.removePort(key, ours))
	}
	if !vip.Relays() && errors.Join(errs...) == nil {
		errs = append(errs, a.stopRelaying(vip.Address))
	}
	if !vip.NeedsUplinks() && errors.Join(errs...) == nil {
		errs = append(errs, a.setUplinks(vip.Address, nil))
	}
	return errors.Join(append(errs, a.set(closed, vip.Closed))...)
}

// writesPerTurn is about how many one VIP gets before the others have their turn. A port is never left half done.
const writesPerTurn = 500

// yield ends a VIP's turn. The next one goes on from what the cache says has been done.
func (a application) yield(addr netip.Addr) {
	a.outcome.Pending, a.outcome.Again, a.next.whole = true, true, false
	for _, last := range a.applied.vips[addr].services {
		if !a.touched[last.Key] {
			a.next.services = append(a.next.services, last)
		}
	}
}

func (a application) port(port model.Port) error {
	if a.leavesTiers(port) {
		return nil // That has failed, and says why.
	}
	if port.Proxy != nil {
		return a.proxied(port)
	}
	in := func(set firewall.Set) firewall.Member { return firewall.Member{Set: set, Key: keyOf(port)} }
	if err := cmp.Or(a.set(in(firewall.Owned), true), a.guard(port)); err != nil {
		return err
	}
	if !port.Direct { // before a backend on another node can be picked
		if err := a.set(in(firewall.Direct), false); err != nil {
			return err
		}
	}
	var err error
	if port.Tiers != nil {
		err = a.tiers(port)
	}
	err = errors.Join(err, a.sync(serviceOf(keyOf(port), port.Balancer)))
	// A service with a refused setting goes on as it was, and follows its pods.
	if err != nil && !a.has(in(firewall.Open)) {
		return err
	}
	if a.prune || port.Usable() {
		err = errors.Join(err, a.set(in(firewall.Refused), !port.Usable()))
	}
	if err == nil {
		err = a.set(in(firewall.Direct), port.Direct)
	}
	return errors.Join(err, a.set(in(firewall.Open), true))
}

func (a application) removePort(key ipvs.Key, ours bool) error {
	for _, set := range []firewall.Set{firewall.Open, firewall.Refused, firewall.Direct} {
		if err := a.set(firewall.Member{Set: set, Key: key}, false); err != nil {
			return err
		}
	}
	a.published.Delete(key)
	if err := a.removeTiers(key); err != nil {
		return err
	}
	if ours {
		if err := a.removeService(key); err != nil {
			return err
		}
	}
	return a.guard(model.Port{Key: model.PortKey{Protocol: model.Protocol(key.Protocol), Address: key.Address}})
}

// removeService removes an IPVS service, and then the records of it.
func (a application) removeService(key ipvs.Key) error {
	if err := a.Table.Delete(key); err != nil {
		return err
	}
	a.outcome.IPVSChanges++
	if err := a.set(firewall.Member{Set: firewall.Owned, Key: key}, false); err != nil {
		return err
	}
	a.ledger.removePort(key)
	return nil
}

func (a application) has(m firewall.Member) bool { return a.members[m.Addr()][m] }

// set adds or removes a member, if that changes anything.
func (a application) set(m firewall.Member, present bool) error {
	switch {
	case a.has(m) == present:
		return nil
	case present:
		if err := a.Sets.Add(m); err != nil {
			return err
		}
		a.note(m)
	default:
		if err := a.Sets.Remove(m); err != nil {
			return err
		}
		delete(a.members[m.Addr()], m)
	}
	a.outcome.SetChanges++
	return nil
}
