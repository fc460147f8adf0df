package ipvs

import (
	"errors"
	"net/netip"
	"slices"

	"github.com/lbctl/lbctl/internal/linux/firewall"
	"github.com/lbctl/lbctl/internal/model"
)

func (p *Forwarder) applyProxy(vips []model.VIP) map[netip.Addr]*model.ProxyOutcome {
	listeners := make(map[netip.Addr][]model.Listener, len(vips))
	for _, vip := range vips {
		listeners[vip.Address] = vip.Listeners()
	}
	return p.Proxy.Apply(listeners)
}

// proxied opens a port for as long as HAProxy listens on it. An IPVS service from
// the port's last method goes on serving until then.
func (a application) proxied(port model.Port) error {
	in := func(set firewall.Set) firewall.Member { return firewall.Member{Set: set, Key: keyOf(port)} }
	if err := a.guard(port); err != nil {
		return err
	}
	listening := slices.Contains(a.listening, port.Key.Address)
	a.outcome.Impaired = a.outcome.Impaired || !listening
	if a.ledger.ownsPort(keyOf(port)) {
		if !listening {
			return nil
		}
		if err := errors.Join(a.set(in(firewall.Direct), false), a.removeService(keyOf(port))); err != nil {
			return err
		}
	}
	return errors.Join(a.set(in(firewall.Refused), listening && !port.Usable()), a.set(in(firewall.Open), listening))
}
