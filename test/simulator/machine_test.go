package simulator

import (
	"fmt"
	"math"
	"math/rand/v2"
	"net/netip"
	"slices"
	"time"

	"github.com/lbctl/lbctl/internal/linux/lan"
	"github.com/lbctl/lbctl/internal/model"
)

const link = "eth0"

// machine is a node's kernel and disk. They outlive an agent.
type machine struct {
	*world
	index   int
	name    string
	address netip.Addr

	// These count the faults of each kind that it has now.
	off, frozen, linkDown, deaf, lossy int
	// addresses has when each VIP or anchor expires, or forever.
	addresses map[netip.Addr]time.Duration
	// forwards has the plans that the kernel has.
	forwards map[netip.Addr]model.VIP
	// takesIn has the VIPs with a local route.
	takesIn  map[netip.Addr]bool
	lastGood []byte
	losses   *rand.Rand

	daemon *daemon             // the last one made
	loaded map[netip.Addr]bool // the VIPs in its last config
	// onAdvert and onPacket stand for the sockets of a running agent.
	onAdvert func(lan.Speaker)
	onPacket func(packet []byte, from netip.Addr)
}

const forever = time.Duration(math.MaxInt64)

// newMachine gives nine machines an address in each /24, which keeps them clear of the VIPs.
func newMachine(w *world, index int) *machine {
	return &machine{
		world: w, index: index, name: fmt.Sprint("node", index+1), address: netip.AddrFrom4([4]byte{192, 0, byte(2 + index/9), byte(1 + index%9)}),
		addresses: map[netip.Addr]time.Duration{}, forwards: map[netip.Addr]model.VIP{}, takesIn: map[netip.Addr]bool{},
		losses: rand.New(rand.NewPCG(w.seed, uint64(1+index))),
	}
}

func (m *machine) online() bool { return m.off+m.frozen+m.linkDown == 0 }

// loses decides on one packet.
func (m *machine) loses() bool { return m.lossy > 0 && m.losses.IntN(100) < 30 }

func (m *machine) has(addr netip.Addr) bool { return m.addresses[addr] != 0 }

func (m *machine) add(addr netip.Addr) {
	if m.addresses[addr] = forever; addr.IsGlobalUnicast() {
		m.log("%s takes %s", m.name, addr)
	}
}

func (m *machine) remove(addr netip.Addr) {
	if m.has(addr) && addr.IsGlobalUnicast() {
		m.log("%s lets go of %s", m.name, addr)
		m.onRelease(m, addr)
	}
	delete(m.addresses, addr)
}

// lose is a removal by someone other than keepalived.
func (m *machine) lose(addr netip.Addr) {
	if m.has(addr) {
		m.remove(addr)
		m.daemon.lost(addr)
	}
}

// expire is the kernel's check of the lifetimes. Run once a second, it is up to a second late.
func (m *machine) expire() {
	var due []netip.Addr
	for addr, end := range m.addresses {
		if end <= m.now() && m.frozen == 0 {
			due = append(due, addr)
		}
	}
	slices.SortFunc(due, netip.Addr.Compare)
	for _, addr := range due {
		m.lose(addr)
	}
}

func (m *machine) at(addr netip.Addr) *machine {
	return m.machines[int(addr.As4()[2]-2)*9+int(addr.As4()[3]-1)]
}
