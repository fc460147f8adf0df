//go:build lab

package scenarios

import (
	"fmt"
	"strings"
	"testing"

	"github.com/lbctl/lbctl/test/lab"
)

// The VIPs of these scenarios are on LAN B, which a node reaches by a link that is stacked on eth1, as a VLAN is.
const onB, onB6 = "198.51.100.10", "2001:db8:b::10"

func addresses(link string, n int) string {
	return fmt.Sprintf("ip address add 198.51.100.%d/24 dev %s; ip address add 2001:db8:b::%[1]d/64 dev %[2]s nodad", n, link)
}

// stack makes the link, with a new MAC address.
func stack(n *lab.Node) string {
	return "ip link add lan link eth1 type macvlan mode bridge; echo 0 >/proc/sys/net/ipv6/conf/lan/accept_dad; ip link set lan up; " + addresses("lan", n.Number)
}

func onStackedLinks(t *testing.T, m mode, link string) *lab.Lab {
	t.Helper()
	l := native(t, lab.Options{})
	l.AddToClient("address", "2001:db8:b::c8/64 dev lan-b nodad")
	for _, n := range l.Nodes {
		n.Sh("ip address flush dev eth1; echo 1 >/proc/sys/net/ipv4/conf/all/arp_ignore; %s", stack(n))
	}
	l.Service("web", l.Pods, lab.HTTP)
	l.Configure(full(entry(vip), entry(onB)+link, entry(onB6)+link))
	l.StartAgents(m.flags...)
	return l
}

func TestLinksAreMadeAgain(t *testing.T) {
	t.Parallel()
	for _, m := range []mode{multicast, unicast} {
		t.Run(m.name, func(t *testing.T) {
			l := onStackedLinks(t, m, "")
			watch := l.WatchHolders(vip)
			for _, last := range l.Nodes {
				for _, n := range l.Nodes {
					n.Sh("ip link delete lan; %s", stack(n))
					l.Served(onB)
					l.Served(onB6)
				}
				for _, n := range l.Others(last) {
					n.Sh("ip link set lan down")
				}
				for _, addr := range []string{onB, onB6} {
					l.Holder(addr, l.Others(last)...)
					l.Served(addr)
				}
				for _, n := range l.Others(last) {
					n.Sh("ip link set lan up")
				}
			}
			stayed(t, watch())
		})
	}
}

func TestLinksChange(t *testing.T) {
	t.Parallel()
	for name, link := range map[string]string{"found by subnet": "", "named": ", interface: lan"} {
		t.Run(name, func(t *testing.T) {
			l := onStackedLinks(t, multicast, link)
			n := l.Nodes[0]
			for _, other := range l.Others(n) { // so that no move hides a failure
				other.StopAgent()
			}
			served := func() {
				for _, addr := range []string{onB, onB6} {
					l.Served(addr)
				}
			}
			for _, change := range []struct{ script, link string }{
				{"ip link set lan address 02:00:00:00:0b:01", "lan"},
				{"ip address delete 198.51.100.1/24 dev lan; ip address add 198.51.100.31/24 dev lan", "lan"},
				{"ip link set lan down; ip link set lan name dmz; ip link set dmz up; ip address replace 2001:db8:b::1/64 dev dmz nodad", "dmz"},
				{`ip link delete dmz; ip link set eth1 down; ip link set eth1 name lan; ip link set lan up; ` + addresses("lan", 1), "lan"},
				{`ip link add br0 address 02:00:00:00:0b:02 type bridge; echo 0 >/proc/sys/net/ipv6/conf/br0/accept_dad
					ip address flush dev lan; ip link set lan master br0; ip link set br0 up; ` + addresses("br0", 1), "br0"},
			} {
				served()
				n.Sh("%s", change.script)
				mac := strings.TrimSpace(n.Sh("ip -brief link show %s | awk '{ print $3 }'", change.link))
				for _, addr := range []string{onB, onB6} {
					n.Await("ip -o address show dev %s | grep ' %s/'", change.link, addr)
					// The client is silent meanwhile, so only an announcement can have told it.
					l.Eventually("the client's cache has "+mac, func() error {
						if entry, _ := l.Command("ip", "neighbour", "show", addr).Output(); !strings.Contains(string(entry), mac) {
							return fmt.Errorf("it has %s", entry)
						}
						return nil
					})
				}
			}
			served()
		})
	}
}
