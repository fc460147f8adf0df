package lab

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/lbctl/lbctl/test/lab/wire"
)

// longestLoop bounds every background loop.
const longestLoop = 2 * time.Hour

// repeat calls do at once and then at each interval, until the returned
// function is called or the scenario ends.
func (l *Lab) repeat(interval time.Duration, do func()) (end func()) {
	ctx, cancel := context.WithTimeout(background, longestLoop)
	var loop sync.WaitGroup
	loop.Go(func() {
		ticker := time.NewTicker(interval)
		defer ticker.Stop()
		for ctx.Err() == nil {
			do()
			select {
			case <-ctx.Done():
			case <-ticker.C:
			}
		}
	})
	end = func() {
		cancel()
		loop.Wait()
	}
	l.T.Cleanup(end)
	return end
}

// Tally makes n requests, and counts the answers. It stops at the first failure.
func (h *Host) Tally(target string, n int) (map[string]int, error) {
	tally := map[string]int{}
	for range n {
		answer, err := h.Fetch(target, 2*time.Second)
		if err != nil {
			return tally, err
		}
		tally[answer]++
	}
	return tally, nil
}

// Answers waits until a run of requests all succeed, with exactly these answers.
func (h *Host) Answers(target string, want ...string) {
	h.lab.T.Helper()
	want = slices.Sorted(slices.Values(want))
	h.lab.Eventually(fmt.Sprintf("%s gets %v from %s", h.Name, want, target), func() error {
		tally, err := h.Tally(target, max(3*len(want)+3, len(want)*len(want)))
		if err == nil && !slices.Equal(slices.Sorted(maps.Keys(tally)), want) {
			err = fmt.Errorf("got %v", tally)
		}
		return err
	})
}

// Reaches waits until requests are spread over exactly these pods' HTTP port.
func (h *Host) Reaches(target string, pods ...*Pod) {
	h.lab.T.Helper()
	h.Answers(target, Greetings(wire.HTTPPort, pods...)...)
}

// Greetings returns what the pods answer on a port.
func Greetings(port int, pods ...*Pod) (greetings []string) {
	for _, p := range pods {
		greetings = append(greetings, wire.Greeting(p.Name, port))
	}
	return greetings
}

// Sees returns what the pods answer on /who to a client that they see at addr.
func Sees(addr string, pods ...*Pod) (answers []string) {
	for _, p := range pods {
		answers = append(answers, p.Name+" "+addr)
	}
	return answers
}

// Fails waits until a request fails with an error that contains the text, such
// as "refused" or "timeout".
func (h *Host) Fails(target, text string) {
	h.lab.T.Helper()
	h.lab.Eventually(fmt.Sprintf("%s gets %q from %s", h.Name, text, target), func() error {
		if answer, err := h.Fetch(target, time.Second); err == nil || !strings.Contains(err.Error(), text) {
			return fmt.Errorf("got %q and the error %q", answer, fmt.Sprint(err))
		}
		return nil
	})
}

// NeverGets makes n requests at once, none of which may be answered.
func (h *Host) NeverGets(target string, n int) {
	h.lab.T.Helper()
	var all sync.WaitGroup
	answers := make([]string, n)
	for i := range n {
		all.Go(func() { answers[i], _ = h.Fetch(target, time.Second) })
	}
	if all.Wait(); strings.Join(answers, "") != "" {
		h.lab.T.Fatalf("%s got %q from %s", h.Name, answers, target)
	}
}

// Attempt is one connection of a Traffic.
type Attempt struct {
	Start, End time.Time
	Answer     string
	Err        error
}

// Traffic is a host opening connections at a steady pace.
type Traffic struct {
	lab     *Lab
	target  string
	end     func()
	pending sync.WaitGroup

	mu       sync.Mutex
	open     map[*Attempt]bool
	attempts []Attempt // in the order that they ended
}

