package simulator

import (
	"net/netip"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/lbctl/lbctl/internal/announce/vrrp"
	"github.com/lbctl/lbctl/internal/announce/vrrp/policy"
	"github.com/lbctl/lbctl/pkg/keepalived"
)

// testLAN is two nodes that speak VRRP: modelled ones, or real ones.
type testLAN interface {
	daemon(node int) vrrp.Daemon
	has(node int, addr netip.Addr) bool
	// cut stops, or lets through again, all packets between the two.
	cut(bool)
	setCarrier(node int, up bool)
	deleteAddress(node int, addr netip.Addr)
	// kill ends the node's keepalived with SIGKILL.
	kill(node int)
	// await lets time pass until done, and reports whether that came in time.
	await(done func() bool) bool
}

// pair runs one group on both nodes of a testLAN. Node high has the higher priority.
type pair struct {
	*testing.T
	testLAN
	unicast  bool
	interval time.Duration
}

const low, high = 0, 1

// The interval is long, so that a busy machine misses no advert. With slowInterval, three
// adverts take longer than a test's patience.
const interval, slowInterval, patience = 300 * ms, 15 * time.Second, 30 * time.Second

var (
	vip, otherVIP = vips[0], vips[1]
	elected       = keepalived.ID{Interface: link, VRID: 50}
	nodeAddresses = []netip.Addr{netip.MustParseAddr("192.0.2.1"), netip.MustParseAddr("192.0.2.2")}
)

func (p pair) instance(node int, id keepalived.ID, addresses ...netip.Addr) keepalived.Instance {
	in := keepalived.Instance{ID: id, Priority: uint8(150 + 100*node), Interval: p.interval, Anchor: netip.AddrFrom4([4]byte{127, 1, 1, id.VRID}), Addresses: addresses}
	if p.unicast {
		in.Source, in.Peers = nodeAddresses[node], []netip.Addr{nodeAddresses[1-node]}
	}
	return in
}

// timer is a group that a node has to itself. Made eligible, it turns master once it has missed
// three adverts, and later than any other group would. So a test can tell what happens within
// that time from what does not, with no clock.
func (p pair) timer(node int) keepalived.Instance {
	in := p.instance(node, keepalived.ID{Interface: link, VRID: uint8(60 + node)}, netip.AddrFrom4([4]byte{192, 0, 2, byte(60 + node)}))
	in.Priority, in.Interval = 1, interval
	return in
}

// load gives a node the group with these VIPs, or with none takes the group away.
func (p pair) load(node int, addresses ...netip.Addr) {
	p.Helper()
	instances := []keepalived.Instance{p.timer(node)}
	if len(addresses) > 0 {
		instances = append(instances, p.instance(node, elected, addresses...))
	}
	p.call(func() error {
		_, err := p.daemon(node).Apply(p.Context(), instances)
		return err
	})
}

// call lets time pass while a method blocks.
func (p pair) call(method func() error) {
	p.Helper()
	result := make(chan error, 1)
	go func() { result <- method() }()
	if !p.await(func() bool { return len(result) > 0 }) {
		p.Fatal("the call does not return")
	}
	if err := <-result; err != nil {
		p.Fatal(err)
	}
}

func (p pair) setEligible(node int, id keepalived.ID, eligible bool) {
	p.Helper()
	p.call(func() error { return p.daemon(node).SetEligible(id, eligible) })
}

func (p pair) state(node int, id keepalived.ID) keepalived.State { return p.daemon(node).States()[id] }

// now describes both nodes, as in "MASTER+ BACKUP": each one's state, and a plus if it has the VIP.
func (p pair) now() string {
	var words []string
	for _, node := range []int{low, high} {
		words = append(words, string(p.state(node, elected))+map[bool]string{true: "+"}[p.has(node, vip)])
	}
	return strings.Join(words, " ")
}

func (p pair) expect(want string) {
	p.Helper()
	if !p.await(func() bool { return p.now() == want }) {
		p.Fatalf("got %q, want %q", p.now(), want)
	}
}

// stays checks that low stays the master for as long as a takeover would need.
func (p pair) stays() {
	p.Helper()
	const want = "MASTER+ BACKUP"
	id := p.timer(high).ID
	p.setEligible(high, id, false)
	p.await(func() bool { return p.state(high, id) == keepalived.Fault })
	p.setEligible(high, id, true)
	if !p.await(func() bool { return p.state(high, id) == keepalived.Master || p.now() != want }) || p.now() != want {
		p.Fatalf("got %q, want %q to stay", p.now(), want)
	}
}

// slowDown leaves a backup no time to miss adverts, so it takes over only if it is told to.
func (p *pair) slowDown() {
	p.Helper()
	p.interval = slowInterval
	p.load(high, vip)
	p.load(low, vip)
	p.stays()
}

