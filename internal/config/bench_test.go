package config

import (
	"cmp"
	"fmt"
	"strings"
	"testing"
)

// repeat fills in format n times, with a number and an address that count down.
func repeat(n int, format string) string {
	var text strings.Builder
	for i := n; i > 0; i-- {
		text.WriteString(strings.NewReplacer("NUMBER", fmt.Sprint(i), "ADDRESS", fmt.Sprintf("10.%d.%d.%d", i>>16, i>>8&255, i&255)).Replace(format))
	}
	return text.String()
}

// BenchmarkConfig does what an agent does with a changed source: it parses it, keeps the last
// good values, and merges. Ten times the input should take about ten times as long.
func BenchmarkConfig(b *testing.B) {
	const vip = "vips:\n- address: 192.0.2.10\n  "
	for _, shape := range []struct{ name, frame, item, next string }{
		{name: "VIPs", frame: "vips: [%s]", item: "{address: ADDRESS, services: a},"},
		{name: "ports", frame: vip + "ports: [%s]", item: "{port: NUMBER, backends: ADDRESS},"},
		{name: "routes", frame: vip + "routes: [%s]", item: "{path: /NUMBER, service: a},"},
		{name: "pools", frame: "pools: [%s]", item: "{name: pNUMBER, addresses: ADDRESS},"},
		{name: "pool addresses", frame: "pools: [{name: a, addresses: [%s]}, {name: b, addresses: [%s]}]", item: "ADDRESS,"},
		{name: "bad VIPs", frame: "vips: [%s]", item: "{address: ADDRESS, services: a},", next: "{address: ADDRESS, services: A},"},
		{name: "bad routes", frame: vip + "routes: [%s]", item: "{path: /NUMBER, service: a},", next: "{path: /xNUMBER, service: a},x,"},
		{name: "bad pools", frame: "pools: [%s]", item: "{name: pNUMBER, addresses: ADDRESS},", next: "{name: pNUMBER, addresses: x},"},
	} {
		for _, n := range []int{2_000, 20_000} {
			b.Run(fmt.Sprint(n, " ", shape.name), func(b *testing.B) {
				fill := func(item string) []byte { // A second list gets other addresses.
					list := repeat(n, item)
					return []byte(strings.Replace(strings.Replace(shape.frame, "%s", list, 1), "%s", strings.ReplaceAll(","+list, ",10.", ",11.")[1:], 1))
				}
				last, text, faults := ParseFile(fill(shape.item)), fill(cmp.Or(shape.next, shape.item)), min(len(shape.next), 1)*n
				for b.Loop() {
					r := ParseFile(text)
					if len(last.Errors) > 0 || len(r.Errors) != faults {
						b.Fatalf("%d errors, then %d; want 0, then %d", len(last.Errors), len(r.Errors), faults)
					}
					next, _ := r.Over(last.Config)
					Merge(next, last.Config)
				}
			})
		}
	}
}
