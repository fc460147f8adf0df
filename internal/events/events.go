// Package events turns moves, and the problems that last, into Kubernetes Events. It does without
// client-go's recorder, which links in the OpenAPI libraries; docs/performance.md has their cost.
package events

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/lbctl/lbctl/internal/config"
	"github.com/lbctl/lbctl/internal/model"
	"github.com/lbctl/lbctl/internal/model/problem"
	"github.com/lbctl/lbctl/pkg/informers"
)

const (
	pace, perRound         = 2 * time.Second, 10
	newsPerRound, mostNews = 50, 5000
	// repeatAfter is a little less than how long the API server keeps an Event.
	repeatAfter, retryAfter = 50 * time.Minute, time.Minute
)

// Writer writes an Event for each problem that lasts: on its Service, or else on the
// ConfigMap. One agent speaks of what all see, and each of what concerns it alone.
type Writer struct {
	Node      string
	ConfigMap model.Name
	Write     func(context.Context, informers.Event) error
	// UID returns that of an object, or "" if no Event can be written on it now.
	UID func(informers.Key) string
	// InTouch reports whether the API server answers.
	InTouch func() bool
	// Speaks reports whether this agent is the one that speaks for all.
	Speaks   func() bool
	Problems *problem.Board
	Logger   *slog.Logger

	states map[problem.Problem]state // of the current problems

	mu   sync.Mutex
	news []news
}

// news is something that has happened, and is no problem.
type news struct {
	about           model.Name
	reason, message string
	at              time.Time
}

// Tell queues an Event on a Service, or with a zero one on the ConfigMap. With too many waiting, the oldest is lost.
func (w *Writer) Tell(about model.Name, reason, message string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.news = append(w.news[max(0, len(w.news)-mostNews+1):], news{about, reason, message, time.Now()})
}

// tell keeps what it cannot write yet, since a move often comes with the loss of the API server.
func (w *Writer) tell(ctx context.Context) {
	w.mu.Lock()
	if len(w.news) == 0 || !w.InTouch() {
		w.mu.Unlock()
		return
	}
	due := slices.Clone(w.news[:min(len(w.news), newsPerRound)])
	w.news = w.news[len(due):]
	w.mu.Unlock()
	for i, n := range due {
		e, found := w.addressed(informers.Event{Node: w.Node, Reason: n.reason, Message: n.message, At: n.at}, n.about)
		if !found {
			continue
		}
		if err := w.send(ctx, e); err != nil && !errors.As(err, new(*apierrors.StatusError)) { // A refusal would only be repeated.
			w.mu.Lock()
			w.news = append(due[i:], w.news...)
			w.mu.Unlock()
			return
		}
	}
}

type state struct {
	due    time.Time
	denied bool
}

var eventsDenied = problem.New(problem.AccessDenied, "events", "lbctl's account may not create them; grant that as deploy/lbctl.yaml does")

// Run writes until ctx ends.
func (w *Writer) Run(ctx context.Context) { wait.UntilWithContext(ctx, w.round, pace) }

func (w *Writer) round(ctx context.Context) {
	states, budget, speaks := map[problem.Problem]state{}, perRound, w.Speaks()
	var denied []problem.Problem
	for _, p := range w.Problems.List() {
		if p.Code == problem.APIUnreachable || p == eventsDenied || p.Code.Shared() && !speaks {
			continue
		}
		s, lasts := w.states[p]
		if lasts && budget > 0 && !time.Now().Before(s.due) {
			if event, found := w.eventOf(p); found {
				budget, s = budget-1, w.write(ctx, event)
			}
		}
		if states[p] = s; s.denied {
			denied = []problem.Problem{eventsDenied}
		}
	}
	w.tell(ctx)
	w.states = states
	w.Problems.Set("events", denied...)
}

// eventOf reports false if there is no object to write it on.
func (w *Writer) eventOf(p problem.Problem) (e informers.Event, found bool) {
	e = informers.Event{Node: w.Node, Reason: string(p.Code), Message: p.Subject + ": " + p.Message, Warning: true}
	if !p.Code.Shared() {
		e.Message = "on " + w.Node + ", " + e.Message
	}
	service, _ := config.ParseName(p.Service) // zero if there is none
	if p.Code == problem.BadConfig {          // It is for whoever edits the config.
		service = model.Name{}
	}
	return w.addressed(e, service)
}

func (w *Writer) addressed(e informers.Event, service model.Name) (_ informers.Event, found bool) {
	for _, e.About = range []informers.Key{{Kind: informers.KindService, Name: service}, {Kind: informers.KindConfigMap, Name: w.ConfigMap}} {
		if e.UID = w.UID(e.About); e.UID != "" {
			return e, true
		}
	}
	return e, false
}

func (w *Writer) send(ctx context.Context, e informers.Event) error {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	return w.Write(ctx, e)
}

func (w *Writer) write(ctx context.Context, e informers.Event) state {
	err := w.send(ctx, e)
	if err == nil {
		return state{due: time.Now().Add(repeatAfter)}
	}
	w.Logger.Debug("cannot write an Event", "error", err)
	return state{time.Now().Add(retryAfter), apierrors.IsForbidden(err) && !apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause)}
}
