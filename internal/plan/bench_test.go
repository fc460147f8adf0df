package plan

import (
	"fmt"
	"net/netip"
	"testing"

	"github.com/lbctl/lbctl/internal/model"
)

func addresses(n int) (list []netip.Addr) {
	for a := addr("10.0.0.1"); len(list) < n; a = a.Next() {
		list = append(list, a)
	}
	return list
}

func BenchmarkPlan(b *testing.B) {
	for _, n := range []int{10, 500, 5000} {
		w := world{ports: []model.ServicePort{{Protocol: "UDP", Number: 80}}}
		for _, a := range addresses(n) {
			w.endpoints = append(w.endpoints, model.Endpoint{Address: a, Node: "a", Ready: true})
		}
		b.Run(fmt.Sprint(n, " endpoints"), func(b *testing.B) {
			for b.Loop() {
				w.plan(nil, "web")
			}
		})
	}
}

func BenchmarkPlanWithProblems(b *testing.B) {
	for _, n := range []int{2_000, 20_000} {
		entry := model.Entry{Address: addr("192.0.2.10")}
		for i := range n {
			entry.Services = append(entry.Services, model.Name{Name: fmt.Sprint(i)})
		}
		b.Run(fmt.Sprint(n, " missing Services"), func(b *testing.B) {
			for b.Loop() {
				Forward(entry, model.Snapshot{}, nil)
			}
		})
	}
}
