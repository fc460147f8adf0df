// Package wake has the signal with which one goroutine wakes another's loop.
package wake

// Signal is for the loop to receive from.
type Signal chan struct{}

// New returns one that has not been raised.
func New() Signal { return make(Signal, 1) }

// Raise wakes the loop. It never blocks, and repeats merge.
func (s Signal) Raise() {
	select {
	case s <- struct{}{}:
	default:
	}
}
