package health

import (
	"context"
	"maps"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/lbctl/lbctl/internal/linux/host"
	"github.com/lbctl/lbctl/internal/linux/lan"
	"github.com/lbctl/lbctl/internal/model"
)

const (
	podPace, podTimeout = 500 * time.Millisecond, 300 * time.Millisecond
	// A fault of this node shows on the way to any other, so a few stand for all.
	mostPodNodes = 4
	// When one pod does not answer, so many of its node's are tried.
	podsPerRetry = 4
)

// podNode is a node whose pods are probed.
type podNode struct {
	// users counts the VIPs that ask for each probe.
	users map[model.PodProbe]int
	// good is the last probe that passed.
	good model.PodProbe
	// sampled means that it is among those that are probed, and reached that a probe has ever passed.
	sampled, reached, unreachable bool
}

// pods decides which pods to probe, and judges the results. It is by node.
type pods map[netip.Addr]*podNode

func (ps pods) replace(old, next []model.PodProbe) {
	for _, probe := range next {
		if ps[probe.Node] == nil {
			ps[probe.Node] = &podNode{users: map[model.PodProbe]int{}}
		}
		ps[probe.Node].users[probe]++
	}
	for _, probe := range old {
		n := ps[probe.Node]
		if n.users[probe]--; n.users[probe] == 0 {
			delete(n.users, probe)
		}
		if len(n.users) == 0 {
			delete(ps, probe.Node)
		}
	}
}

// pick returns what to try for each sampled node, the best probe first. This node is always among them:
// then a pod that is at fault itself looks the same from every node.
func (ps pods) pick(own []netip.Addr, dead func(netip.Addr) bool) map[netip.Addr][]model.PodProbe {
	picked, room := map[netip.Addr][]model.PodProbe{}, mostPodNodes
	for addr, n := range ps {
		if dead(addr) {
			n.sampled, n.unreachable = false, false
		} else if n.sampled && !slices.Contains(own, addr) {
			room--
		}
	}
	for addr, n := range ps {
		if slices.Contains(own, addr) {
			n.sampled = true
		} else if !n.sampled && !dead(addr) && room > 0 {
			n.sampled, room = true, room-1
		}
		if n.sampled {
			picked[addr] = n.candidates()
		}
	}
	return picked
}

// candidates are those that connect, if there are any, since they tell more.
func (n *podNode) candidates() (list []model.PodProbe) {
	if n.users[n.good] > 0 && n.good.Connects {
		list = append(list, n.good)
	}
	var other model.PodProbe
	for probe := range n.users {
		if other = probe; probe.Connects && !slices.Contains(list, probe) {
			if list = append(list, probe); len(list) == podsPerRetry {
				break
			}
		}
	}
	if list == nil {
		return []model.PodProbe{other}
	}
	return list
}

// judge takes the probe that passed, or a zero one. routed means that the one that was tried has a route of its own.
func (ps pods) judge(node netip.Addr, tried, passed model.PodProbe, routed bool) {
	n := ps[node]
	if n == nil || !n.sampled || n.users[tried] == 0 { // It has died, or the pod has gone.
		return
	}
	if passed != (model.PodProbe{}) {
		n.good, n.reached, n.unreachable = passed, true, false
		return
	}
	// Pods that were never reached may have a policy against it. In some clusters the default route leads to all.
	n.unreachable = n.reached && tried.Connects == n.good.Connects || tried.Connects && !routed
}

// lost reports whether at least half of the sampled nodes are unreachable.
func (ps pods) lost(dead func(netip.Addr) bool) bool {
	sampled, unreachable := 0, 0
	for addr, n := range ps {
		if n.sampled && !dead(addr) {
			if sampled++; n.unreachable {
				unreachable++
			}
		}
	}
	return unreachable > 0 && 2*unreachable >= sampled
}

// ProbePods tests whether this node reaches the pods, until ctx ends.
func (m *Monitor) ProbePods(ctx context.Context) {
	for sleep(ctx, podPace) {
		m.mu.Lock()
		before := m.unreachable()
		picked := m.pods.pick(m.own, m.nodes.dead)
		m.mu.Unlock()
		var probes sync.WaitGroup
		for node, candidates := range picked {
			probes.Go(func() {
				passed := firstToPass(candidates[:1])
				routed := true
				if passed == (model.PodProbe{}) {
					passed, routed = firstToPass(candidates), host.HasOwnRoute(candidates[0].Backend.Addr())
				}
				m.mu.Lock()
				defer m.mu.Unlock()
				m.pods.judge(node, candidates[0], passed, routed)
			})
		}
		probes.Wait()
		m.mu.Lock()
		changed := !maps.Equal(before, m.unreachable())
		m.mu.Unlock()
		if changed {
			m.onChange()
		}
	}
}

func (m *Monitor) unreachable() map[netip.Addr]bool {
	nodes := map[netip.Addr]bool{}
	for addr, n := range m.pods {
		if n.unreachable && !m.nodes.dead(addr) && !slices.Contains(m.own, addr) {
			nodes[addr] = true
		}
	}
	return nodes
}

func firstToPass(probes []model.PodProbe) model.PodProbe {
	passed := make(chan model.PodProbe, len(probes))
	for _, probe := range probes {
		go func() {
			if !reaches(probe) {
				probe = model.PodProbe{}
			}
			passed <- probe
		}()
	}
	for range probes {
		if probe := <-passed; probe != (model.PodProbe{}) {
			return probe
		}
	}
	return model.PodProbe{}
}

func reaches(probe model.PodProbe) bool {
	if probe.Connects {
		answers, _ := lan.Handshake(probe.Backend, podTimeout)
		return answers
	}
	return host.HasOwnRoute(probe.Backend.Addr())
}

// sleep reports whether d passed before ctx ended.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}
