package ipvs_test

import (
	"errors"
	"net/netip"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/lbctl/lbctl/pkg/ipvs"
	"github.com/lbctl/lbctl/pkg/ipvs/ipvstest"
)

const a, b = "10.0.0.1:8080", "10.0.0.2:8080"

type fixture struct {
	*testing.T
	kernel ipvstest.Kernel
	table  *ipvs.Table
	want   ipvs.Service
}

func newFixture(t *testing.T, protocol ipvs.Protocol) *fixture {
	t.Helper()
	f := &fixture{T: t, want: ipvs.Service{Key: ipvs.Key{Protocol: protocol, Address: netip.MustParseAddrPort("192.0.2.10:80")}, Scheduler: "rr"}}
	f.table = ipvs.NewTable(&f.kernel, time.Minute)
	f.sync(map[string]int{a: 1, b: 1}, a+"=1 "+b+"=1")
	return f
}

func (f *fixture) list(weights map[string]int) {
	f.want.Destinations = nil
	for addr, weight := range weights {
		f.want.Destinations = append(f.want.Destinations, ipvs.Destination{Address: netip.MustParseAddrPort(addr), Weight: weight})
	}
}

// sync lists these destinations, after which the kernel must have those in want.
func (f *fixture) sync(weights map[string]int, want string) (changes int) {
	f.Helper()
	f.list(weights)
	changes, err := f.table.Sync(f.want)
	if err != nil {
		f.Fatal(err)
	}
	f.has("0s " + want)
	return changes
}

func (f *fixture) has(suffix string) {
	f.Helper()
	if got := strings.Join(f.kernel.Dump(), "\n"); !strings.HasSuffix(got, suffix) {
		f.Fatalf("the kernel has %q, want it to end in %q", got, suffix)
	}
}

func TestSyncWritesOnlyTheDifference(t *testing.T) {
	f := newFixture(t, ipvs.TCP)
	f.kernel.Writes = 0
	if changes := f.sync(map[string]int{a: 1, b: 1}, a+"=1 "+b+"=1"); changes != 0 || f.kernel.Writes != 0 {
		t.Errorf("a repeat made %d changes and %d writes", changes, f.kernel.Writes)
	}
	if changes := f.sync(map[string]int{a: 1, b: 5}, a+"=1 "+b+"=5"); changes != 1 || f.kernel.Writes != 1 {
		t.Errorf("one new weight made %d changes and %d writes", changes, f.kernel.Writes)
	}
}

func TestFollowWritesWithoutReadingUnlessTheKernelRefuses(t *testing.T) {
	const c = "10.0.0.3:8080"
	f := newFixture(t, ipvs.TCP)
	follow := func(weights map[string]int, want string) {
		t.Helper()
		last := f.want
		f.list(weights)
		if _, err := f.table.Follow(last, f.want); err != nil {
			t.Fatal(err)
		}
		f.has("0s " + want)
	}
	outside := f.want
	outside.Destinations = []ipvs.Destination{{Address: netip.MustParseAddrPort(a), Weight: 7}}
	if _, err := f.table.Extend(outside); err != nil {
		t.Fatal(err)
	}
	follow(map[string]int{a: 1, c: 1}, a+"=7 "+c+"=1")

	if err := f.table.Delete(f.want.Key); err != nil {
		t.Fatal(err)
	}
	follow(map[string]int{a: 1, b: 1}, a+"=1 "+b+"=1")

	f.kernel.SetConnections(f.want.Key, b, 1, 0)
	follow(map[string]int{a: 1}, a+"=1 "+b+"=0")
	f.kernel.SetConnections(f.want.Key, b, 0, 0)
	follow(map[string]int{a: 2, b: 0}, a+"=2")
	f.kernel.Writes = 0
	if follow(map[string]int{a: 2, b: 1}, a+"=2 "+b+"=1"); f.kernel.Writes != 1 {
		t.Errorf("a pod that turned ready took %d writes", f.kernel.Writes)
	}
}