// Traffic opens a connection at each interval, and gives each until timeout.
func (h *Host) Traffic(target string, interval, timeout time.Duration) *Traffic {
	l := h.lab
	t := &Traffic{lab: l, target: target, open: map[*Attempt]bool{}}
	t.end = l.repeat(interval, func() {
		a := &Attempt{Start: time.Now()}
		t.mu.Lock()
		t.open[a] = true
		t.mu.Unlock()
		t.pending.Go(func() {
			a.Answer, a.Err = h.Fetch(target, timeout)
			t.mu.Lock()
			defer t.mu.Unlock()
			a.End = time.Now()
			delete(t.open, a)
			t.attempts = append(t.attempts, *a)
		})
	})
	return t
}

// Steady is Traffic that is gentle and patient enough for any machine.
func (l *Lab) Steady(target string) *Traffic {
	return l.Client.Traffic(target, l.pace(), 10*time.Second)
}

// Settle waits until every connection opened so far has ended, and a later one has succeeded.
func (t *Traffic) Settle() {
	t.lab.T.Helper()
	from := time.Now()
	t.lab.Eventually("the traffic has moved on", func() error {
		t.mu.Lock()
		defer t.mu.Unlock()
		for a := range t.open {
			if a.Start.Before(from) {
				return errors.New("an earlier connection is still open")
			}
		}
		if !slices.ContainsFunc(t.attempts, func(a Attempt) bool { return a.Err == nil && a.Start.After(from) }) {
			return errors.New("no new connection has succeeded")
		}
		return nil
	})
}

// Await waits until n connections opened from now on have succeeded in a row. It
// sets the length of a measurement; a scenario waits for a condition instead.
func (t *Traffic) Await(n int) {
	t.lab.T.Helper()
	from := time.Now()
	t.lab.Eventually(fmt.Sprint(n, " connections succeed in a row"), func() error {
		t.mu.Lock()
		defer t.mu.Unlock()
		run := 0
		for _, a := range slices.Backward(t.attempts) {
			if run == n || a.End.Before(from) {
				break
			}
			if a.Err != nil {
				return a.Err
			}
			if a.Start.After(from) {
				run++
			}
		}
		if run < n {
			return fmt.Errorf("only %d have", run)
		}
		return nil
	})
}

// Report sums up a Traffic.
type Report struct {
	Total  int
	Failed []Attempt
	// Attempts are all, in the order that they ended.
	Attempts []Attempt
	// Gap is the longest time with no answer.
	Gap time.Duration
	// Failing is the time from the start of the first failed connection to that of the last.
	Failing time.Duration
}

// Stop ends the Traffic.
func (t *Traffic) Stop() Report {
	t.end()
	t.pending.Wait()
	r := Report{Total: len(t.attempts), Attempts: t.attempts}
	var last time.Time
	for _, a := range t.attempts {
		if a.Err != nil {
			r.Failed = append(r.Failed, a)
			continue
		}
		if !last.IsZero() {
			r.Gap = max(r.Gap, a.End.Sub(last))
		}
		last = a.End
	}
	slices.SortFunc(r.Failed, func(a, b Attempt) int { return a.Start.Compare(b.Start) })
	if len(r.Failed) > 0 {
		r.Failing = r.Failed[len(r.Failed)-1].Start.Sub(r.Failed[0].Start)
	}
	return r
}

// StopClean ends the Traffic, none of which may have failed.
func (t *Traffic) StopClean() {
	t.lab.T.Helper()
	if r := t.Stop(); len(r.Failed) > 0 {
		first := r.Failed[0]
		t.lab.T.Fatalf("%d of %d connections failed, the first at %s: %v", len(r.Failed), r.Total, first.Start.Format(time.TimeOnly+".000"), first.Err)
	}
}

// Measure reports what a client that opens a connection every 10 ms sees of a
// fault. A connection fails if it has no answer before TCP would resend its SYN.
func (l *Lab) Measure(target string, fault func()) Report {
	l.T.Helper()
	t := l.Client.Traffic(target, 10*time.Millisecond, 900*time.Millisecond)
	t.Await(50)
	fault()
	t.Await(200) // longer than any failure takes to show
	return t.Stop()
}
