package controller

import (
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"

	forwardipvs "github.com/lbctl/lbctl/internal/forward/ipvs"
	"github.com/lbctl/lbctl/internal/linux/firewall"
	"github.com/lbctl/lbctl/internal/model"
	"github.com/lbctl/lbctl/pkg/informers"
	"github.com/lbctl/lbctl/pkg/ipvs"
)

var seeds = flag.Uint64("seeds", 40, "how many seeds the property test tries")

// oracle is what the user has asked for. Service n has port 80+n.
type oracle struct {
	vips map[string][]int // the Services of each VIP
	dsr  map[string]bool
	pods map[int][]int // of each Service that exists
}

func (m oracle) want() (table, members []string) {
	for vip, services := range m.vips {
		members = append(members, fmt.Sprintf("{vips %s:0/}", vip))
		if len(services) > 0 {
			members = append(members, fmt.Sprintf("{closed %s:0/}", vip))
		}
		relays := false
		for _, n := range services {
			pods, exists := m.pods[n]
			if !exists {
				continue
			}
			port := fmt.Sprintf("%s:%d/TCP", vip, 80+n)
			members = append(members, "{owned "+port+"}", "{open "+port+"}")
			if len(pods) == 0 {
				members = append(members, "{refused "+port+"}")
			}
			backends := ""
			for _, pod := range pods {
				backends += fmt.Sprintf(" 10.0.0.%d:8080=1", pod)
				if near := fmt.Sprintf("{near 10.0.0.%d:0/}", pod); m.dsr[vip] && !slices.Contains(members, near) {
					members = append(members, near)
				}
			}
			if !m.dsr[vip] {
				table = append(table, port+" rr 0s"+backends)
				continue
			}
			relays, members = true, append(members, "{second "+port+"}", "{inside "+port+"}", "{sought "+port+"}")
			table = append(table, port+" mh 0s"+backends, "second-of-"+port+" mh 0s"+backends, "inside-of-"+port+" rr 0s"+backends)
		}
		if relays {
			members = append(members, fmt.Sprintf("{relayed %s:0/}", vip), fmt.Sprintf("{uplink %s:0/}", vip), "route to "+vip)
		}
	}
	return table, members
}

func (r *rig) setService(n int, pods []int, exists bool) {
	name := model.Name{Namespace: "default", Name: fmt.Sprint("s", n)}
	slice := model.Slice{Ports: []model.ServicePort{{Protocol: "TCP", Number: 8080}}}
	for _, pod := range pods {
		slice.Endpoints = append(slice.Endpoints, model.Endpoint{Address: netip.AddrFrom4([4]byte{10, 0, 0, byte(pod)}), Node: "self", Ready: true})
	}
	r.edit(func() {
		r.cluster.Services[name.String()] = savedService{model.Service{Ports: []model.ServicePort{{Protocol: "TCP", Number: uint16(80 + n)}}}, []model.Slice{slice}}
		if !exists {
			delete(r.cluster.Services, name.String())
		}
	})
	r.controller.Notify(informers.Key{Kind: informers.KindService, Name: name})
}

// step makes one random change, by the user or behind lbctl's back.
func (m oracle) step(r *rig, random *rand.Rand) {
	subset := func() (list []int) {
		return slices.DeleteFunc([]int{1, 2, 3}, func(int) bool { return random.IntN(2) == 0 })
	}
	vip, service := fmt.Sprint("192.0.2.1", random.IntN(4)), 1+random.IntN(3)
	switch random.IntN(10) {
	case 0, 1, 2:
		m.vips[vip], m.dsr[vip] = subset(), random.IntN(2) == 0
		r.configure(func(data map[string]string) {
			data[vip] = ""
			for _, n := range m.vips[vip] {
				data[vip] += fmt.Sprint("s", n, map[bool]string{true: ":DSR"}[m.dsr[vip]], ",")
			}
		})
	case 3:
		delete(m.vips, vip)
		r.configure(func(data map[string]string) { delete(data, vip) })
	case 4, 5, 6:
		m.pods[service] = subset()
		r.setService(service, m.pods[service], true)
	case 7:
		delete(m.pods, service)
		r.setService(service, nil, false)
	case 8:
		r.outside(func(table *ipvs.Table) error {
			return table.Delete(ipvs.Key{Protocol: ipvs.TCP, Address: netip.MustParseAddrPort(fmt.Sprintf("%s:%d", vip, 80+service))})
		})
	case 9: // A restart that loses one of the two records.
		r.stop()
		if random.IntN(2) == 0 {
			clear(r.members)
		} else if r.recordedInKernel() {
			_ = os.Remove(filepath.Join(r.dir, "owned.json"))
		}
		r.start("")
		r.connect()
	}
}