func TestListedDestinationDrainsForAsLongAsItTakes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, ipvs.TCP)
		f.kernel.SetConnections(f.want.Key, b, 0, 1) // half closed, say
		f.sync(map[string]int{a: 1, b: 0}, a+"=1 "+b+"=0")
		time.Sleep(time.Hour)
		f.sync(map[string]int{a: 1, b: 0}, a+"=1 "+b+"=0")
		f.kernel.SetConnections(f.want.Key, b, 0, 0)
		if changes := f.sync(map[string]int{a: 1, b: 0}, a+"=1"); changes != 0 {
			t.Errorf("the end of a drain counted as %d changes", changes)
		}
	})
}

func TestUnlistedDestinationDrainsForALimitedTime(t *testing.T) {
	for _, c := range []struct {
		active, inactive int
		limit            time.Duration
	}{{1, 0, time.Minute}, {0, 1, 3 * time.Second}} {
		synctest.Test(t, func(t *testing.T) {
			f := newFixture(t, ipvs.TCP)
			f.kernel.SetConnections(f.want.Key, b, c.active, c.inactive)
			f.sync(map[string]int{a: 1}, a+"=1 "+b+"=0")
			time.Sleep(c.limit - time.Millisecond)
			f.sync(map[string]int{a: 1}, a+"=1 "+b+"=0")
			time.Sleep(time.Millisecond)
			f.sync(map[string]int{a: 1}, a+"=1")
		})
	}
}

func TestUDPDestinationGoesAtOnce(t *testing.T) {
	f := newFixture(t, ipvs.UDP)
	f.kernel.SetConnections(f.want.Key, b, 0, 9)
	f.sync(map[string]int{a: 1, b: 0}, a+"=1")
}

func TestExtendRemovesNothing(t *testing.T) {
	f := newFixture(t, ipvs.TCP)
	f.list(map[string]int{a: 2})
	if _, err := f.table.Extend(f.want); err != nil {
		t.Fatal(err)
	}
	f.has(a + "=2 " + b + "=1")
}

func TestMissingSchedulerKeepsTheOldOneAndFollowsTheDestinations(t *testing.T) {
	f := newFixture(t, ipvs.TCP)
	f.want.Scheduler = "twos"
	f.list(map[string]int{b: 1})
	if _, err := f.table.Sync(f.want); !errors.Is(err, ipvs.ErrNoScheduler) || !strings.Contains(err.Error(), "ip_vs_twos") {
		t.Errorf("got the error %v", err)
	}
	f.has("rr 0s " + b + "=1")
}

func TestFollowSparesTheConnectionsOfADestinationThatWasOnlyKept(t *testing.T) {
	f := newFixture(t, ipvs.TCP)
	f.want.Destinations = []ipvs.Destination{{Address: netip.MustParseAddrPort(a), Weight: 1}, {Address: netip.MustParseAddrPort(b), Reserved: true}}
	_, err := f.table.Sync(f.want)
	f.kernel.SetConnections(f.want.Key, b, 1, 0)
	last := f.want
	f.list(map[string]int{a: 1})
	if _, failure := f.table.Follow(last, f.want); errors.Join(err, failure) != nil {
		t.Fatal(err, failure)
	}
	f.has("0s " + a + "=1 " + b + "=0")
}

func TestSomeDestinationHasWeightBetweenAnyTwoWrites(t *testing.T) {
	f := newFixture(t, ipvs.TCP)
	f.sync(map[string]int{a: 1}, a+"=1")
	f.kernel.Fail = func() error {
		if table := f.kernel.Dump()[0]; !strings.Contains(table, "=1") {
			t.Errorf("a client would be refused: %s", table)
		}
		return nil
	}
	f.want.Destinations = []ipvs.Destination{{Address: netip.MustParseAddrPort(a), Kept: true}, {Address: netip.MustParseAddrPort(b), Weight: 1}}
	if _, err := f.table.Sync(f.want); err != nil {
		t.Fatal(err)
	}
	f.has(a + "=0 " + b + "=1")
}
