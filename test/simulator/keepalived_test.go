package simulator

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"net/netip"
	"reflect"
	"slices"
	"time"

	"github.com/lbctl/lbctl/internal/announce/vrrp/policy"
	"github.com/lbctl/lbctl/internal/linux/lan"
	"github.com/lbctl/lbctl/pkg/keepalived"
)

// daemon is the model of keepalived, as lbctl configures and supervises it. It implements vrrp.Daemon.
type daemon struct {
	*machine
	options keepalived.Options
	// deliver runs a call to the agent when the agent can take it.
	deliver func(call func())

	instances []*instance // nil while there is no process
	eligible  map[keepalived.ID]bool
	penalty   uint8
	// reported are the states that the agent has been told of.
	reported  map[keepalived.ID]keepalived.State
	firstLoad time.Duration
	// ended means that its agent has died, and taken the process with it.
	ended bool
	// crashed means that the process was killed, and has not been started again.
	crashed bool
	// starves is when the watchdog ends the process, or 0 if it has not been fed.
	starves time.Duration
}

type instance struct {
	keepalived.Instance
	state keepalived.State
	// due is when a backup takes over, or a master sends its next advert. wakes is when an event looks at that.
	due, wakes time.Duration
	promoted   time.Duration // when it last became master
}

func newDaemon(m *machine, o keepalived.Options, deliver func(func())) *daemon {
	m.daemon = &daemon{machine: m, options: o, deliver: deliver, eligible: map[keepalived.ID]bool{}}
	return m.daemon
}

func (d *daemon) Apply(_ context.Context, wanted []keepalived.Instance) (changed bool, err error) {
	d.Lock()
	defer d.Unlock()
	if d.ended || slices.EqualFunc(d.instances, wanted, func(a *instance, b keepalived.Instance) bool { return reflect.DeepEqual(a.Instance, b) }) {
		return false, nil
	}
	if len(wanted) == 0 {
		d.unlocked(d.Stop)
		return true, nil
	}
	d.wait(5*ms, 60*ms) // for the config test
	if d.ended {
		return false, nil
	}
	d.load(wanted)
	d.wait(20*ms, 40*ms) // for the confirmation
	if d.instances == nil {
		return true, errors.New("keepalived ended unasked")
	}
	return true, nil
}

// wait blocks the agent's goroutine for a while, and for as long as the agent is paused.
func (d *daemon) wait(least, most time.Duration) {
	done := make(chan struct{})
	d.after(d.delay(least, most, d.index), func() { d.deliver(func() { close(done) }) })
	d.unlocked(func() { <-done })
}

func (d *daemon) load(wanted []keepalived.Instance) {
	d.log("%s loads %d groups", d.name, len(wanted))
	old, starting := d.instances, d.instances == nil
	if d.instances, d.loaded = nil, map[netip.Addr]bool{}; starting {
		d.starves = 0
	}
	for _, config := range wanted {
		in := &instance{}
		if i := slices.IndexFunc(old, func(in *instance) bool { return in.ID == config.ID }); i >= 0 {
			in = old[i]
			old = slices.Delete(old, i, i+1)
		}
		for _, addr := range config.Addresses {
			if d.loaded[addr] = true; starting {
				d.remove(addr)
			} else if in.state == keepalived.Master && !slices.Contains(in.Addresses, addr) {
				d.add(addr)
			}
		}
		for _, addr := range in.Addresses {
			if in.state == keepalived.Master && !slices.Contains(config.Addresses, addr) {
				d.remove(addr)
			}
		}
		in.Instance, d.instances = config, append(d.instances, in)
	}
	for _, in := range old {
		d.enter(in, "")
	}
	d.crashed, d.firstLoad = false, cmp.Or(d.firstLoad, d.now())
	d.track()
	d.report()
}

func (d *daemon) Stop() {
	d.Lock()
	defer d.Unlock()
	if d.instances == nil {
		return
	}
	for _, in := range d.instances {
		d.enter(in, "")
	}
	d.instances, d.reported = nil, nil
	d.unlocked(func() {
		d.options.OnChange()
		d.options.OnExit(nil)
	})
}

// kill ends the process with no advert, and leaves its addresses behind.
func (d *daemon) kill() {
	if d.instances == nil {
		return
	}
	for _, in := range d.instances {
		in.state = ""
	}
	d.instances, d.reported, d.crashed = nil, nil, true
	d.deliver(func() {
		d.options.OnChange()
		d.options.OnExit(errors.New("keepalived ended unasked"))
	})
}

func (d *daemon) Feed(patience time.Duration) {
	d.Lock()
	defer d.Unlock()
	running := make(chan struct{})
	d.deliver(func() { close(running) })
	d.unlocked(func() { <-running })
	if d.instances == nil {
		return
	}
	if d.starves == 0 {
		d.after(policy.StallAfter, d.watch)
	}
	d.starves = d.now() + patience
}

// watch is the watchdog. Its clock stands still with the machine's.
func (d *daemon) watch() {
	if d.instances == nil || d.starves == 0 {
		return
	}
	if d.frozen > 0 {
		d.starves = d.now() + policy.StallAfter
	}
	if rest := d.starves - d.now(); rest > 0 {
		d.after(min(rest, policy.StallAfter), d.watch)
		return
	}
	d.log("%s has stalled", d.name)
	for _, in := range d.instances {
		d.enter(in, "")
	}
	d.kill()
}

