//go:build lab

package scenarios

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/lbctl/lbctl/test/lab"
)

const affinity = `{"spec": {"sessionAffinity": "ClientIP"}}`

// sessions are clients of a Service with affinity, and the pod that each has had for a target.
type sessions struct {
	*lab.Lab
	clients []*lab.Host
	pods    map[string]string
}

func (s *sessions) addClients(n int) {
	for range n {
		s.clients = append(s.clients, s.AddHost(fmt.Sprint("visitor", len(s.clients)), 210+len(s.clients)))
	}
}

// visit has each client open new connections. They must get to its last pod, if that is one of the Lab's still.
func (s *sessions) visit() {
	s.T.Helper()
	for _, c := range s.clients {
		for _, target := range []string{web, web, web6, "udp/" + dns} {
			var answer string
			s.Eventually(c.Name+" is served", func() (err error) {
				answer, err = c.Fetch(target+"/who", 5*time.Second)
				return err
			})
			session, pod := c.Name+" at "+target, strings.Fields(answer)[0]
			if slices.ContainsFunc(s.Pods, func(p *lab.Pod) bool { return p.Name == s.pods[session] }) {
				equal(s.T, "the pod of "+session, pod, s.pods[session])
			}
			s.pods[session] = pod
		}
	}
}

// No connection stays open, and the pods' port differs from the Service's.
func TestAClientKeepsItsPodOverChangesOfPodsAndNodes(t *testing.T) {
	l := forwarding(t, lab.Options{})
	l.AddUsualRules()
	service := l.Service("web", l.Pods[:1], lab.HTTP, dnsPort)
	service.Patch(affinity)
	l.Configure(full(dsr(vip), dsr(vip6)))
	l.StartAgents("--vrrp-groups", "1")
	use := func(pods ...*lab.Pod) {
		l.Pods = pods
		service.SetEndpoints(pods...)
		for _, n := range l.Nodes {
			awaitDirect(2*2*len(podsOff(l, n)), n)
			n.Await("test $(ipvsadm -Sn | grep -c '^-a -[^f].* -w 1') = %d", 2*2*len(pods))
		}
	}
	onEachNode := func() []*lab.Pod { return []*lab.Pod{l.Nodes[0].AddPod(), l.Nodes[1].AddPod(), l.Nodes[2].AddPod()} }
	s := &sessions{Lab: l, pods: map[string]string{}}
	visitThrough := func(n *lab.Node) {
		t.Helper()
		n.Await("lbctl move %s", vip)
		s.visit()
	}
	first := slices.Clone(l.Pods)
	use(first[0])
	s.addClients(2)
	visitThrough(l.Nodes[1])

	// The hash now gives most clients another node, and on their own another pod.
	use(slices.Concat(first, onEachNode(), onEachNode())...)
	s.addClients(2)
	visitThrough(l.Nodes[2])
	visitThrough(l.Nodes[0])
	equal(t, "the clients have several pods", len(slices.Compact(slices.Sorted(maps.Values(s.pods)))) > 1, true)

	nftReadsAll(l.Nodes[0])

	// The first clients get another pod, of which the other nodes' IPVS knows nothing.
	use(l.Pods[1:]...)
	s.visit()
	use(slices.Concat(l.Pods, first[:1], onEachNode())...)
	visitThrough(l.Nodes[1])

	l.Nodes[1].Unplug()
	l.Holder(vip, l.Nodes[1])
	l.Pods = podsOff(l, l.Nodes[1])
	s.visit()
}

func TestAClientKeepsItsPodWhileThatNodesAgentIsAway(t *testing.T) {
	l := forwarding(t, lab.Options{Nodes: 2})
	home, other := l.Nodes[0], l.Nodes[1]
	service := l.Service("web", l.Pods[:1], lab.HTTP)
	service.Patch(affinity)
	l.Configure(full(dsr(vip)))
	l.StartAgents()
	home.Await("lbctl move %s", vip)
	l.Client.Reaches(web, l.Pods[0])
	for range 5 {
		l.Pods = append(l.Pods, other.AddPod())
	}
	service.SetEndpoints(l.Pods...)
	awaitDirect(1, other)
	stays := func() {
		t.Helper()
		answer, err := l.Client.Fetch(web+"/who", 20*time.Second)
		equal(t, "error", err, nil)
		equal(t, "answer", answer, lab.Sees(client, l.Pods[0])[0])
	}
	home.StopAgent()
	stays()
	home.ResumeAgent()
	stays()
	resume := home.Agent().Pause()
	stays()
	resume()
	stays()
}

func TestAClientKeepsItsPodOnTheHostNetwork(t *testing.T) {
	l := forwarding(t, lab.Options{Nodes: 2})
	l.Pods = []*lab.Pod{l.Nodes[0].AddHostNetworkPod(), l.Nodes[1].AddHostNetworkPod()}
	service := l.Service("web", l.Pods[:1], lab.HTTP, dnsPort)
	service.Patch(affinity)
	l.Configure(full(dsr(vip), dsr(vip6)))
	l.StartAgents("--vrrp-groups", "1")
	s := &sessions{Lab: l, pods: map[string]string{}}
	s.addClients(3)
	l.Nodes[0].Await("lbctl move %s", vip)
	s.visit()
	service.SetEndpoints(l.Pods...)
	awaitDirect(2*2, l.Nodes...)
	l.Nodes[1].Await("lbctl move %s", vip)
	s.visit()
}

// fillClients adds clients until the list has no room. One script for all would take an emulator too long.
func fillClients(n *lab.Node) {
	for step, count := range []int{16384, 2048, 256, 32, 4, 1} {
		n.Sh(`for first in $(seq %d 16384 %d); do
			seq $first $((first + %d)) | awk 'BEGIN { print "add element ip lbctl-lookup clients {" } { print "192.0.2.10 . 6 . 80 . " $1 " . 1," } END { print "}" }' | nft -f - || break
		done`, step<<24, (step+1)<<24-1, count-1)
	}
}

func TestAClientKeepsItsPodWhenTheListOfClientsIsFull(t *testing.T) {
	l := forwarding(t, lab.Options{Nodes: 2})
	home, other := l.Nodes[0], l.Nodes[1]
	service := l.Service("web", l.Pods[:1], lab.HTTP, dnsPort)
	service.Patch(affinity)
	l.Configure(full(dsr(vip), dsr(vip6)))
	l.StartAgents("--vrrp-groups", "1")
	home.Await("lbctl move %s", vip)
	noted, late := &sessions{Lab: l, pods: map[string]string{}}, &sessions{l, []*lab.Host{l.Client}, map[string]string{}}
	noted.addClients(3)
	noted.visit()

	fillClients(home)
	late.visit()
	const has = "nft get element ip lbctl-lookup clients '{ " + vip + " . tcp . 80 . %s . %s }'" // It reads the whole list, so a script has time for one.
	home.Sh(has, "192.0.2.210", l.Pods[0].IPv4)
	home.Sh("! "+has, client, l.Pods[0].IPv4)

	l.Pods = append(l.Pods, other.AddPod(), other.AddPod())
	service.SetEndpoints(l.Pods...)
	awaitDirect(2*2, other)
	other.Await("lbctl move %s", vip)
	noted.visit()
}
