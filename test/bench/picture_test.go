//go:build lab

package bench

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/lbctl/lbctl/test/lab"
)

// picture draws the connections around the first failed one: a row for each pod that answers, and one for the failures.
func picture(r lab.Report) []byte {
	const (
		left, width, rowHeight = 110, 660, 26
		before, span           = 400 * time.Millisecond, 1500 * time.Millisecond
		failed                 = "~"
	)
	rows := map[string][]time.Duration{}
	for _, a := range r.Attempts {
		if a.Err != nil {
			a.Answer = failed
		}
		if len(r.Failed) > 0 {
			rows[a.Answer] = append(rows[a.Answer], a.Start.Sub(r.Failed[0].Start))
		}
	}
	x, bottom := func(at time.Duration) int { return left + int(width*(before+at)/span) }, 30+rowHeight*len(rows)
	svg := fmt.Appendf(nil, `<svg xmlns="http://www.w3.org/2000/svg" width="800" height="%d" font-family="sans-serif" font-size="12">
<rect width="100%%" height="100%%" fill="white"/>
<text x="%d" y="18">The holder dies. Each mark is a connection, by when it began. They fail for %d ms.</text>
`, bottom+22, left, r.Failing.Milliseconds())
	for i, answer := range slices.Sorted(maps.Keys(rows)) {
		label, colour, marks := answer, "#2b7bba", ""
		if answer == failed {
			label, colour = "no answer", "#d9642c"
		}
		for _, at := range rows[answer] {
			if at >= -before && at <= span-before {
				marks += fmt.Sprintf("M%d %dv18", x(at), 30+rowHeight*i)
			}
		}
		svg = fmt.Appendf(svg, `<text x="%d" y="%d" text-anchor="end">%s</text><path d="%s" stroke="%s" stroke-width="2"/>`+"\n", left-10, 44+rowHeight*i, label, marks, colour)
	}
	for at := -before; at <= span-before; at += 200 * time.Millisecond {
		svg = fmt.Appendf(svg, `<text x="%d" y="%d" text-anchor="middle">%d ms</text>`+"\n", x(at), bottom+12, at.Milliseconds())
	}
	return append(svg, "</svg>\n"...)
}
