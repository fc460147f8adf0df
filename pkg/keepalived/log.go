package keepalived

import (
	"bytes"
	"context"
	"log/slog"
	"regexp"
	"time"
)

// repeatWindow is how long a line is not logged again. keepalived complains of
// every advert from another cluster, which can be dozens a second.
const repeatWindow = 5 * time.Minute

var (
	timestamp = regexp.MustCompile(`^\w{3} \w{3} [ \d]\d \d\d:\d\d:\d\d \d{4}: `)
	complaint = regexp.MustCompile(`(?i)error|invalid|fail|fatal|unable|can'?t|cannot|died|warning|mismatch|not present`)
)

// logWriter passes keepalived's output on: complaints as warnings, and its
// running commentary at debug level.
type logWriter struct {
	logger  *slog.Logger
	partial []byte
	seen    map[string]bool
	since   time.Time
}

func (w *logWriter) Write(p []byte) (int, error) {
	w.partial = append(w.partial, p...)
	for {
		line, rest, found := bytes.Cut(w.partial, []byte("\n"))
		if !found {
			return len(p), nil
		}
		w.partial = rest
		w.log(string(timestamp.ReplaceAll(line, nil)))
	}
}

func (w *logWriter) log(line string) {
	level := slog.LevelDebug
	if complaint.MatchString(line) {
		if time.Since(w.since) > repeatWindow || len(w.seen) > 1000 {
			w.seen, w.since = map[string]bool{}, time.Now()
		}
		if w.seen[line] {
			return
		}
		w.seen[line], level = true, slog.LevelWarn
	}
	w.logger.Log(context.Background(), level, "keepalived says", "line", line)
}