// recordedInKernel reports whether the ipsets alone account for all that the
// disk does. They may not yet, if they were lost a moment ago.
func (r *rig) recordedInKernel() bool {
	recorded := map[string]bool{}
	for m := range r.members {
		recorded[m.Key.String()] = recorded[m.Key.String()] || m.Set == firewall.Owned
		if m.Set == firewall.Inside {
			recorded[fmt.Sprint("mark-", m.Key.Mark)], recorded[fmt.Sprint("mark-", m.Key.Mark-1)] = true, true
		}
	}
	return !slices.ContainsFunc(r.kernel.Dump(), func(line string) bool { return line != foreign && !recorded[strings.Fields(line)[0]] })
}

// outside changes the fake IPVS table as another program would.
func (r *rig) outside(change func(*ipvs.Table) error) {
	failing := r.failing
	r.edit(func() { r.failing = func() bool { return false } })
	if err := change(ipvs.NewTable(&r.kernel, 0)); err != nil {
		r.Fatal(err)
	}
	r.edit(func() { r.failing = failing })
}

const foreign = "192.0.2.10:22/TCP wlc 0s"

func TestKernelEqualsThePlanAfterAnyRunOfChangesAndFailures(t *testing.T) {
	for seed := range *seeds {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				r, m := newRig(t), oracle{map[string][]int{}, map[string]bool{}, map[int][]int{}}
				random, faults := rand.New(rand.NewPCG(seed, 0)), rand.New(rand.NewPCG(seed, 1))
				r.outside(func(table *ipvs.Table) error {
					_, err := table.Sync(ipvs.Service{Key: ipvs.Key{Protocol: ipvs.TCP, Address: netip.MustParseAddrPort("192.0.2.10:22")}, Scheduler: "wlc"})
					return err
				})
				r.start("")
				r.connect()
				for range 4 {
					r.edit(func() { r.failing = func() bool { return faults.IntN(6) == 0 } })
					for range 15 {
						m.step(r, random)
						time.Sleep(time.Duration(random.IntN(int(100 * time.Millisecond))))
					}
					r.edit(func() { r.failing = func() bool { return false } })
					r.settle()
					m.verify(r)
				}
			})
		})
	}
}

func (m oracle) verify(r *rig) {
	r.Helper()
	table, members := m.want()
	var have []string
	dump := r.kernel.Dump()
	for vip, relayed := range r.relayed {
		if relayed {
			have = append(have, "route to "+vip)
		}
	}
	for member := range r.members {
		mark := fmt.Sprint("mark-", member.Key.Mark, " ")
		member.Key.Mark = 0
		for i, line := range dump {
			if !member.Set.IsForLookups() {
				dump[i] = strings.Replace(line, mark, fmt.Sprint(member.Set, "-of-", member.Key, " "), 1)
			}
		}
		have = append(have, fmt.Sprintf("{%s %s}", member.Set, member.Key))
	}
	sorted := func(list []string) []string { return slices.Sorted(slices.Values(list)) }
	diff := cmp.Diff(sorted(append(table, foreign)), sorted(dump)) + cmp.Diff(sorted(members), sorted(have)) + cmp.Diff(slices.Sorted(maps.Keys(m.vips)), r.held())
	if diff != "" {
		r.Fatalf("-want +have:\n%s", diff)
	}
	// What "lbctl plan" shows is what is made.
	for _, v := range r.controller.vips {
		_, described := forwardipvs.Describe(v.plan)
		for _, m := range described {
			if !slices.Contains(have, fmt.Sprintf("{%s %s}", m.Set, m.Key)) {
				r.Fatalf("%v is described, but not made", m)
			}
		}
	}

	r.edit(func() { r.kernel.Writes, r.setWrites = 0, 0 })
	r.controller.Notify(informers.Key{Kind: informers.KindConfigMap})
	if r.settle(); r.kernel.Writes+r.setWrites > 0 {
		r.Fatalf("a second sync made %d IPVS and %d ipset writes", r.kernel.Writes, r.setWrites)
	}
}
