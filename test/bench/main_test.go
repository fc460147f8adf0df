//go:build lab

// Package bench measures the figures in docs/. It judges nothing: a
// missed target is printed, not failed. Run it with "make bench".
package bench

import (
	"flag"
	"fmt"
	"os"
	"slices"
	"testing"
	"text/tabwriter"
	"time"

	"github.com/lbctl/lbctl/test/lab"
)

const vip, web = "192.0.2.10", "192.0.2.10:80"

var (
	rounds   = flag.Int("rounds", 5, "how often each fault is measured")
	saturate = flag.Duration("saturate", 10*time.Minute, "how long all cores are kept busy")
)

// row is one figure, with a value from each round.
type row struct {
	name, unit string
	target     float64 // an upper bound, or negative for none
	values     []float64
}

var rows []*row

func record(name, unit string, target, value float64) {
	i := slices.IndexFunc(rows, func(r *row) bool { return r.name == name })
	if i < 0 {
		i, rows = len(rows), append(rows, &row{name: name, unit: unit, target: target})
	}
	rows[i].values = append(rows[i].values, value)
}

const noTarget = -1

func recordTime(name string, target, value time.Duration) {
	record(name, "ms", float64(target)/1e6, float64(value)/1e6)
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
		table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
		_, _ = fmt.Fprintf(table, "\nFIGURE (emulated: %t)\tRUNS\tMEDIAN\tMIN\tMAX\tUNIT\tTARGET\tMAX/TARGET\n", lab.Emulated())
		for _, r := range rows {
			slices.Sort(r.values)
			worst, target, ratio := slices.Max(r.values), "", ""
			if r.target >= 0 {
				target = fmt.Sprint(r.target)
			}
			if r.target > 0 {
				ratio = fmt.Sprintf("%.2f", worst/r.target)
			}
			if r.target >= 0 && worst > r.target {
				ratio += " MISSED"
			}
			_, _ = fmt.Fprintf(table, "%s\t%d\t%.4g\t%.4g\t%.4g\t%s\t%s\t%s\n", r.name, len(r.values), r.values[len(r.values)/2], r.values[0], worst, r.unit, target, ratio)
		}
		if table.Flush() != nil {
			return 1
		}
		return code
	})
}