func (d *daemon) States() map[keepalived.ID]keepalived.State {
	d.Lock()
	defer d.Unlock()
	return d.reported
}

func (d *daemon) SetEligible(id keepalived.ID, eligible bool) error {
	d.Lock()
	defer d.Unlock()
	if d.eligible[id] != eligible {
		d.eligible[id] = eligible
		d.after(d.delay(ms/10, 2*ms, d.index), d.track)
	}
	return nil
}

func (d *daemon) SetPenalty(points uint8) error {
	d.Lock()
	defer d.Unlock()
	d.penalty = points
	return nil
}

// track follows the track files and the carrier.
func (d *daemon) track() {
	for _, in := range d.instances {
		if fault := !d.eligible[in.ID] || d.linkDown > 0; fault && in.state != keepalived.Fault {
			d.enter(in, keepalived.Fault)
		} else if !fault && (in.state == keepalived.Fault || in.state == "") {
			d.enter(in, keepalived.Backup)
		}
	}
}

// lost has a master whose VIP is deleted call a new election.
func (d *daemon) lost(addr netip.Addr) {
	for _, in := range d.instances {
		if in.state == keepalived.Master && slices.Contains(in.Addresses, addr) {
			d.enter(in, keepalived.Backup)
		}
	}
}

// enter changes an instance's state. The empty one is for an instance that ends.
func (d *daemon) enter(in *instance, state keepalived.State) {
	if in.state == keepalived.Master {
		if state != keepalived.Backup {
			d.advertise(in, 0)
		}
		for _, addr := range append([]netip.Addr{in.Anchor}, in.Addresses...) {
			d.remove(addr)
		}
	}
	switch in.state = state; state {
	case keepalived.Master:
		in.promoted = d.now()
		for _, addr := range append([]netip.Addr{in.Anchor}, in.Addresses...) {
			d.add(addr)
		}
		d.advertise(in, d.priority(in))
		d.schedule(in, in.Interval)
	case keepalived.Backup:
		d.schedule(in, 3*in.Interval+d.skew(in))
	}
	d.report()
}

func (d *daemon) priority(in *instance) uint8 { return uint8(max(1, int(in.Priority)-int(d.penalty))) }

func (d *daemon) skew(in *instance) time.Duration {
	return in.Interval * time.Duration(256-int(d.priority(in))) / 256
}

// schedule sets the instance's timer. Putting it off, as each advert does, takes no new event.
func (d *daemon) schedule(in *instance, wait time.Duration) {
	if in.due = d.now() + wait; in.wakes > d.now() && in.wakes <= in.due {
		return
	}
	in.wakes = in.due
	d.after(wait, func() {
		switch now := d.now(); {
		case now != in.wakes || in.state != keepalived.Master && in.state != keepalived.Backup:
		case now < in.due:
			d.schedule(in, in.due-now)
		case d.frozen > 0:
			d.schedule(in, in.Interval)
		case in.state == keepalived.Backup:
			d.enter(in, keepalived.Master)
		default:
			d.advertise(in, d.priority(in))
			d.schedule(in, in.Interval)
		}
	})
}

func (d *daemon) advertise(in *instance, priority uint8) {
	advert, peers := lan.Speaker{Link: link, VRID: in.ID.VRID, Source: d.address, Advertises: in.Anchor, Multicast: !in.Source.IsValid()}, in.Peers
	d.after(d.delay(ms/10, ms, d.index), func() {
		for _, to := range d.machines {
			if !d.passes(d.machine, to) || !advert.Multicast && !slices.Contains(peers, to.address) {
				continue
			}
			if to.onAdvert != nil {
				to.onAdvert(advert)
			}
			if to.daemon != nil {
				to.daemon.hear(advert, priority)
			}
		}
	})
}

func (d *daemon) hear(advert lan.Speaker, theirs uint8) {
	for _, in := range d.instances {
		switch ours := d.priority(in); {
		case in.ID.VRID != advert.VRID:
		case in.state == keepalived.Backup && theirs == 0:
			d.schedule(in, d.skew(in))
		case in.state == keepalived.Backup:
			d.schedule(in, 3*in.Interval+d.skew(in))
		case in.state != keepalived.Master:
		case theirs == 0:
			d.advertise(in, ours)
		case theirs > ours || theirs == ours && d.address.Less(advert.Source):
			d.advertise(in, ours)
			d.enter(in, keepalived.Backup)
		}
	}
}

// report tells the agent of the states, a moment after the addresses have changed.
func (d *daemon) report() {
	d.after(d.delay(ms/10, 3*ms, d.index), func() {
		d.deliver(func() {
			d.Lock()
			states := map[keepalived.ID]keepalived.State{}
			for _, in := range d.instances {
				states[in.ID] = in.state
			}
			news := !maps.Equal(states, d.reported)
			d.reported = states
			d.Unlock()
			if news {
				d.options.OnChange()
			}
		})
	})
}

// group returns the instance that has a VIP, or nil.
func (d *daemon) group(vip netip.Addr) *instance {
	for _, in := range d.instances {
		if slices.Contains(in.Addresses, vip) {
			return in
		}
	}
	return nil
}

func (d *daemon) instance(id keepalived.ID) *instance {
	if i := slices.IndexFunc(d.instances, func(in *instance) bool { return in.ID == id }); i >= 0 {
		return d.instances[i]
	}
	return nil
}
