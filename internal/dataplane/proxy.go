package dataplane

import (
	"errors"
	"net/netip"
	"slices"

	"github.com/lbctl/lbctl/internal/firewall"
	"github.com/lbctl/lbctl/internal/haproxy"
	"github.com/lbctl/lbctl/internal/plan"
)

func (p *Plane) applyProxy(vips []plan.VIP) map[netip.Addr]*haproxy.Result {
	listeners := make(map[netip.Addr][]haproxy.Listener, len(vips))
	for _, vip := range vips {
		listeners[vip.Address] = vip.Listeners()
	}
	return p.Proxy.Apply(listeners)
}

// proxied opens a port for as long as HAProxy listens on it. An IPVS service from
// the port's last method goes on serving until then.
func (a application) proxied(port plan.Port) error {
	in := func(set firewall.Set) firewall.Member { return firewall.Member{Set: set, Key: port.Key} }
	if err := a.guard(port); err != nil {
		return err
	}
	listening := slices.Contains(a.listening, port.Key.Address)
	a.outcome.Impaired = a.outcome.Impaired || !listening
	if a.ledger.ownsPort(port.Key) {
		if !listening {
			return nil
		}
		if err := errors.Join(a.set(in(firewall.Direct), false), a.removeService(port.Key)); err != nil {
			return err
		}
	}
	return errors.Join(a.set(in(firewall.Refused), listening && !port.Usable()), a.set(in(firewall.Open), listening))
}
