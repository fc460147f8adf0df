// Package haproxy is the forwarder that runs HAProxy as a supervised child.
// Listeners change by a reload, and servers through the runtime API.
package haproxy

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"maps"
	"net/netip"
	"reflect"
	"slices"
	"sync"
	"time"

	"github.com/lbctl/lbctl/internal/metrics"
	"github.com/lbctl/lbctl/internal/model"
	"github.com/lbctl/lbctl/pkg/ratelimit"
)

// Options configures a Forwarder.
type Options struct {
	// Dir is a folder for the Forwarder alone. New empties it.
	Dir string
	// Confine has HAProxy give up root, and sight of the files.
	Confine bool
	// AccessLog, if set, gets a line for each request.
	AccessLog io.Writer
	// DrainTimeout is how long a server that is no longer listed keeps its connections.
	DrainTimeout time.Duration
	IdleTimeout  time.Duration
	// OnChange is told of a VIP for which Apply would now return another Outcome.
	OnChange func(netip.Addr)
	Logger   *slog.Logger
	Metrics  *metrics.Metrics
}

// Forwarder serves the ports that have a Proxy, and ignores the others. HAProxy can take
// seconds to start or to answer, so Apply only notes what is wanted, and Run brings it about.
type Forwarder struct {
	daemon *daemon // belongs to Run
	loop   *ratelimit.Loop[netip.Addr]

	mu   sync.Mutex // never held while talking to HAProxy
	vips map[netip.Addr]*progress
}

// everything is the key that stands for all VIPs.
var everything netip.Addr

// progress is how far HAProxy has come with one VIP.
type progress struct {
	wanted []model.Listener
	// asked counts the changes of wanted, and tried those that HAProxy has been given.
	asked, tried int
	// These are as in model.Outcome. listening is replaced, and never altered.
	listening map[netip.AddrPort]bool
	changes   int
	err       error
}

// New returns a Forwarder, having ended any HAProxy that the last one in Dir left behind.
func New(o Options) (*Forwarder, error) {
	if err := Cleanup(o.Dir); err != nil {
		return nil, err
	}
	f := &Forwarder{
		vips: map[netip.Addr]*progress{},
		loop: ratelimit.New[netip.Addr](ratelimit.Options{Interval: 5 * time.Millisecond, MinRetry: 250 * time.Millisecond, MaxRetry: 5 * time.Second}),
	}
	f.daemon = newDaemon(o, func(cause error) {
		o.Logger.Error("restarting HAProxy", "cause", cause)
		o.Metrics.HAProxyCrashes.Inc()
		f.loop.Add(everything)
	})
	return f, nil
}

// Run keeps HAProxy as it is wanted until ctx ends, and then ends it and all its connections.
func (f *Forwarder) Run(ctx context.Context) {
	f.loop.Run(ctx, f.converge)
	f.daemon.stop()
}

// Apply notes the VIPs' listeners, and returns how each VIP stands so far. It has no use
// for prune, since HAProxy ends with the agent and so has nothing of an earlier one to keep.
func (f *Forwarder) Apply(vips []model.VIP, _ bool) []model.Outcome {
	f.mu.Lock()
	defer f.mu.Unlock()
	outcomes := make([]model.Outcome, len(vips))
	for i, vip := range vips {
		outcomes[i] = f.want(vip.Address, vip.Listeners())
	}
	return outcomes
}

// Remove takes the VIPs' listeners away. It reports no failure: Run logs those, and tries again.
func (f *Forwarder) Remove(addresses []netip.Addr) map[netip.Addr]error {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, addr := range addresses {
		f.want(addr, nil)
	}
	return nil
}

func (f *Forwarder) want(addr netip.Addr, listeners []model.Listener) model.Outcome {
	p := f.vips[addr]
	if p == nil && len(listeners) == 0 {
		return model.Outcome{Ready: true}
	} else if p == nil {
		p = &progress{}
		f.vips[addr] = p
	}
	if !reflect.DeepEqual(listeners, p.wanted) {
		p.wanted, p.asked = listeners, p.asked+1
		p.listening = p.stillWanted(p.listening)
		f.loop.Add(addr)
	}
	return p.collect()
}

