package problem

import (
	"log/slog"
	"slices"
	"sync"
	"time"
)

// settleTime is how long a problem that may settle must last to be logged.
const settleTime = 3 * time.Second

// Board holds the current problems. It is safe for concurrent use.
type Board struct {
	logger *slog.Logger

	mu      sync.Mutex
	byTopic map[string][]Problem
	// unlogged has those that may yet settle, each with the timer that logs it.
	unlogged map[Problem]*time.Timer
}

// NewBoard returns an empty Board that logs its changes.
func NewBoard(logger *slog.Logger) *Board {
	return &Board{logger: logger, byTopic: map[string][]Problem{}, unlogged: map[Problem]*time.Timer{}}
}

// Set replaces the problems under a topic, which the caller chooses and owns.
func (b *Board) Set(topic string, problems ...Problem) {
	b.mu.Lock()
	defer b.mu.Unlock()
	before := b.byTopic[topic]
	if slices.Equal(before, problems) {
		return
	}
	known, kept := map[Problem]bool{}, map[Problem]bool{}
	for _, p := range before {
		known[p] = true
	}
	// A problem whose wording changes has not cleared.
	lasting := map[Problem]bool{}
	for _, p := range problems {
		if kept[p], lasting[Problem{Code: p.Code, Subject: p.Subject}] = true, true; !known[p] {
			b.warn(p)
		}
	}
	for _, p := range before {
		if timer := b.unlogged[p]; timer != nil && !kept[p] {
			timer.Stop()
			delete(b.unlogged, p)
		} else if key := (Problem{Code: p.Code, Subject: p.Subject}); !lasting[key] {
			lasting[key] = true
			b.logger.Info("problem cleared", "code", p.Code, "subject", p.Subject)
		}
	}
	if b.byTopic[topic] = slices.Clone(problems); len(problems) == 0 {
		delete(b.byTopic, topic)
	}
}

func (b *Board) warn(p Problem) {
	log := func() {
		attributes := []any{"code", p.Code, "subject", p.Subject}
		if p.Service != "" {
			attributes = append(attributes, "service", p.Service)
		}
		b.logger.Warn(p.Message, attributes...)
	}
	if !p.Code.settles() {
		log()
	} else if b.unlogged[p] == nil {
		b.unlogged[p] = time.AfterFunc(settleTime, func() {
			b.mu.Lock()
			defer b.mu.Unlock()
			if b.unlogged[p] != nil {
				delete(b.unlogged, p)
				log()
			}
		})
	}
}

// Report sets the topic to one problem with err's text, or clears it if err is nil.
func (b *Board) Report(topic string, code Code, subject any, err error) {
	if err == nil {
		b.Set(topic)
	} else {
		b.Set(topic, New(code, subject, "%v", err))
	}
}

// List returns all current problems in a stable order.
func (b *Board) List() []Problem {
	b.mu.Lock()
	defer b.mu.Unlock()
	var all []Problem
	for _, problems := range b.byTopic {
		all = append(all, problems...)
	}
	slices.SortFunc(all, Compare)
	return all
}
