//go:build lab

package bench

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/labels"

	"github.com/lbctl/lbctl/pkg/informers"
	"github.com/lbctl/lbctl/pkg/ratelimit"
	"github.com/lbctl/lbctl/test/bench/figure"
	"github.com/lbctl/lbctl/test/lab"
)

func TestTakeoverAndStorm(t *testing.T) {
	s := newScale(t)
	s.fleet.Grow(1000, false)
	s.configure(0)
	for _, n := range s.Nodes {
		s.start(n)
	}
	withOne := recordAll("takeover of one VIP", "ms", noTarget, s.takeovers(), 1)

	s.configure(1000)
	s.AwaitEligible(s.fleet.Port(999).Addr().String())
	withAll := withOne * recordAll("takeover of 1,000 VIPs, against one", "times", 1.3, s.takeovers(), withOne)
	changes := func() []float64 { return repeat(func() float64 { return s.latency(1, s.node, quiet) }) }
	calm, loads := figure.Median(changes()), s.Metric("lbctl_keepalived_loads_total")
	// An emulated agent cannot read the full storm's events as fast as they come.
	perSecond := map[bool]int{false: 1000, true: 50}[lab.Emulated()]
	rate := s.storm(perSecond, func() {
		recordAll("storm: another Service's change, against calm", "times", 2, changes(), calm)
		recordAll("storm: takeover, against calm", "times", 1.3, s.takeovers(), withAll)
	})
	record("storm: its changes", "a second", noTarget, rate)
	record("storm: keepalived reloads", "", 0, s.Metric("lbctl_keepalived_loads_total")-loads)

	// Real nodes share neither their cores nor their kernel.
	s.other.StopAgent()
	s.other.Sh("ipvsadm -C")
	s.Holder(last, s.other)
	calm = figure.Median(changes())
	s.storm(perSecond, func() {
		recordAll("storm, one node: another Service's change, against calm", "times", 2, changes(), calm)
	})

	s.node.StopAgent()
	s.nativeStorm()
}

// nativeStorm has the full storm meet lbctl's informers and loop at native speed, in this process.
func (s *scale) nativeStorm() {
	client, _ := informers.NewClient(s.AdminConfig())
	loop, handled := ratelimit.New[informers.Key](ratelimit.Options{Interval: 5 * time.Millisecond}), make(chan bool, 100)
	if _, err := informers.Watch(s.t.Context(), client, informers.Options{NodeSelector: labels.Everything(), Notify: loop.Add}); err != nil {
		s.t.Fatal(err)
	}
	go loop.Run(s.t.Context(), func(_ context.Context, keys []informers.Key) []informers.Key { //nolint:unparam // Nothing can fail.
		if slices.ContainsFunc(keys, func(k informers.Key) bool { return k.Name.Name == "s0" }) {
			handled <- true
		}
		return nil
	})
	latency := func() (times []float64) {
		for range 21 {
			for time.Sleep(quiet); len(handled) > 0; {
				<-handled
			}
			times = append(times, float64(timed(func() {
				if err := s.fleet.Swap(0, s.fleet.Fresh()); err != nil {
					s.t.Fatal(err)
				}
				<-handled
			}))/1e6)
		}
		return times
	}
	recordAll("at native speed: a change to the loop", "ms", noTarget, latency(), 1)
	rate := s.storm(1000, func() { recordAll("at native speed: the same in a storm", "ms", noTarget, latency(), 1) })
	record("at native speed: that storm's changes", "a second", noTarget, rate)
}

// storm changes one Service's endpoints up to so many times a second, and returns how often it could.
func (s *scale) storm(perSecond int, during func()) (rate float64) {
	var (
		writer sync.WaitGroup
		count  atomic.Int64
	)
	ctx, stop := context.WithTimeout(context.Background(), 10*time.Minute)
	defer stop()
	pace := time.Tick(time.Second / time.Duration(perSecond))
	for range 2 {
		writer.Go(func() {
			for ; ctx.Err() == nil; <-pace {
				if s.fleet.Swap(1, s.fleet.Fresh()) == nil {
					count.Add(1)
				}
			}
		})
	}
	took := timed(during)
	stop()
	writer.Wait()
	return float64(count.Load()) / took.Seconds()
}

// takeovers returns the gap, in each round, when the node that holds all dies.
func (s *scale) takeovers() (gaps []float64) {
	s.Service("web", s.Pods, lab.HTTP)
	for range *rounds {
		victim := s.Holder(last)
		heir := s.Others(victim)[0]
		heir.Await("lbctl drain; lbctl undrain; ! grep -L 1 /run/lbctl/keepalived/eligible-* | grep . && grep -qx 0 /run/lbctl/keepalived/penalty")
		s.Service("web", []*lab.Pod{s.Pods[heir.Number-1]}, lab.HTTP)
		s.Client.Reaches(last+":80", s.Pods[heir.Number-1])
		gaps = append(gaps, float64(s.Measure(last+":80", victim.Unplug).Gap)/1e6)
		victim.Plug()
		s.Holder(last)
	}
	s.Service("web", s.Pods[:1], lab.HTTP)
	return gaps
}