// collect returns the Outcome, with the changes made since the last one.
func (p *progress) collect() model.Outcome {
	o := model.Outcome{Pending: p.tried != p.asked, Listening: p.listening, ProxyChanges: p.changes, Err: p.err}
	p.changes = 0
	verdicts := slices.Collect(maps.Values(p.listening))
	o.Impaired = slices.Contains(verdicts, false)
	o.Ready = len(verdicts) == len(p.wanted) && (len(verdicts) == 0 || slices.Contains(verdicts, true))
	return o
}

// stillWanted drops the ports that have gone, so that one that comes back waits for HAProxy again.
func (p *progress) stillWanted(listening map[netip.AddrPort]bool) map[netip.AddrPort]bool {
	kept := map[netip.AddrPort]bool{}
	for _, l := range p.wanted {
		if listens, tried := listening[l.Address]; tried {
			kept[l.Address] = listens
		}
	}
	return kept
}

// Owns reports whether addr has a listener.
func (f *Forwarder) Owns(addr netip.Addr) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.vips[addr] != nil && len(f.vips[addr].wanted) > 0
}

// Owned lists those addresses, in order.
func (f *Forwarder) Owned() []netip.Addr {
	f.mu.Lock()
	defer f.mu.Unlock()
	return slices.DeleteFunc(slices.SortedFunc(maps.Keys(f.vips), netip.Addr.Compare), func(addr netip.Addr) bool { return len(f.vips[addr].wanted) == 0 })
}

// Refresh has Run compare HAProxy with what is wanted. That repairs it, finishes
// draining, and takes up new certificates.
func (f *Forwarder) Refresh() error {
	f.loop.Add(everything)
	return nil
}

// NeedsResync is false, since Run needs no second Apply.
func (*Forwarder) NeedsResync(model.VIP) bool { return false }

// Flushed is false, since Run sees to a HAProxy that dies.
func (*Forwarder) Flushed() bool { return false }

// converge gives HAProxy the listeners of some VIPs, and returns those to try again.
func (f *Forwarder) converge(_ context.Context, keys []netip.Addr) (failed []netip.Addr) {
	listeners, asked := f.take(keys)
	results := f.daemon.apply(listeners)

	var repaired []netip.Addr
	for addr := range listeners {
		r := results[addr]
		news, drifted := f.record(addr, listeners[addr], asked[addr], r)
		if news {
			f.daemon.OnChange(addr)
		}
		if drifted {
			repaired = append(repaired, addr)
		}
		if r.Err != nil {
			if failed = append(failed, addr); news && len(listeners[addr]) == 0 {
				f.daemon.Logger.Warn("HAProxy still listens for a VIP; trying again", "vip", addr, "error", r.Err)
			}
		}
	}
	if len(repaired) > 0 {
		f.daemon.Metrics.Repaired(f.daemon.Logger, metrics.DriftHAProxy, repaired)
	}
	return failed
}

func (f *Forwarder) take(keys []netip.Addr) (listeners map[netip.Addr][]model.Listener, asked map[netip.Addr]int) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if slices.Contains(keys, everything) {
		keys = slices.Collect(maps.Keys(f.vips))
	}
	listeners, asked = map[netip.Addr][]model.Listener{}, map[netip.Addr]int{}
	for _, addr := range keys {
		if p := f.vips[addr]; p != nil {
			listeners[addr], asked[addr] = p.wanted, p.asked
		}
	}
	return listeners, asked
}

// record notes what came of a VIP's listeners. It reports whether that changes the
// Outcome, and whether it undid a change that someone else had made.
func (f *Forwarder) record(addr netip.Addr, given []model.Listener, asked int, r *result) (news, drifted bool) {
	listening := map[netip.AddrPort]bool{}
	for _, l := range given {
		listening[l.Address] = slices.Contains(r.Listening, l.Address)
	}

	f.mu.Lock()
	defer f.mu.Unlock()
	p := f.vips[addr]
	listening = p.stillWanted(listening)
	news = p.tried != asked || !maps.Equal(listening, p.listening) || fmt.Sprint(r.Err) != fmt.Sprint(p.err)
	if p.tried != asked {
		p.changes += r.Changes
	} else {
		drifted = r.Changes > 0 && p.err == nil
	}
	p.tried, p.listening, p.err = asked, listening, r.Err
	if len(p.wanted) == 0 && p.tried == p.asked && p.err == nil {
		delete(f.vips, addr)
	}
	return news, drifted
}
