package ratelimit

import (
	"context"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
)

// record runs a loop on a fake clock for a minute, and returns when it handled what.
func record(t *testing.T, feed func(*Loop[string]), fail func(run int) []string) (runs []string) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		loop := New[string](Options{Interval: 100 * time.Millisecond, MinRetry: time.Second, MaxRetry: 4 * time.Second})
		start := time.Now()
		go feed(loop)
		loop.Run(ctx, func(_ context.Context, keys []string) []string {
			runs = append(runs, fmt.Sprint(time.Since(start), keys))
			return fail(len(runs))
		})
	})
	return runs
}

func TestFirstChangeRunsAtOnceAndBurstsMerge(t *testing.T) {
	got := record(t, func(l *Loop[string]) {
		for _, key := range []string{"a", "b", "c", "b"} {
			l.Add(key)
			time.Sleep(10 * time.Millisecond)
		}
		l.AddAfter("later", 960*time.Millisecond)
	}, func(int) []string { return nil })
	if diff := cmp.Diff([]string{"0s [a]", "100ms [b c]", "1s [later]"}, got); diff != "" {
		t.Error(diff)
	}
}

func TestRetriesBackOffToTheCapAndStartOver(t *testing.T) {
	got := record(t, func(l *Loop[string]) {
		l.Add("a")
		time.Sleep(30 * time.Second)
		l.Add("a")
	}, func(run int) []string {
		if run == 5 || run == 7 {
			return nil
		}
		return []string{"a"}
	})
	if diff := cmp.Diff([]string{"0s [a]", "1s [a]", "3s [a]", "7s [a]", "11s [a]", "30s [a]", "31s [a]"}, got); diff != "" {
		t.Error(diff)
	}
}
