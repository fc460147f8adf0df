package plan

import (
	"fmt"
	"net/netip"
	"testing"
	"time"

	"github.com/lbctl/lbctl/internal/model"
	"github.com/lbctl/lbctl/pkg/keepalived"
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

func BenchmarkElectAndRender(b *testing.B) {
	for _, n := range []int{100, 1000} {
		in := ElectionInputs{Settings: Settings{FirstVRID: 50, Groups: 4, Interval: time.Second}, NodeAddresses: []netip.Addr{addr("192.0.2.1")}, Links: []model.Link{link("eth0", "192.0.2.1/24")}}
		for _, a := range addresses(n) {
			in.VIPs, in.Links[0].Addresses = append(in.VIPs, model.Candidate{Address: a}), append(in.Links[0].Addresses, netip.PrefixFrom(a, 32))
		}
		b.Run(fmt.Sprint(n, " VIPs"), func(b *testing.B) {
			for b.Loop() {
				if _, err := keepalived.Render("/run", Elect(in, Election{}).Instances); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
