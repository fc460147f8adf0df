package lab

import (
	"fmt"
	"net"
	"net/netip"
	"slices"
	"time"

	"github.com/lbctl/lbctl/test/lab/wire"
)

// holders returns the plugged-in nodes that have each VIP.
func (l *Lab) holders(nodes []*Node, vips []string) (map[string][]*Node, error) {
	var names []string
	for _, n := range nodes {
		names = append(names, n.Name)
	}
	var addresses [][]netip.Addr
	if err := l.machine.Call("Machine.Addresses", names, &addresses); err != nil {
		return nil, err
	}
	found := map[string][]*Node{}
	for i, n := range nodes {
		for _, vip := range vips {
			if !n.unplugged.Load() && slices.Contains(addresses[i], netip.MustParseAddr(vip)) {
				found[vip] = append(found[vip], n)
			}
		}
	}
	return found, nil
}

func (n *Node) String() string { return n.Name }

// Holders returns the plugged-in nodes that have the VIP right now.
func (l *Lab) Holders(vip string) []*Node {
	l.T.Helper()
	found, err := l.holders(l.Nodes, []string{vip})
	l.must(err)
	return found[vip]
}

// Holder waits until exactly one node has the VIP, and it is none of those
// excepted, and returns that node.
func (l *Lab) Holder(vip string, except ...*Node) (holder *Node) {
	l.T.Helper()
	l.Eventually(fmt.Sprintf("%s has one holder, other than %v", vip, except), func() error {
		found := l.Holders(vip)
		if len(found) != 1 || slices.Contains(except, found[0]) {
			return fmt.Errorf("its holders are %v", found)
		}
		holder = found[0]
		return nil
	})
	return holder
}

// Served waits until the client is served at port 80 of a VIP with one holder, and returns
// that node. With IPVS the answers come from the Pods of the plugged-in nodes, and else from the holder.
func (l *Lab) Served(vip string) (holder *Node) {
	l.T.Helper()
	target := net.JoinHostPort(vip, "80")
	if l.ipvs {
		l.Client.Reaches(target, slices.DeleteFunc(slices.Clone(l.Pods), func(p *Pod) bool { return p.Node.unplugged.Load() })...)
		return l.Holder(vip)
	}
	l.Eventually("the holder answers at "+target, func() error {
		holder = l.Holder(vip)
		answer, err := l.Client.Fetch(target, time.Second)
		if err == nil && answer != wire.Greeting(holder.Name, 80) {
			err = fmt.Errorf("%s holds it, and %s answers", holder, answer)
		}
		return err
	})
	return holder
}

// Unheld waits until no node has the VIP.
func (l *Lab) Unheld(vip string) {
	l.T.Helper()
	l.Eventually(vip+" has no holder", func() error {
		if found := l.Holders(vip); len(found) > 0 {
			return fmt.Errorf("its holders are %v", found)
		}
		return nil
	})
}

// WatchHolders samples the nodes' addresses in the background. The function
// that it returns ends the watch, fails the scenario if a VIP had two holders,
// and returns each VIP's holders in order.
func (l *Lab) WatchHolders(vips ...string) (stop func() map[string][]*Node) {
	history, nodes := map[string][]*Node{}, slices.Clone(l.Nodes)
	var fault error
	var previous map[string][]*Node
	end := l.repeat(l.pace(), func() {
		found, err := l.holders(slices.DeleteFunc(slices.Clone(nodes), (*Node).excused), vips)
		if err != nil {
			fault = err
		}
		for vip, now := range found {
			// Nodes are read in turn, so one sample can catch both ends of a move.
			if len(now) > 1 && slices.Equal(now, previous[vip]) {
				fault = fmt.Errorf("%s had the holders %v at %s", vip, now, time.Now().Format(time.TimeOnly+".000"))
			}
			if past := history[vip]; len(now) == 1 && (len(past) == 0 || past[len(past)-1] != now[0]) {
				history[vip] = append(past, now[0])
			}
		}
		previous = found
	})
	return func() map[string][]*Node {
		l.T.Helper()
		end()
		l.must(fault)
		return history
	}
}

// Excuse keeps the node out of WatchHolders until end is called. It is for the moments in which
// a second holder cannot be helped: until a killed agent's addresses expire, or two masters meet.
func (n *Node) Excuse() (end func()) {
	n.excuses.Add(1)
	return func() { n.excuses.Add(-1) }
}

func (n *Node) excused() bool { return n.excuses.Load() > 0 }

// AwaitAdverts waits until more adverts have come to the node than a backup may
// miss. One that did not accept them has made itself a master by then.
func (n *Node) AwaitAdverts() {
	n.lab.T.Helper()
	n.Sh("nft 'add table inet lab { chain adverts { type filter hook prerouting priority -500; meta l4proto 112 counter; }; }'")
	n.Await(`test $(nft list table inet lab | sed -n 's/.* packets \([0-9]*\) .*/\1/p') -gt \
		$((5 * $(grep -c ^vrrp_instance /run/lbctl/keepalived/keepalived.conf)))`)
	n.Sh("nft delete table inet lab")
}

// AwaitEligible waits until the nodes, or with none given all of them, have the
// VIP in keepalived and could take it over.
func (l *Lab) AwaitEligible(vip string, nodes ...*Node) {
	l.T.Helper()
	if nodes == nil {
		nodes = l.Nodes
	}
	for _, n := range nodes {
		n.Await("grep -q ' %s/' /run/lbctl/keepalived/keepalived.conf", vip)
		n.AwaitReady()
	}
}
