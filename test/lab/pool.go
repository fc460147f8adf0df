package lab

import (
	"fmt"
	"runtime"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"
)

var (
	// A guest keeps a core busy. Nodes on this machine's kernel mostly wait.
	roomInGuests = semaphore.NewWeighted(int64(runtime.NumCPU()))
	roomHere     = semaphore.NewWeighted(int64(4 * runtime.NumCPU()))
	testbeds     pool
)

// reserve waits until the machine has room, and returns a testbed that is t's alone until t ends.
func reserve(t T, ipvs bool) (*testbed, error) {
	if !ipvs {
		t.Cleanup(testbeds.keepNative())
	}
	room := roomHere
	if ipvs && useGuest() {
		room = roomInGuests
	}
	if err := room.Acquire(background, 1); err != nil {
		return nil, err
	}
	t.Cleanup(func() { room.Release(1) })

	b := testbeds.take(ipvs)
	if b.machine == nil {
		if err := b.boot(); err != nil {
			b.stop()
			return nil, fmt.Errorf("the lab did not start: %w", err)
		}
	}
	if b.inGuest() { // With less than a core it would get little done.
		testbeds.awaitNatives()
	}
	began := time.Now()
	t.Cleanup(func() {
		t.Logf("ran for %s on %s", time.Since(began).Round(time.Second), b.name) // go test counts the wait too
		testbeds.put(b)
	})
	return b, nil
}

// pool has the testbeds that no scenario is using.
type pool struct {
	mu       sync.Mutex
	made     int
	natives  int           // scenarios that run or wait
	noneLeft chan struct{} // closed when the last of them ends
	idle     []*testbed
}

// take returns an idle testbed, or else one that has yet to boot.
func (p *pool) take(ipvs bool) *testbed {
	p.mu.Lock()
	defer p.mu.Unlock()
	if i := slices.IndexFunc(p.idle, func(b *testbed) bool { return b.ipvs == ipvs }); i >= 0 {
		b := p.idle[i]
		p.idle = slices.Delete(p.idle, i, i+1)
		return b
	}
	p.made++
	return &testbed{name: fmt.Sprint("testbed", p.made), ipvs: ipvs}
}

func (p *pool) put(b *testbed) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.idle = append(p.idle, b)
}

// keepNative counts a native scenario until done is called. After the last one
// their testbeds stop, since idle API servers would take CPU time from the guests.
func (p *pool) keepNative() (done func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.natives++; p.natives == 1 {
		p.noneLeft = make(chan struct{})
	}
	return func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		if p.natives--; p.natives > 0 {
			return
		}
		close(p.noneLeft)
		p.idle = slices.DeleteFunc(p.idle, func(b *testbed) bool {
			if !b.ipvs {
				b.stop()
			}
			return !b.ipvs
		})
	}
}

// awaitNatives waits until no native scenario runs or waits.
func (p *pool) awaitNatives() {
	p.mu.Lock()
	noneLeft := p.noneLeft
	p.mu.Unlock()
	if noneLeft != nil {
		<-noneLeft
	}
}
