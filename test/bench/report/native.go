package main

import (
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/lbctl/lbctl/test/bench/figure"
)

var (
	resultLine = regexp.MustCompile(`(?m)^Benchmark(\S+?)(?:-\d+)?\s+\d+\s+([\d.]+) ns/op`)
	cpuLine    = regexp.MustCompile(`(?m)^cpu: (.*)|\z`)
)

// native returns the figures in a file with the output of Go's benchmarks.
func native(path string) (figures []*figure.Figure, err error) {
	text, err := os.ReadFile(path)
	cpu := cpuLine.FindStringSubmatch(string(text))[1]
	for _, result := range resultLine.FindAllStringSubmatch(string(text), -1) {
		name := strings.NewReplacer("/", ": ", "_", " ").Replace(result[1])
		if !slices.ContainsFunc(figures, func(f *figure.Figure) bool { return f.Name == name }) {
			figures = append(figures, &figure.Figure{Group: "native", Name: name, Unit: "µs", Machine: strings.TrimSpace(cpu)})
		}
		ns, _ := strconv.ParseFloat(result[2], 64) // the pattern has made sure
		last := figures[len(figures)-1]
		last.Values = append(last.Values, ns/1000)
	}
	return figures, err
}
