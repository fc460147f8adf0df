// Command report adds the Go benchmarks in bin/bench.txt to the figures in bin/bench.json,
// prints them as a table, and draws them in bin/bench.svg.
// With -publish it also puts both in docs/.
package main

import (
	"errors"
	"flag"
	"fmt"
	"log"
	"math"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"

	"github.com/lbctl/lbctl/test/bench/figure"
)

func main() {
	publish := flag.Bool("publish", false, "rewrite the tables and the chart in docs/")
	flag.Parse()
	figures, err := native("bin/bench.txt")
	if err == nil {
		err = figure.Save("bin/bench.json", figures)
	}
	if err == nil {
		figures, err = figure.Load("bin/bench.json")
	}
	if err != nil || len(figures) == 0 {
		log.Fatalf("no figures in bin/ (%v); run make bench", err)
	}
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	_, _ = fmt.Fprintln(table, "FIGURE\tMEDIAN\tRANGE\tRUNS\tTARGET")
	for _, f := range figures {
		_, _ = fmt.Fprintln(table, strings.Join(cells(f), "\t"))
	}
	err = errors.Join(table.Flush(), os.WriteFile("bin/bench.svg", chart(figures), 0o644))
	fmt.Printf("\nMeasured on %s. bin/bench.json has the values, and bin/bench.svg the chart.\n", figures[0].Machine)
	if *publish {
		err = errors.Join(err, os.WriteFile("docs/bench.svg", chart(figures), 0o644), fillTables(figures))
	}
	if err != nil {
		log.Fatal(err)
	}
}

// number keeps three digits.
func number(value float64) string {
	rounded, _ := strconv.ParseFloat(fmt.Sprintf("%.3g", value), 64)
	return strconv.FormatFloat(rounded, 'f', -1, 64)
}

func cells(f *figure.Figure) []string {
	spread, target := "", ""
	if least, most := slices.Min(f.Values), slices.Max(f.Values); least != most {
		spread = number(least) + " to " + number(most)
	}
	if f.AtMost != nil {
		target = "≤ " + number(*f.AtMost)
	} else if f.AtLeast != nil {
		target = "≥ " + number(*f.AtLeast)
	}
	misses := func(value float64) bool { return strain(f, value) > 1 }
	if misses(figure.Median(f.Values)) {
		target += ", missed"
	} else if slices.ContainsFunc(f.Values, misses) {
		target += ", missed in some runs"
	}
	return []string{f.Name, strings.TrimSpace(number(figure.Median(f.Values)) + " " + f.Unit), spread, fmt.Sprint(len(f.Values)), target}
}

// strain is how much of its target's room a value takes: over 1 is a miss.
func strain(f *figure.Figure, value float64) float64 {
	switch {
	case f.AtMost != nil && value > 0:
		return value / *f.AtMost
	case f.AtLeast != nil:
		return *f.AtLeast / math.Max(value, 0)
	}
	return 0
}

var markedTable = regexp.MustCompile(`(?s)<!-- figures: ([\w-]+) -->\n.*?<!-- end -->`)

// fillTables leaves alone those of which nothing has been measured.
func fillTables(figures []*figure.Figure) error {
	pages, err := filepath.Glob("docs/*.md")
	for _, path := range pages {
		page, readErr := os.ReadFile(path)
		if readErr != nil {
			return readErr
		}
		err = errors.Join(err, os.WriteFile(path, markedTable.ReplaceAllFunc(page, func(old []byte) []byte {
			group, rows := string(markedTable.FindSubmatch(old)[1]), ""
			for _, f := range figures {
				if f.Group == group {
					rows += "| " + strings.Join(cells(f), " | ") + " |\n"
				}
			}
			if rows == "" {
				return old
			}
			return fmt.Appendf(nil, "<!-- figures: %s -->\n| Figure | Median | Range | Runs | Target |\n|---|---|---|---|---|\n%s<!-- end -->", group, rows)
		}), 0o644))
	}
	return err
}
