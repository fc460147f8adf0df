package health

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/lbctl/lbctl/internal/model"
)

func nodeAddress(i int) netip.Addr { return netip.AddrFrom4([4]byte{10, 0, byte(i >> 8), byte(i)}) }

func TestNodeVerdicts(t *testing.T) {
	// One letter a probe: whether it is answered, and whether the node then counts as dead.
	for answers, want := range map[string]string{
		"nnnnnnn":      ".......", // it never answered
		"ynnnnynnnnn":  "..........D",
		"ynnnnnyynyyy": ".....DDDDDD.",
	} {
		r, got := newRoster(nil), ""
		r.add(nodeAddress(1))
		for _, answer := range answers {
			if !r.order[0].dead && r.order[0].streak == 0 { // as when its Service is recreated
				r.remove(nodeAddress(1))
				r.add(nodeAddress(1))
			}
			r.pick()
			r.judge(map[netip.Addr]int{nodeAddress(1): strings.Count(string(answer), "y")})
			got += map[bool]string{false: ".", true: "D"}[r.order[0].dead]
		}
		if got != want {
			t.Errorf("%s: got %s, want %s", answers, got, want)
		}
	}
}

func TestProbesHaveACeilingAndStillFindTheDead(t *testing.T) {
	const nodes = 200
	var all []netip.Addr
	for i := range nodes {
		all = append(all, nodeAddress(i))
	}
	for _, victim := range []int{0, 1, 77} {
		r := newRoster(all)
		for _, addr := range all {
			r.add(addr)
		}
		for range nodes/probesPerTick + missesToDie - 1 {
			picked, answers := r.pick(), map[netip.Addr]int{}
			if len(picked) != probesPerTick {
				t.Fatalf("%d probes in one tick", len(picked))
			}
			for _, addr := range picked {
				answers[addr]++
			}
			delete(answers, all[victim])
			r.judge(answers)
		}
		for i, n := range r.order {
			if n.dead != (i == victim) {
				t.Errorf("with node %d silent, node %d has dead=%t", victim, i, n.dead)
			}
		}
	}
}

func TestRiseAndFall(t *testing.T) {
	for results, want := range map[string]string{"n": "F", "ynnynnnynyy": "......FFFF."} {
		synctest.Test(t, func(t *testing.T) {
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			c, next, got := &checker{}, make(chan error), ""
			check := model.BackendCheck{Check: model.Check{Interval: time.Second, Rise: 2, Fall: 3}}
			go c.run(ctx, check, func(context.Context, model.BackendCheck) error { return <-next }, func() {})
			for _, result := range results {
				next <- map[rune]error{'n': errors.New("no")}[result]
				synctest.Wait()
				got += map[bool]string{false: ".", true: "F"}[c.failure.Load() != nil]
			}
			if got != want {
				t.Errorf("%s: got %s, want %s", results, got, want)
			}
		})
	}
}

func TestAttempt(t *testing.T) {
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/moved" {
			http.Redirect(w, r, "/bad", http.StatusFound)
		} else if r.URL.Path != "/good" {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
	}))
	defer server.Close()
	for path, healthy := range map[string]bool{"/good": true, "/moved": true, "/bad": false} {
		check := model.BackendCheck{Backend: netip.MustParseAddrPort(server.Listener.Addr().String()), Check: model.Check{Type: "https", Path: path, Timeout: time.Minute}}
		if err := attempt(t.Context(), check); (err == nil) != healthy {
			t.Errorf("%s: got %v", path, err)
		}
	}
}
