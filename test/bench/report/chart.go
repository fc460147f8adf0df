package main

import (
	"fmt"
	"html"
	"slices"

	"github.com/lbctl/lbctl/test/bench/figure"
)

// chart draws each median against its target, with a whisker over the range.
func chart(figures []*figure.Figure) []byte {
	const left, target, rowHeight, longest = 480, 140, 20, 2.2
	figures = slices.DeleteFunc(slices.Clone(figures), func(f *figure.Figure) bool { return f.AtMost == nil && f.AtLeast == nil })
	height := rowHeight * (len(figures) + 2)
	svg := fmt.Appendf(nil, `<svg xmlns="http://www.w3.org/2000/svg" width="900" height="%d" font-family="sans-serif" font-size="12">
<rect width="100%%" height="100%%" fill="white"/>
<text x="%d" y="14" text-anchor="middle">the target; shorter is better</text>
`, height, left+target)
	for i, f := range figures {
		x := func(value float64) float64 { return left + target*min(strain(f, value), longest) }
		y, median, colour := rowHeight*(i+1)+14, figure.Median(f.Values), "#2b7bba"
		if strain(f, median) > 1 {
			colour = "#d9642c"
		}
		svg = fmt.Appendf(svg, `<text x="%d" y="%d" text-anchor="end">%s</text><rect x="%d" y="%d" width="%.0f" height="12" fill="%s"/>`,
			left-8, y, html.EscapeString(f.Name), left, y-10, x(median)-left+1, colour)
		svg = fmt.Appendf(svg, `<path d="M%.0f %dH%.0f" stroke="black"/><text x="800" y="%d">%s</text>`+"\n", x(slices.Min(f.Values)), y-4, x(slices.Max(f.Values)), y, cells(f)[1])
	}
	return fmt.Appendf(svg, `<path d="M%d 20V%d" stroke="black" stroke-dasharray="3"/>`+"\n</svg>\n", left+target, height-10)
}
