package events

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/client-go/rest/fake"

	"github.com/lbctl/lbctl/internal/model"
	"github.com/lbctl/lbctl/internal/model/problem"
	"github.com/lbctl/lbctl/pkg/informers"
)

// rig is a Writer and its API server, on synctest's clock.
type rig struct {
	*Writer
	t      *testing.T
	speaks atomic.Bool

	mu      sync.Mutex
	allowed []string // methods
	writes  []string
}

func start(t *testing.T, speaks bool, allowed ...string) *rig {
	t.Helper()
	r, scheme, logger := &rig{t: t, allowed: allowed}, runtime.NewScheme(), slog.New(slog.DiscardHandler)
	if err := corev1.AddToScheme(scheme); err != nil {
		t.Fatal(err)
	}
	r.speaks.Store(speaks)
	r.Writer = &Writer{
		Node: "a", ConfigMap: model.Name{Namespace: "system", Name: "lbctl"}, Speaks: r.speaks.Load, Problems: problem.NewBoard(logger), Logger: logger,
		UID: func(key informers.Key) string { return map[string]string{"web": "1", "lbctl": "2"}[key.Name.Name] },
		Client: &fake.RESTClient{
			GroupVersion: corev1.SchemeGroupVersion, NegotiatedSerializer: serializer.NewCodecFactory(scheme).WithoutConversion(), Client: fake.CreateHTTPClient(r.serve),
		},
	}
	go r.Run(t.Context())
	return r
}

func (r *rig) serve(request *http.Request) (*http.Response, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !slices.Contains(r.allowed, request.Method) {
		return &http.Response{StatusCode: http.StatusForbidden, Body: http.NoBody}, nil
	}
	var e corev1.Event
	if err := json.NewDecoder(request.Body).Decode(&e); err != nil {
		return nil, err
	}
	if request.Method == http.MethodPatch {
		r.writes = append(r.writes, fmt.Sprint("count ", e.Count))
	} else {
		r.writes = append(r.writes, fmt.Sprint(e.InvolvedObject.Kind, " ", e.Reason, " ", e.Message))
	}
	e.APIVersion, e.Kind = "v1", "Event"
	body, err := json.Marshal(e)
	return &http.Response{StatusCode: http.StatusOK, Body: io.NopCloser(bytes.NewReader(body))}, err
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
		r := start(t, false, http.MethodPost)
		r.Problems.Set("", shared, local, problem.Problem{Code: problem.APIUnreachable})
		r.expect(time.Minute, localEvent)
		r.speaks.Store(true)
		r.expect(time.Minute, sharedEvent)
	})
}

func TestAPassingProblemIsNotWritten(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := start(t, true, http.MethodPost)
		r.expect(pace / 2)
		r.Problems.Set("", shared)
		r.expect(pace)
		r.Problems.Set("")
		r.expect(time.Minute)
	})
}

func TestALastingProblemIsRepeatedWithOrWithoutTheRightToPatch(t *testing.T) {
	for want, allowed := range map[string][]string{"count 2": {http.MethodPost, http.MethodPatch}, sharedEvent: {http.MethodPost}} {
		synctest.Test(t, func(t *testing.T) {
			r := start(t, true, allowed...)
			r.Problems.Set("", shared)
			r.expect(repeatAfter, sharedEvent)
			if r.expect(time.Minute, want); len(r.Problems.List()) != 1 {
				t.Errorf("the problems are %v", r.Problems.List())
			}
		})
	}
}

func TestManyProblemsOfOneObjectAreAllWrittenAtAPace(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := start(t, true, http.MethodPost)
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
		r.Problems.Set("", shared)
		if r.expect(10 * time.Minute); !slices.Contains(r.Problems.List(), eventsDenied) {
			t.Errorf("the problems are %v", r.Problems.List())
		}
		r.mu.Lock()
		r.allowed = []string{http.MethodPost}
		r.mu.Unlock()
		if r.expect(2*retryAfter, sharedEvent); len(r.Problems.List()) != 1 {
			t.Errorf("the problems are %v", r.Problems.List())
		}
	})
}
