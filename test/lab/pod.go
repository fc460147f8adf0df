package lab

import (
	"fmt"
	"strings"

	"github.com/lbctl/lbctl/test/lab/wire"
)

// Pod is a backend behind a node. Package wire lists its ports.
type Pod struct {
	*Host
	Node       *Node
	IPv4, IPv6 string
	// Terminating is what the next SetEndpoints says of it. With Published, that is as for
	// a Service with publishNotReadyAddresses and a pod that is not ready.
	Terminating, Published bool
	// Unready has it say that the pod neither is ready nor serves.
	Unready bool
}

// AddPod starts a pod on the node.
func (n *Node) AddPod() *Pod {
	l := n.lab
	l.T.Helper()
	l.podCount++
	p := &Pod{
		Host: &Host{l, fmt.Sprintf("pod%d-on-%s", l.podCount, n.Name)}, Node: n,
		IPv4: fmt.Sprintf("10.244.%d.%d", n.Number, 1+l.podCount), IPv6: fmt.Sprintf("fd00:10:244:%d::%d", n.Number, 1+l.podCount),
	}
	l.Switch(`ip -batch - <<END
		netns add %[1]s
		link add pod%[3]d netns %[2]s type veth peer name eth0 netns %[1]s
END
		ip -n %[2]s -batch - <<END
		link set pod%[3]d up
		address add 10.244.%[4]d.1/32 dev pod%[3]d
		address add fe80::1/64 dev pod%[3]d
		route add %[5]s dev pod%[3]d
		route add %[6]s dev pod%[3]d
END
		ip -n %[1]s -batch - <<END
		link set lo up
		link set eth0 addrgenmode none up
		address add %[5]s/32 dev eth0
		address add %[6]s/128 dev eth0 nodad
		address add fe80::2/64 dev eth0 nodad
		route add default via 10.244.%[4]d.1 dev eth0 onlink
		route add default via fe80::1 dev eth0
END`, p.Name, n.Name, l.podCount, n.Number, p.IPv4, p.IPv6)
	p.SetReady(true)
	return p
}

// AddHostNetworkPod starts a pod in the node's own network namespace. It answers with the node's name.
func (n *Node) AddHostNetworkPod() *Pod {
	n.lab.T.Helper()
	p := &Pod{Host: n.Host, Node: n, IPv4: n.IPv4, IPv6: n.IPv6}
	p.SetReady(true)
	return p
}

// Link names the node's end of the pod's link.
func (p *Pod) Link() string {
	name, _, _ := strings.Cut(p.Name, "-")
	return name
}

// SetReady starts the pod's servers if need be, and sets what /ready answers.
func (p *Pod) SetReady(ready bool) {
	p.lab.T.Helper()
	p.lab.call("Serve", wire.Server{Host: p.Name, Unready: !ready}, new(bool))
}

// Kill closes the pod's listeners and connections.
func (p *Pod) Kill() {
	p.lab.T.Helper()
	p.StopListening()
}

// RollPods replaces each of the lab's Pods in turn, as a Deployment does. An
// old pod serves on, as with a preStop pause: until the holder has
// seen it terminate and the traffic has moved on.
func (l *Lab) RollPods(service *Service, traffic *Traffic) {
	l.T.Helper()
	for i, old := range l.Pods {
		l.Pods[i] = old.Node.AddPod()
		old.Terminating = true
		service.SetEndpoints(append([]*Pod{old}, l.Pods...)...)
		l.Client.Reaches(traffic.target, l.Pods...)
		traffic.Settle()
		old.Kill()
		service.SetEndpoints(l.Pods...)
		traffic.Settle()
	}
}
