package controller

import (
	"fmt"
	"net/netip"
	"os"
	"slices"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/lbctl/lbctl/internal/model"
	"github.com/lbctl/lbctl/pkg/ipvs"
)

const (
	first  = "192.0.2.10:81/TCP rr 0s 10.0.0.1:8080=1"
	second = "192.0.2.11:81/TCP rr 0s 10.0.0.1:8080=1"
)

func (r *rig) expect(held string, table ...string) {
	r.Helper()
	r.settle()
	if got, want := fmt.Sprint(r.held(), r.kernel.Dump()), fmt.Sprint("[", held, "] ", table); got != want {
		r.Fatalf("got  %s\nwant %s", got, want)
	}
}

// withTwoVIPs runs a test on a node that has served two VIPs and then stopped.
func withTwoVIPs(t *testing.T, test func(*rig)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		r.configMap = map[string]string{"192.0.2.10": "s1", "192.0.2.11": "s1"}
		r.start("")
		r.setService(1, []int{1}, true)
		r.connect()
		r.expect("192.0.2.10 192.0.2.11", first, second)
		r.stop()
		test(r)
	})
}

func TestNothingIsRemovedUntilEverySourceIsRead(t *testing.T) {
	withTwoVIPs(t, func(r *rig) {
		delete(r.configMap, "192.0.2.11")
		r.start(os.DevNull)
		r.expect("", first, second)
		r.controller.UseLastGood()
		r.expect("192.0.2.10 192.0.2.11", first, second)
		r.connect()
		r.expect("192.0.2.10 192.0.2.11", first, second)
		go r.file.Follow(r.Context(), r.controller.SourceChanged)
		r.expect("192.0.2.10", first)
	})
}

func TestNotReadySaysWhatItWaitsFor(t *testing.T) {
	withTwoVIPs(t, func(r *rig) {
		var said []string
		ask := func() bool {
			said = append(said, fmt.Sprint(r.controller.Ready()))
			return false
		}
		r.start("")
		r.settle()
		r.edit(func() {
			ask()
			r.failing = ask // at each call to the kernel
		})
		r.connect()
		r.settle()
		r.edit(func() {
			want := []string{"waiting for the API server, with no saved state to serve from", "applying the config for the first time", "<nil>"}
			if got := slices.Compact(said); !slices.Equal(got, want) {
				r.Errorf("got %q, want %q", got, want)
			}
		})
	})
}

func TestWithNoSavedStateABadOrMissingSourceRemovesNothing(t *testing.T) {
	withTwoVIPs(t, func(r *rig) {
		if err := os.RemoveAll(r.dir); err != nil {
			t.Fatal(err)
		}
		r.configMap = nil
		r.start("")
		r.connect()
		r.expect("", first, second)
		r.edit(func() { r.configMap = map[string]string{} })
		r.configure(func(data map[string]string) { data["192.0.2.10"] = "Bad" })
		r.expect("", first)
	})
}

func TestABadEntryKeepsItsValueOverARestart(t *testing.T) {
	withTwoVIPs(t, func(r *rig) {
		r.configMap["192.0.2.10"] = "Bad"
		r.start("")
		r.connect()
		r.expect("192.0.2.10 192.0.2.11", first, second)
	})
}

func TestAVIPIsOfferedOnlyOnceItCanBeForwarded(t *testing.T) {
	withTwoVIPs(t, func(r *rig) {
		const foreign = "192.0.2.12:81/TCP rr 0s"
		if _, err := ipvs.NewTable(&r.kernel, 0).Sync(ipvs.Service{Key: ipvs.Key{Protocol: ipvs.TCP, Address: netip.MustParseAddrPort("192.0.2.12:81")}, Scheduler: "rr"}); err != nil {
			t.Fatal(err)
		}
		r.configMap = map[string]string{"192.0.2.10": "s1", "192.0.2.12": "s1"}
		r.start("")
		r.connect()
		r.expect("192.0.2.10", first, foreign)
	})
}

func TestAnAddressInUseGetsNoRules(t *testing.T) {
	withTwoVIPs(t, func(r *rig) {
		r.inUse = netip.MustParseAddr("192.0.2.12")
		r.configMap = map[string]string{"192.0.2.12": "s1"}
		r.start("")
		r.connect()
		if r.expect(""); len(r.members) > 0 {
			t.Errorf("the sets have %v", r.members)
		}
		r.edit(func() { r.inUse = netip.Addr{} })
		r.controller.AnnouncerChanged()
		r.expect("192.0.2.12", "192.0.2.12:81/TCP rr 0s 10.0.0.1:8080=1")
	})
}

// testdata/v1 is a state directory in format 1. Never update it.
func TestStateOfFormat1Opens(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		if err := os.CopyFS(r.dir, os.DirFS("testdata/v1")); err != nil {
			t.Fatal(err)
		}
		r.start("")
		r.controller.UseLastGood()
		r.expect("192.0.2.10 2001:db8::10",
			"192.0.2.10:80/TCP wlc 60s 10.0.0.1:8080=1", "[2001:db8::10]:53/UDP rr 0s [fd00::1]:5353=1")
		if owner := r.controller.vips[r.input.VIPs[0].Address].plan.Ports[0].Owner; owner.Name != "web" || r.input.Identity != "uid" || !r.input.Cordoned {
			t.Errorf("port 80 is served by %s, and the announcer got %+v", owner, r.input)
		}
	})
}

func TestPastTheLimitANewVIPIsRefusedAndTheRestStay(t *testing.T) {
	withTwoVIPs(t, func(r *rig) {
		for addr, n := netip.MustParseAddr("10.1.0.0"), 1; n < model.MaxVIPs; addr, n = addr.Next(), n+1 {
			r.configMap[addr.String()] = ""
		}
		r.start("")
		r.connect()
		r.settle()
		if problems := r.controller.Problems.List(); len(r.input.VIPs) != model.MaxVIPs || !slices.Contains(r.held(), "192.0.2.11") || len(problems) != 1 || !strings.Contains(problems[0].Message, "limit of 6000") {
			t.Errorf("%d VIPs, and the problems %v", len(r.input.VIPs), problems)
		}
	})
}
