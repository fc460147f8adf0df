// Package ratelimit runs a reconcile loop over a workqueue. The first change
// after a quiet spell runs at once, a burst merges into batches, and failed
// keys come back with a back-off that has a low cap.
package ratelimit

import (
	"context"
	"time"

	"k8s.io/client-go/util/workqueue"
)

// Options paces a Loop.
type Options struct {
	// Interval is the least time from the start of one batch to the next.
	Interval time.Duration
	// MinRetry is the wait after a key's first failure. It doubles with each
	// further failure, up to MaxRetry.
	MinRetry, MaxRetry time.Duration
}

// Loop hands queued keys to one handler, in batches. Add and AddAfter are safe
// to call from any goroutine, also before Run.
type Loop[K comparable] struct {
	interval time.Duration
	queue    workqueue.TypedRateLimitingInterface[K]
}

// New returns a Loop with an empty queue.
func New[K comparable](o Options) *Loop[K] {
	backOff := workqueue.NewTypedItemExponentialFailureRateLimiter[K](o.MinRetry, o.MaxRetry)
	return &Loop[K]{interval: o.Interval, queue: workqueue.NewTypedRateLimitingQueue(backOff)}
}

// Add queues key. A key that is already waiting is not queued twice; one that
// is being handled is handled again.
func (l *Loop[K]) Add(key K) { l.queue.Add(key) }

// AddAfter queues key once delay has passed. Of several pending delays for one
// key, the one that ends first counts.
func (l *Loop[K]) AddAfter(key K, delay time.Duration) { l.queue.AddAfter(key, delay) }

// Run calls handle with each batch until ctx ends. The keys that handle
// returns are retried; they need not come from the batch. A Loop runs once.
func (l *Loop[K]) Run(ctx context.Context, handle func(ctx context.Context, keys []K) (failed []K)) {
	context.AfterFunc(ctx, l.queue.ShutDown)
	for {
		batch := l.take()
		if ctx.Err() != nil {
			return
		}
		pause := time.NewTimer(l.interval)
		l.finish(batch, handle(ctx, batch))
		select {
		case <-pause.C:
		case <-ctx.Done():
		}
	}
}

// take waits for a key and returns it with all the others that are waiting.
func (l *Loop[K]) take() []K {
	var batch []K
	for len(batch) == 0 || l.queue.Len() > 0 {
		key, closed := l.queue.Get()
		if closed {
			break
		}
		batch = append(batch, key)
	}
	return batch
}

func (l *Loop[K]) finish(batch, failed []K) {
	retried := make(map[K]bool, len(failed))
	for _, key := range failed {
		retried[key] = true
		l.queue.AddRateLimited(key)
	}
	for _, key := range batch {
		if !retried[key] {
			l.queue.Forget(key)
		}
		l.queue.Done(key)
	}
}
