// Package lookup finds the node on which a connection ends, when its packets come to one that has not seen it.
// That node's conntrack is the only record of it. So nothing is copied between nodes beforehand.
package lookup

import (
	"context"
	"errors"
	"net/netip"
	"slices"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/lbctl/lbctl/internal/linux/firewall"
	"github.com/lbctl/lbctl/internal/model"
	"github.com/lbctl/lbctl/internal/model/problem"
	"github.com/lbctl/lbctl/internal/wake"
	"github.com/lbctl/lbctl/pkg/ipvs"
)

// Peers is a peer.Mesh.
type Peers interface {
	Peers() []model.PeerState
	Tell(name string, message []byte)
	OnMessage(func(name string, message []byte))
}

// Tunnels is that of package forward/ipvs.
type Tunnels interface {
	Receives(like netip.Addr) bool
	Send(to netip.Addr)
}

// Verdicts is a firewall.Queue.
type Verdicts interface {
	Accept(firewall.Packet)
	Drop(firewall.Packet)
	Reset(firewall.Packet)
}

// Backup is an ipvs.Backup.
type Backup interface {
	Add([]ipvs.Connection) error
}

// Kernel is what a Finder needs of the node.
type Kernel struct {
	// Open starts to call handle with each packet of an unknown connection.
	Open        func(ctx context.Context, handle func(firewall.Packet)) (Verdicts, Backup, error)
	Track       func(firewall.Flow) (firewall.Tracked, bool)
	LastVisit   func(_ firewall.Flow, pod netip.Addr) (time.Duration, bool)
	Hold        func([]firewall.Flow, func() error) error
	SendVia     func(packet []byte, via netip.Addr) error
	SendWrapped func(packet []byte, to netip.Addr) error
	SetGuessing func(bool) error
	Forget      func([]ipvs.Key, func(ipvs.Key, netip.AddrPort, ipvs.DestinationReading) bool) error
	// Members are those of the firewall's sets, which have the marks of the second tiers.
	Members func() ([]firewall.Member, error)
	// LacksRules reports whether the rules that queue the packets cannot be written.
	LacksRules func() bool
}

// Finder asks its peers about connections, and answers their questions.
type Finder struct {
	Kernel
	Peers Peers
	// Tunnels is nil if they are off.
	Tunnels Tunnels
	// Needed receives when a port is about to need lookups.
	Needed wake.Signal
	// Plans returns those that have been applied, and Plan one of them.
	Plans func() []model.VIP
	Plan  func(netip.Addr) model.VIP
	// Serving returns the VIPs that this node holds or announces.
	Serving func() map[netip.Addr]bool
	// Dead reports whether a node has stopped answering pings.
	Dead func(netip.Addr) bool
	// DrainTimeout is that of a port with none of its own.
	DrainTimeout time.Duration
	Problems     *problem.Board
	Lookups      *prometheus.CounterVec

	guesses atomic.Pointer[string]
	found   chan found
	told    chan letter

	// These are set before the first packet, once some port needs them.
	packets  chan firewall.Packet
	verdicts Verdicts
	backup   Backup

	// The rest belongs to Run.
	questions questions
	served    map[netip.Addr]bool
	dead      map[string]bool
	// again are the services whose connections are to be forgotten once more, and when.
	again map[ipvs.Key]time.Time
}

// Guesses says why the node goes by a hash in place of lookups, or returns "".
func (f *Finder) Guesses() string {
	if why := f.guesses.Load(); why != nil {
		return *why
	}
	return ""
}

type letter struct {
	from    string
	at      time.Time
	records []record
}

// Run works until ctx ends.
func (f *Finder) Run(ctx context.Context) {
	const backlog = 1024
	asked, answered, ended := make(chan letter, backlog), make(chan letter, backlog), make(chan letter, backlog)
	f.told = make(chan letter, backlog)
	f.Peers.OnMessage(func(from string, message []byte) {
		kind, records := decode(message)
		select {
		case map[byte]chan letter{kindQuestions: asked, kindAnswers: answered, kindResets: f.told, kindEnded: ended}[kind] <- letter{from, time.Now(), records}:
		default: // The question will come again.
		}
	})
	go f.answer(ctx, asked)
	f.found, f.questions = make(chan found, firewall.QueueLength), newQuestions(f)
	go f.release(ctx)
	upkeep := time.NewTicker(upkeepPace)
	defer upkeep.Stop()
	for tick := (<-chan time.Time)(nil); ; {
		ticked := false
		select {
		case <-ctx.Done():
			return
		case <-f.Needed:
			if f.verdicts == nil {
				_ = f.open(ctx) // The upkeep tries again, and reports.
			}
		case <-upkeep.C:
			f.upkeep(ctx)
		case p := <-f.packets:
			for f.questions.add(p); len(f.packets) > 0; {
				f.questions.add(<-f.packets)
			}
		case l := <-answered:
			f.questions.hear(l.from, l.records)
		case l := <-ended:
			f.questions.hearEnded(l)
		case <-tick:
			ticked, tick = true, nil
		}
		for range len(answered) { // No question may run out of time while its answer waits here.
			l := <-answered
			f.questions.hear(l.from, l.records)
		}
		if ticked {
			f.questions.tick()
		}
		if f.questions.flush(); tick == nil && f.questions.busy() {
			tick = time.After(tickPace)
		}
	}
}

func (f *Finder) tell(name string, kind byte, records []record) {
	for _, message := range encode(kind, records) {
		f.Peers.Tell(name, message)
	}
}

// ends reports whether a flow ends on this node. That needs no plan, so an agent that has just started is right
// too. A node that has only passed the flow on has an entry as well, which the VIP itself answers.
func (f *Finder) ends(flow firewall.Flow) (firewall.Tracked, bool) {
	if tracked, found := f.Track(flow); found && tracked.Backend != flow.Server.Addr() {
		return tracked, true
	}
	return firewall.Tracked{}, false
}

// port returns the one that a flow is for, if it has lookups.
func (f *Finder) port(flow firewall.Flow) (model.Port, bool) {
	key := model.PortKey{Protocol: model.Protocol(ipvs.ProtocolOf(flow.Protocol)), Address: flow.Server}
	ports := f.Plan(flow.Server.Addr()).Ports
	if i := slices.IndexFunc(ports, func(p model.Port) bool { return p.Key == key }); i >= 0 && ports[i].Tiers != nil && ports[i].Tiers.LooksUp {
		return ports[i], true
	}
	return model.Port{}, false
}

func (f *Finder) open(ctx context.Context) (err error) {
	if f.LacksRules() {
		return errors.New("its nftables table cannot be written; see ApplyFailed")
	}
	if f.packets == nil { // It takes over a megabyte, which most nodes never need.
		f.packets = make(chan firewall.Packet, firewall.QueueLength)
	}
	if f.verdicts == nil {
		f.verdicts, f.backup, err = f.Open(ctx, func(p firewall.Packet) {
			select {
			case f.packets <- p:
			case <-ctx.Done():
			}
		})
		if err == nil {
			go f.endResets(ctx)
		}
	}
	return err
}
