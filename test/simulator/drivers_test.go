package simulator

import (
	"context"
	"encoding/json"
	"errors"
	"maps"
	"net/netip"
	"slices"
	"time"

	"github.com/lbctl/lbctl/internal/controller"
	"github.com/lbctl/lbctl/internal/linux/host"
	"github.com/lbctl/lbctl/internal/linux/lan"
	"github.com/lbctl/lbctl/internal/model"
	"github.com/lbctl/lbctl/internal/model/status"
)

// The agent as vrrp.Host.

func (a *agent) Links() ([]model.Link, error) {
	a.enter()
	defer a.Unlock()
	return []model.Link{{Name: link, Up: a.linkDown == 0, Addresses: []netip.Prefix{netip.PrefixFrom(a.address, 16)}}}, nil
}

func (a *agent) WatchLinks(_ context.Context, onChange func()) error {
	a.Lock()
	defer a.Unlock()
	a.onLinks = onChange
	a.unlocked(onChange)
	return nil
}

func (a *agent) Probe(_ string, addresses []netip.Addr) lan.Answers {
	answers := lan.Answers{}
	answer := func(addr netip.Addr, mac string) {
		if !slices.Contains(answers[addr].MACs, mac) {
			answers[addr] = lan.Answer{MACs: append(answers[addr].MACs, mac)}
		}
	}
	for range 3 {
		a.enter()
		for _, addr := range addresses {
			if addr == squatted && a.online() {
				answer(addr, "squatter")
			}
			for _, other := range a.machines {
				if (other.address == addr || other.has(addr)) && a.connected(a.machine, other) {
					answer(addr, other.name)
				}
			}
		}
		a.Unlock()
		time.Sleep(70 * ms)
	}
	return answers
}

func (a *agent) Addresses(match func(netip.Addr) bool) (found []host.Address, _ error) {
	a.Lock()
	if a.stopped() { // The caller holds a lock, so it cannot wait. It looks again after the pause.
		a.deliver(a.daemon.options.OnChange)
	} else if !a.dead {
		for addr, end := range a.addresses {
			found = append(found, host.Address{IP: addr, Permanent: end == forever})
		}
	}
	a.Unlock()
	slices.SortFunc(found, func(a, b host.Address) int { return a.IP.Compare(b.IP) })
	return slices.DeleteFunc(found, func(h host.Address) bool { return !match(h.IP) }), nil
}

func (a *agent) Renew(addresses []host.Address, lifetime time.Duration) error {
	a.Lock()
	defer a.Unlock()
	for _, h := range addresses {
		a.addresses[h.IP] = a.now() + lifetime
	}
	return nil
}

func (a *agent) Remove(h host.Address) error {
	a.Lock()
	defer a.Unlock()
	if a.daemon == nil {
		a.remove(h.IP)
	} else {
		a.lose(h.IP)
	}
	return nil
}

func (*agent) Delivered(host.Address) bool { return true }

// The agent as vrrp.Adverts.

type heard struct {
	lan.Speaker
	at time.Duration
}

func (a *agent) Join(string) error {
	a.Lock()
	defer a.Unlock()
	if !a.dead {
		a.onAdvert = a.hear
	}
	return nil
}

func (a *agent) hear(s lan.Speaker) {
	if i := slices.IndexFunc(a.speakers, func(h heard) bool { return h.VRID == s.VRID && h.Source == s.Source }); i >= 0 {
		a.speakers[i].at = a.now()
	} else {
		a.speakers = append(a.speakers, heard{s, a.now()})
	}
}

func (a *agent) Speakers() []lan.Speaker {
	a.Lock()
	defer a.Unlock()
	speakers, now := make([]lan.Speaker, 0, len(a.speakers)), a.now()
	for _, h := range a.speakers {
		if now-h.at < 5*time.Second {
			speakers = append(speakers, h.Speaker)
		}
	}
	return speakers
}

// LastHeard is asked only for the reports of moves, which no one reads here.
func (*agent) LastHeard(string, uint8) (never time.Time) { return never }

// Contender is asked only about predecessors, and there are none.
func (*agent) Contender(func(lan.Speaker) bool) (none lan.Speaker, found bool) { return none, false }

// The agent as peer.Transport.

func (a *agent) Send(packet []byte, from, to netip.Addr) {
	a.Lock()
	defer a.Unlock()
	a.heartbeats++
	if receiver := a.at(to); !a.dead && a.passes(a.machine, receiver) {
		a.after(a.delay(ms/10, 2*ms, a.index*5+receiver.index), func() {
			if receiver.onPacket != nil {
				receiver.onPacket(packet, from)
			}
		})
	}
}

func (a *agent) Serve(handle func([]byte, netip.Addr)) {
	a.Lock()
	defer a.Unlock()
	a.onPacket = func(packet []byte, from netip.Addr) { a.deliver(func() { handle(packet, from) }) }
}

func (*agent) Close() error { return nil }

// forwarder implements controller.Forwarder.
type forwarder struct{ *agent }

func (f forwarder) Apply(plans []model.VIP, prune bool) []model.Outcome {
	f.enter()
	defer f.Unlock()
	outcomes := make([]model.Outcome, len(plans))
	for i, plan := range plans {
		_, has := f.forwards[plan.Address]
		if f.dead || f.kernelFails > 0 {
			outcomes[i] = model.Outcome{Ready: has, Err: errors.New("the kernel refuses")}
			continue
		}
		f.checkApply(f.agent, plan, prune)
		f.forwards[plan.Address], outcomes[i].Ready = plan, true
	}
	return outcomes
}

func (f forwarder) Remove(addresses []netip.Addr) map[netip.Addr]error {
	f.enter()
	defer f.Unlock()
	for _, addr := range addresses {
		if !f.dead {
			f.checkRemoval(f.agent, addr)
			delete(f.forwards, addr)
		}
	}
	return nil
}

func (f forwarder) Owns(addr netip.Addr) bool {
	f.Lock()
	defer f.Unlock()
	_, has := f.forwards[addr]
	return has
}

func (f forwarder) Owned() []netip.Addr {
	f.Lock()
	defer f.Unlock()
	return slices.SortedFunc(maps.Keys(f.forwards), netip.Addr.Compare)
}

func (forwarder) Refresh() error                           { return nil }
func (forwarder) NeedsResync(model.VIP) bool               { return false }
func (forwarder) Flushed() bool                            { return false }
func (forwarder) Observe(vips []model.VIP) [][]status.Port { return make([][]status.Port, len(vips)) }

// disk has the last good state, in its stored form.
type disk struct{ *agent }

func (d disk) Load() (saved controller.LastGood, err error) {
	d.Lock()
	defer d.Unlock()
	if d.lastGood != nil {
		err = json.Unmarshal(d.lastGood, &saved)
	}
	return saved, err
}

func (d disk) Save(saved controller.LastGood) (err error) {
	d.enter()
	defer d.Unlock()
	if !d.dead {
		d.lastGood, err = json.Marshal(saved)
	}
	return err
}
