package ipvs

import (
	"errors"

	"github.com/lbctl/lbctl/internal/linux/firewall"
	"github.com/lbctl/lbctl/internal/model"
	"github.com/lbctl/lbctl/internal/model/status"
)

// Proxy is a forwarder for the ports that have a model.Listener. It ignores the others.
type Proxy interface {
	// Apply must not wait for the proxy. Its Outcomes say which ports are Listening so far.
	Apply(vips []model.VIP, prune bool) []model.Outcome
	// Refresh has it repair itself, and does not wait either.
	Refresh() error
	Observe([]model.VIP) [][]status.Port
}

func (f *Forwarder) applyProxy(vips []model.VIP, prune bool) []model.Outcome {
	if f.Proxy == nil {
		return make([]model.Outcome, len(vips))
	}
	return f.Proxy.Apply(vips, prune)
}

// proxied opens a port for as long as the proxy listens on it. An IPVS service from
// the port's last method goes on serving until then.
func (a application) proxied(port model.Port) error {
	in := func(set firewall.Set) firewall.Member { return firewall.Member{Set: set, Key: keyOf(port)} }
	if err := a.guard(port); err != nil {
		return err
	}
	listening := a.outcome.Listening[port.Key.Address]
	if a.ledger.ownsPort(keyOf(port)) {
		if !listening {
			return nil
		}
		if err := errors.Join(a.set(in(firewall.Direct), false), a.removeService(keyOf(port))); err != nil {
			return err
		}
	}
	if listening != a.state(keyOf(port)).open {
		a.outcome = &model.Outcome{} // Uncounted, or a drift check would take following the proxy for a repair.
	}
	return errors.Join(a.set(in(firewall.Refused), listening && !port.Usable()), a.set(in(firewall.Open), listening))
}

// ready reports whether some port is open, and none is still waiting for the proxy's first attempt.
func (a application) ready(vip model.VIP) bool {
	open := len(vip.Ports) == 0
	for _, port := range vip.Ports {
		if _, tried := a.outcome.Listening[port.Key.Address]; port.Proxy != nil && !tried {
			return false
		}
		if port.Proxy != nil || a.ledger.ownsPort(keyOf(port)) {
			open = open || a.has(firewall.Member{Set: firewall.Open, Key: keyOf(port)})
		}
	}
	return open
}
