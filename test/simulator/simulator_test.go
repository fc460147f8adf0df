package simulator

import (
	"flag"
	"runtime"
	"runtime/debug"
	"strings"
	"testing"
	"testing/synctest"
)

var (
	firstSeed = flag.Uint64("seed", 1, "the first history to play")
	histories = flag.Uint64("histories", 30, "how many to play")
	enough    = flag.Int("enough", 0, "stop once so many have failed")
	nodeCount = flag.Int("nodes", 0, "how many nodes each history has, in place of two to five")
	verbose   = flag.Bool("logs", false, "print the agents' logs")
)

func history(t *testing.T, seed uint64, tracing bool) (broken string, trace []string) {
	t.Helper()
	synctest.Test(t, func(*testing.T) { broken, trace = play(seed, tracing) })
	return broken, trace
}

func TestHistories(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))    // Goroutines then take their turns in the same order each time.
	defer debug.SetGCPercent(debug.SetGCPercent(1000)) // The heap is small, and all garbage.
	for seed, failed := *firstSeed, 0; seed < *firstSeed+*histories && (*enough == 0 || failed < *enough); seed++ {
		broken, trace := history(t, seed, *histories == 1)
		if *histories == 1 {
			t.Log("\n" + strings.Join(trace, "\n"))
		}
		if broken != "" {
			failed++
			t.Errorf("seed %d: %s (\"make simulate SEED=%[1]d HISTORIES=1\" replays it)", seed, broken)
		}
	}
}