// contract is all that the simulator takes for granted. Each test starts with low as master, and high as backup.
var contract = map[string]func(pair){
	"a backup with a higher priority does not preempt": func(p pair) { p.stays() },
	"a penalty moves nothing by itself": func(p pair) {
		p.call(func() error { return p.daemon(low).SetPenalty(policy.Penalty) })
		p.stays()
	},
	"a master that is not eligible hands over, and returns as backup": func(p pair) {
		p.slowDown()
		p.setEligible(low, elected, false)
		p.expect("FAULT MASTER+")
		p.setEligible(low, elected, true)
		p.expect("BACKUP MASTER+")
	},
	"a master that stops hands over": func(p pair) {
		p.slowDown()
		go p.daemon(low).Stop()
		p.expect(" MASTER+")
	},
	"a master whose watchdog is not fed hands over": func(p pair) {
		p.slowDown()
		p.call(func() error {
			p.daemon(low).Feed(policy.StallAfter)
			return nil
		})
		p.expect(" MASTER+")
	},
	"a master that loses its group hands over": func(p pair) {
		p.slowDown()
		p.load(low)
		p.expect(" MASTER+")
	},
	"a killed master keeps its addresses until the next start": func(p pair) {
		p.kill(low)
		p.expect("+ MASTER+")
		p.load(low, vip)
		p.expect("BACKUP MASTER+")
	},
	"a master with no carrier lets go": func(p pair) {
		p.setCarrier(low, false)
		p.expect("FAULT MASTER+")
		p.setCarrier(low, true)
		p.expect("BACKUP MASTER+")
	},
	"a master whose VIP is deleted calls an election": func(p pair) {
		p.deleteAddress(low, vip)
		p.expect("BACKUP MASTER+")
	},
	"a reload changes the VIPs and keeps the master, though the nodes differ": func(p pair) {
		p.load(low, vip, otherVIP)
		if p.stays(); !p.has(low, otherVIP) {
			p.Error("the master lacks the new VIP")
		}
		p.load(low, vip)
		p.load(high, vip, otherVIP)
		if p.stays(); p.has(low, otherVIP) || p.has(high, otherVIP) {
			p.Error("a node has a VIP that the master's config lacks")
		}
	},
	"of two masters the higher priority stays": func(p pair) {
		p.cut(true)
		p.expect("MASTER+ MASTER+")
		p.cut(false)
		p.expect("BACKUP MASTER+")
	},
	"of two masters one with a penalty goes": func(p pair) {
		p.call(func() error { return p.daemon(high).SetPenalty(policy.Penalty) })
		p.cut(true)
		p.expect("MASTER+ MASTER+")
		p.cut(false)
		p.expect("MASTER+ BACKUP")
	},
}

// testContract runs the contract in both modes. run calls its argument with a fresh LAN.
func testContract(t *testing.T, run func(*testing.T, func(*testing.T, testLAN))) {
	t.Helper()
	for name, test := range contract {
		for mode, unicast := range map[string]bool{"multicast": false, "unicast": true} {
			t.Run(name+"/"+mode, func(t *testing.T) {
				run(t, func(t *testing.T, l testLAN) {
					t.Helper()
					p := pair{t, l, unicast, interval}
					p.load(low, vip)
					p.load(high, vip)
					p.expect("FAULT FAULT")
					p.setEligible(low, elected, true)
					p.expect("MASTER+ FAULT")
					p.setEligible(high, elected, true)
					p.expect("MASTER+ BACKUP")
					test(p)
				})
			})
		}
	}
}

func TestContractOfTheModel(t *testing.T) {
	testContract(t, func(t *testing.T, test func(*testing.T, testLAN)) {
		t.Helper()
		synctest.Test(t, func(t *testing.T) {
			w := newWorld(1, 2)
			for _, m := range w.machines {
				newDaemon(m, keepalived.Options{OnChange: func() {}, OnExit: func(error) {}}, w.unlocked)
			}
			w.every(ms, ms, func() {}) // so that await looks often
			test(t, modelledLAN{w})
		})
	})
}

type modelledLAN struct{ w *world }

func (l modelledLAN) do(node int, change func(*machine)) {
	l.w.Lock()
	defer l.w.Unlock()
	change(l.w.machines[node])
}

func (l modelledLAN) daemon(node int) vrrp.Daemon { return l.w.machines[node].daemon }

func (l modelledLAN) has(node int, addr netip.Addr) (has bool) {
	l.do(node, func(m *machine) { has = m.has(addr) })
	return has
}

func (l modelledLAN) cut(on bool) {
	l.do(low, func(m *machine) {
		m.blocked[low][high] = map[bool]int{true: 1}[on]
		m.blocked[high][low] = m.blocked[low][high]
	})
}

func (l modelledLAN) setCarrier(node int, up bool) {
	l.do(node, func(m *machine) {
		m.linkDown = map[bool]int{false: 1}[up]
		m.daemon.track()
	})
}

func (l modelledLAN) deleteAddress(node int, addr netip.Addr) {
	l.do(node, func(m *machine) { m.lose(addr) })
}
func (l modelledLAN) kill(node int) { l.do(node, func(m *machine) { m.daemon.kill() }) }

func (l modelledLAN) await(done func() bool) bool {
	return l.w.run(patience, func() (is bool) {
		l.w.unlocked(func() { is = done() })
		return is
	})
}
