package simulator

import (
	"cmp"
	"container/heap"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"sync"
	"time"

	"github.com/lbctl/lbctl/internal/wake"
)

const ms = time.Millisecond

// world is the LAN and its clock. Its lock guards all that is modelled. Agents take
// that lock inside their own, so it is never held during a call to an agent.
type world struct {
	sync.Mutex
	seed     uint64
	start    time.Time
	machines []*machine
	// blocked counts the faults that keep packets from one machine to another.
	blocked [][]int
	// onEvent runs after each event, and onRelease before a machine loses a VIP.
	onEvent   func()
	onRelease func(m *machine, vip netip.Addr)

	// changed means that something has happened that the promises depend on.
	changed bool

	// heartbeats counts those that have been sent.
	heartbeats int

	events events
	// scheduled counts the events so far.
	scheduled int
	earlier   wake.Signal
	sleepsTo  time.Duration
	trace     []string
	tracing   bool
}

type event struct {
	at time.Duration
	// serial keeps those of one moment in the order in which they were scheduled.
	serial int
	do     func()
}

// events is a heap.Interface.
type events []event

func (e events) Len() int      { return len(e) }
func (e events) Swap(i, j int) { e[i], e[j] = e[j], e[i] }
func (e *events) Push(one any) { *e = append(*e, one.(event)) }

func (e events) Less(i, j int) bool {
	return cmp.Or(cmp.Compare(e[i].at, e[j].at), cmp.Compare(e[i].serial, e[j].serial)) < 0
}

// Pop returns nothing, since the caller has the event already.
func (e *events) Pop() any {
	*e = (*e)[:len(*e)-1]
	return nil
}

const maxNodes = 1000

func newWorld(seed uint64, nodes int) *world {
	w := &world{seed: seed, start: time.Now(), earlier: wake.New(), onEvent: func() {}, onRelease: func(*machine, netip.Addr) {}}
	for i := range nodes {
		w.machines, w.blocked = append(w.machines, newMachine(w, i)), append(w.blocked, make([]int, nodes))
	}
	return w
}

func (w *world) now() time.Duration { return time.Since(w.start) }

// after schedules an event, which runs under the lock.
func (w *world) after(d time.Duration, do func()) {
	at := w.now() + d
	w.scheduled++
	if heap.Push(&w.events, event{at, w.scheduled, do}); at < w.sleepsTo {
		w.earlier.Raise()
	}
}

// unlocked is for an event that calls an agent.
func (w *world) unlocked(call func()) {
	w.Unlock()
	defer w.Lock()
	call()
}

// run lets time pass until done, and reports whether that took no longer than limit.
func (w *world) run(limit time.Duration, done func() bool) bool {
	w.Lock()
	defer w.Unlock()
	over, timer := false, time.NewTimer(limit)
	defer timer.Stop()
	w.after(limit, func() { over = true })
	for !over && !done() {
		next := w.events[0]
		if rest := next.at - w.now(); rest > 0 {
			w.sleepsTo = next.at
			timer.Reset(rest)
			w.unlocked(func() {
				select {
				case <-timer.C:
				case <-w.earlier:
				}
			})
			w.sleepsTo = 0
			continue
		}
		heap.Pop(&w.events)
		next.do()
		w.onEvent()
	}
	return !over
}

// delay returns a time from least to most. It depends on the seed, the moment and salt
// alone, so the order in which goroutines ask for one does not change a history.
func (w *world) delay(least, most time.Duration, salt int) time.Duration {
	return least + time.Duration(rand.NewPCG(w.seed+uint64(salt)<<40, uint64(w.now())).Uint64()%uint64(most-least))
}

// leads reports whether packets can get from one machine to another.
func (w *world) leads(from, to *machine) bool {
	return from != to && from.online() && to.online() && to.deaf == 0 && w.blocked[from.index][to.index] == 0
}

// passes reports whether one packet does.
func (w *world) passes(from, to *machine) bool {
	return w.leads(from, to) && !from.loses() && !to.loses()
}

// connected means that all do, both ways.
func (w *world) connected(a, b *machine) bool {
	return w.leads(a, b) && w.leads(b, a) && a.lossy+b.lossy == 0
}

// log notes something that the promises depend on.
func (w *world) log(format string, args ...any) {
	if w.changed = true; w.tracing {
		w.trace = append(w.trace, fmt.Sprintf("%7.3f ", w.now().Seconds())+fmt.Sprintf(format, args...))
	}
}
