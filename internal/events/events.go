// Package events turns the problems that last into Kubernetes Events.
package events

import (
	"context"
	"log/slog"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/record"
	"k8s.io/klog/v2"

	"github.com/lbctl/lbctl/internal/config"
	"github.com/lbctl/lbctl/internal/model"
	"github.com/lbctl/lbctl/internal/model/problem"
	"github.com/lbctl/lbctl/pkg/informers"
)

const (
	pace, perRound = 2 * time.Second, 10
	// repeatAfter is a little less than how long the API server keeps an Event.
	repeatAfter, retryAfter = 50 * time.Minute, time.Minute
)

// Writer writes an Event for each problem that lasts: on its Service, or else on the
// ConfigMap. One agent speaks of what all see, and each of what concerns it alone.
type Writer struct {
	Node      string
	ConfigMap model.Name
	// Client is that of the core API group.
	Client rest.Interface
	// UID returns that of an object, or "" if no Event can be written on it now.
	UID func(informers.Key) string
	// Speaks reports whether this agent is the one that speaks for all.
	Speaks   func() bool
	Problems *problem.Board
	Logger   *slog.Logger

	mu     sync.Mutex
	states map[text]state // of the current problems
}

// text tells one problem's Event from another's.
type text struct{ reason, message string }

type state struct {
	due    time.Time
	denied bool
}

// Run writes until ctx ends.
func (w *Writer) Run(ctx context.Context) {
	quiet := klog.NewContext(ctx, klog.Logger{}) // failures are reported by written
	whole := func(e *corev1.Event) string { return string(e.InvolvedObject.UID) + e.Reason + e.Message }
	broadcaster := record.NewBroadcaster(record.WithContext(quiet), record.WithCorrelatorOptions(record.CorrelatorOptions{
		// By default, the many problems of one ConfigMap would be merged or dropped.
		KeyFunc: func(e *corev1.Event) (string, string) { return whole(e), "" }, SpamKeyFunc: whole,
		LRUCacheSize: 128,
	}))
	defer broadcaster.Shutdown()
	broadcaster.StartRecordingToSink(sink{ctx, w.Client, w.written})
	recorder := broadcaster.NewRecorder(runtime.NewScheme(), corev1.EventSource{Component: "lbctl", Host: w.Node}).WithLogger(klog.Logger{})
	wait.UntilWithContext(ctx, func(context.Context) { w.round(recorder) }, pace)
}

func (w *Writer) round(recorder record.EventRecorder) {
	problems, speaks := w.Problems.List(), w.Speaks()
	w.mu.Lock()
	defer w.mu.Unlock()
	states, budget := make(map[text]state, len(problems)), perRound
	var denied []problem.Problem
	for _, p := range problems {
		if p.Code == problem.APIUnreachable || p == eventsDenied || p.Code.Shared() && !speaks {
			continue
		}
		t := text{string(p.Code), p.Subject + ": " + p.Message}
		if !p.Code.Shared() {
			t.message = "on " + w.Node + ", " + t.message
		}
		s, lasts := w.states[t]
		if lasts && budget > 0 && !time.Now().Before(s.due) {
			if object := w.object(p); object != nil {
				budget, s.due = budget-1, time.Now().Add(repeatAfter)
				recorder.Event(object, corev1.EventTypeWarning, t.reason, t.message)
			}
		}
		if states[t] = s; s.denied {
			denied = []problem.Problem{eventsDenied}
		}
	}
	w.states = states
	w.Problems.Set("events", denied...)
}

var eventsDenied = problem.New(problem.AccessDenied, "events", "lbctl's account may not create them; grant that as deploy/lbctl.yaml does")

func (w *Writer) object(p problem.Problem) *corev1.ObjectReference {
	service, _ := config.ParseName(p.Service) // zero if there is none
	for _, key := range []informers.Key{{Kind: informers.KindService, Name: service}, {Kind: informers.KindConfigMap, Name: w.ConfigMap}} {
		if uid := w.UID(key); uid != "" {
			return &corev1.ObjectReference{APIVersion: "v1", Kind: string(key.Kind), Namespace: key.Name.Namespace, Name: key.Name.Name, UID: types.UID(uid)}
		}
	}
	return nil
}

// written takes the outcome of a write. The recorder retries when the server does not answer, but not when it refuses.
func (w *Writer) written(e *corev1.Event, err error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	t := text{e.Reason, e.Message}
	if _, current := w.states[t]; !current {
		return
	}
	s := state{due: time.Now().Add(repeatAfter)}
	if err != nil {
		w.Logger.Debug("cannot write an Event", "error", err)
		s = state{time.Now().Add(retryAfter), apierrors.IsForbidden(err) && !apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause)}
	}
	w.states[t] = s
}
