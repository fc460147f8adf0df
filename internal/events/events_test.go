package events

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/lbctl/lbctl/internal/model"
	"github.com/lbctl/lbctl/internal/model/problem"
	"github.com/lbctl/lbctl/pkg/informers"
)

// rig is a Writer and its API server, on synctest's clock.
type rig struct {
	*Writer
	t              *testing.T
	speaks, denied atomic.Bool

	mu     sync.Mutex
	writes []string
}

func start(t *testing.T, speaks bool) *rig {
	t.Helper()
	r, logger := &rig{t: t}, slog.New(slog.DiscardHandler)
	r.speaks.Store(speaks)
	r.Writer = &Writer{
		Node: "a", ConfigMap: model.Name{Namespace: "system", Name: "lbctl"}, Speaks: r.speaks.Load, Problems: problem.NewBoard(logger), Logger: logger,
		UID:   func(key informers.Key) string { return map[string]string{"web": "1", "lbctl": "2"}[key.Name.Name] },
		Write: r.write,
	}
	go r.Run(t.Context())
	return r
}

func (r *rig) write(_ context.Context, e informers.Event) error {
	if r.denied.Load() {
		return apierrors.NewForbidden(corev1.Resource("events"), "", errors.New("no rule allows it"))
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.writes = append(r.writes, fmt.Sprint(e.About.Kind, " ", e.Reason, " ", e.Message))
	return nil
}

// after returns what is written in that time.
func (r *rig) after(d time.Duration) (writes []string) {
	time.Sleep(d)
	synctest.Wait()
	r.mu.Lock()
	defer r.mu.Unlock()
	writes, r.writes = r.writes, nil
	return writes
}

func (r *rig) expect(d time.Duration, want ...string) {
	r.t.Helper()
	if got := r.after(d); !slices.Equal(got, want) {
		r.t.Fatalf("wrote %q, want %q", got, want)
	}
}

var (
	shared = problem.Problem{Code: problem.NoBackends, Subject: "192.0.2.1", Message: "none", Service: "default/web"}
	local  = problem.Problem{Code: problem.SysctlWrong, Subject: "arp_ignore", Message: "at 2"}
)

const sharedEvent, localEvent = "Service NoBackends 192.0.2.1: none", "ConfigMap SysctlWrong on a, arp_ignore: at 2"

func TestOnlyTheSpeakerWritesWhatAllSee(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := start(t, false)
		r.Problems.Set("", shared, local, problem.Problem{Code: problem.APIUnreachable})
		r.expect(time.Minute, localEvent)
		r.speaks.Store(true)
		r.expect(time.Minute, sharedEvent)
	})
}

func TestAPassingProblemIsNotWritten(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := start(t, true)
		r.expect(pace / 2)
		r.Problems.Set("", shared)
		r.expect(pace)
		r.Problems.Set("")
		r.expect(time.Minute)
	})
}

func TestALastingProblemIsRepeatedBeforeItsEventExpires(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := start(t, true)
		r.Problems.Set("", shared)
		r.expect(repeatAfter, sharedEvent)
		r.expect(time.Minute, sharedEvent)
	})
}

func TestManyProblemsOfOneObjectAreAllWrittenAtAPace(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := start(t, true)
		for i := range 300 {
			r.Problems.Set(fmt.Sprint(i), problem.New(problem.BadConfig, i, "bad"))
		}
		first := r.after(2 * pace)
		if all := slices.Compact(slices.Sorted(slices.Values(append(r.after(5*time.Minute), first...)))); len(first) > 2*perRound || len(all) != 300 {
			t.Errorf("wrote %d at first, and %d in all", len(first), len(all))
		}
	})
}

func TestAMissingRightIsAProblemUntilItIsGranted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := start(t, true)
		r.denied.Store(true)
		r.Problems.Set("", shared)
		if r.expect(10 * time.Minute); !slices.Contains(r.Problems.List(), eventsDenied) {
			t.Errorf("the problems are %v", r.Problems.List())
		}
		r.denied.Store(false)
		if r.expect(2*retryAfter, sharedEvent); len(r.Problems.List()) != 1 {
			t.Errorf("the problems are %v", r.Problems.List())
		}
	})
}
