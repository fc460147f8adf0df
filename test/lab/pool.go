package lab

import (
	"fmt"
	"runtime"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"
)

// A guest keeps a core busy. Nodes on this machine's kernel mostly wait.
const nativePerCore = 4

var (
	// room counts in native testbeds, and is given out in the order of asking.
	room = semaphore.NewWeighted(int64(nativePerCore * runtime.NumCPU()))
	// guests keeps most of them out of that queue, so that the native scenarios run first.
	guests   = semaphore.NewWeighted(int64(runtime.NumCPU()))
	testbeds pool
)

// reserve waits until the machine has room, and returns a testbed that is t's alone until t ends.
func reserve(t T, ipvs bool) (*testbed, error) {
	if !ipvs {
		t.Cleanup(testbeds.keepNative())
	}
	acquire := func(s *semaphore.Weighted, n int64) {
		_ = s.Acquire(background, n) // fails only if its context ends
		t.Cleanup(func() { s.Release(n) })
	}
	if ipvs && useGuest() {
		acquire(guests, 1)
		acquire(room, nativePerCore)
	} else {
		acquire(room, 1)
	}

	b := testbeds.take(ipvs)
	if b.machine == nil {
		if err := b.boot(); err != nil {
			b.stop()
			return nil, fmt.Errorf("the lab did not start: %w", err)
		}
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
	mu      sync.Mutex
	made    int
	natives int // scenarios that run or wait
	idle    []*testbed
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
	p.natives++
	return func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		if p.natives--; p.natives > 0 {
			return
		}
		p.idle = slices.DeleteFunc(p.idle, func(b *testbed) bool {
			if !b.ipvs {
				b.stop()
			}
			return !b.ipvs
		})
	}
}
