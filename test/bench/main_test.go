//go:build lab

// Package bench measures the figures in docs/. It judges nothing: a
// missed target is printed, not failed. Run it with "make bench".
package bench

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"testing"
	"time"

	"github.com/lbctl/lbctl/test/bench/figure"
	"github.com/lbctl/lbctl/test/lab"
)

const vip, web = "192.0.2.10", "192.0.2.10:80"

var (
	rounds   = flag.Int("rounds", 5, "how often each fault is measured")
	saturate = flag.Duration("saturate", 10*time.Minute, "how long all cores are kept busy")
)

var (
	figures []*figure.Figure
	// group is that of the figures that are recorded next.
	group string
)

const noTarget = -1

// record adds a value to a figure, whose target is an upper bound.
func record(name, unit string, target, value float64) *figure.Figure {
	i := slices.IndexFunc(figures, func(f *figure.Figure) bool { return f.Name == name })
	if i < 0 {
		i, figures = len(figures), append(figures, &figure.Figure{Group: group, Name: name, Unit: unit, Machine: machine()})
	}
	if figures[i].Values = append(figures[i].Values, value); target >= 0 {
		figures[i].AtMost = &target
	}
	return figures[i]
}

// valuesOf returns what a figure has been given so far.
func valuesOf(name string) []float64 {
	return figures[slices.IndexFunc(figures, func(f *figure.Figure) bool { return f.Name == name })].Values
}

// recordAll records each value, divided by a baseline, and returns the median of that.
func recordAll(name, unit string, target float64, values []float64, baseline float64) float64 {
	for _, value := range values {
		record(name, unit, target, value/baseline)
	}
	return figure.Median(values) / baseline
}

// repeat returns a value from each round.
func repeat(measure func() float64) (values []float64) {
	for range *rounds {
		values = append(values, measure())
	}
	return values
}

func recordTime(name string, target, value time.Duration) {
	record(name, "ms", float64(target)/1e6, float64(value)/1e6)
}

// recordShare records a ratio, in percent, whose target is a lower bound.
func recordShare(name string, target, ratio float64) {
	if f := record(name, "%", noTarget, 100*ratio); target >= 0 {
		f.AtLeast = &target
	}
}

func machine() string {
	cpu, _ := os.ReadFile("/proc/cpuinfo")
	model := regexp.MustCompile(`model name\s*: (.*)|\z`).FindSubmatch(cpu)[1]
	return fmt.Sprintf("%d cores of %s%s", runtime.NumCPU(), model, map[bool]string{true: ", under emulation"}[lab.Emulated()])
}

// timed returns how long do took.
func timed(do func()) time.Duration {
	start := time.Now()
	do()
	return time.Since(start)
}

func TestMain(m *testing.M) {
	lab.Main(func() int {
		code := m.Run()
		if err := figure.Save(filepath.Join(lab.Root(), "bin/bench.json"), figures); err != nil {
			fmt.Println(err)
			return 1
		}
		return code
	})
}
