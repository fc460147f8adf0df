package lab

import (
	"fmt"
	"maps"
	"slices"
	"strings"
)

// usualRules are what a CNI and kube-proxy leave on a node: masquerading of pod
// traffic and by mark, a drop of INVALID packets, and marks of their own.
const usualRules = `%s-restore --noflush <<END
*mangle
-I PREROUTING -j MARK --set-xmark 0x10000/0xffff0000
-I OUTPUT -j MARK --set-xmark 0x0/0x80000
COMMIT
*nat
-I POSTROUTING -m mark --mark 0x4000/0x4000 -j MASQUERADE
-I POSTROUTING -s %s ! -d %[2]s -j MASQUERADE
COMMIT
*filter
-I FORWARD -m conntrack --ctstate INVALID -j DROP
-I INPUT -m conntrack --ctstate INVALID -j DROP
COMMIT
END
`

// AddUsualRules adds those to every node.
func (l *Lab) AddUsualRules() {
	l.T.Helper()
	for _, n := range l.Nodes {
		n.Sh("%s", fmt.Sprintf(usualRules, "iptables", "10.244.0.0/16")+fmt.Sprintf(usualRules, "ip6tables", "fd00:10:244::/48"))
	}
}

// UseOverlay moves the pod network into VXLAN, on a link named overlay, as flannel has it.
func (l *Lab) UseOverlay() {
	l.T.Helper()
	for _, n := range l.Nodes {
		var routes, tunnels string
		for _, other := range l.Others(n) {
			routes += strings.ReplaceAll(`neighbour add 10.244.N.0 lladdr 02:00:00:00:0b:0N dev overlay
				neighbour add fe80::b:N lladdr 02:00:00:00:0b:0N dev overlay
				route replace 10.244.N.0/24 via 10.244.N.0 dev overlay onlink
				route replace fd00:10:244:N::/64 via fe80::b:N dev overlay
				`, "N", fmt.Sprint(other.Number))
			tunnels += fmt.Sprintf("bridge fdb add 02:00:00:00:0b:0%d dev overlay dst %s\n", other.Number, other.IPv4)
		}
		n.Sh(`ip -batch - <<END
			link add overlay address 02:00:00:00:0b:0%d mtu 1450 up type vxlan id 1 dstport 8472 local %s dev eth0 nolearning
			address add 10.244.%[1]d.0/32 dev overlay
			address add fd00:10:244:%[1]d::ff/128 dev overlay nodad
			%[3]s
END
			%[4]s echo 2 >/proc/sys/net/ipv4/conf/overlay/rp_filter`, n.Number, n.IPv4, routes, tunnels)
	}
	for _, p := range l.Pods {
		p.Sh("ip link set eth0 mtu 1450")
	}
}

// UseWireGuard moves the pod network into WireGuard, on a link of that name.
func (l *Lab) UseWireGuard() {
	l.T.Helper()
	keys := map[*Node]string{}
	for _, n := range l.Nodes {
		keys[n] = strings.TrimSpace(n.Sh(`ip link add wireguard mtu 1420 up type wireguard
			ip address add 10.244.%d.0/32 dev wireguard; ip address add fd00:10:244:%[1]d::ff/128 dev wireguard nodad
			umask 077; wg genkey >/run/wireguard.key; wg set wireguard listen-port 51820 private-key /run/wireguard.key; wg show wireguard public-key`, n.Number))
	}
	for _, n := range l.Nodes {
		for _, other := range l.Others(n) {
			n.Sh(`wg set wireguard peer %s endpoint %s:51820 allowed-ips 10.244.%d.0/24,fd00:10:244:%[3]d::/64
				ip route replace 10.244.%[3]d.0/24 dev wireguard; ip route replace fd00:10:244:%[3]d::/64 dev wireguard`, keys[other], other.IPv4, other.Number)
		}
	}
	for _, p := range l.Pods {
		p.Sh("ip link set eth0 mtu 1420")
	}
}

// FarClient is behind two routers with a link of 1300 bytes between them, so that
// neither end can know of it but by ICMP.
type FarClient struct {
	*Host
	// Router is the one on the nodes' LAN.
	Router *Host
}

// AddFarClient adds one, with the addresses 203.0.113.130 and 2001:db8:f::2.
func (l *Lab) AddFarClient() FarClient {
	l.T.Helper()
	const forward = "echo 1 >/proc/sys/net/ipv4/ip_forward; echo 1 >/proc/sys/net/ipv6/conf/all/forwarding\n"
	const offTheLANs = "ip link delete eth0; ip link delete eth1\n"
	near, next, far := l.addHost("router", 202, forward), l.addHost("next-router", 203, forward+offTheLANs), l.addHost("far", 204, offTheLANs)
	l.Switch("ip link add out netns router mtu 1300 type veth peer name in mtu 1300 netns next-router; ip link add out netns next-router type veth peer name in netns far")
	const link = "link set %s up\naddress add 203.0.113.%d/25 dev %[1]s\naddress add 2001:db8:%[3]s/64 dev %[1]s\n"
	const gateway = "route add default via 203.0.113.%d\nroute add default via 2001:db8:%s\n"
	for h, commands := range map[*Host]string{
		near: fmt.Sprintf(link, "out", 1, "e::1") + fmt.Sprintf(gateway, 2, "e::2"),
		next: fmt.Sprintf(link, "in", 2, "e::2") + fmt.Sprintf(link, "out", 129, "f::1") + fmt.Sprintf(gateway, 1, "e::1"),
		far:  fmt.Sprintf(link, "in", 130, "f::2") + fmt.Sprintf(gateway, 129, "f::1"),
	} {
		h.Sh("ip -batch - <<END\n%sEND", commands)
	}
	for _, n := range l.Nodes {
		n.Sh("ip route add 203.0.113.0/24 via 192.0.2.202; ip route add 2001:db8:f::/64 via 2001:db8::202")
	}
	return FarClient{far, near}
}

// Transfers moves that many bytes from and to each of the pods, through a VIP's port.
func (f FarClient) Transfers(target string, size int, pods ...*Pod) {
	l := f.lab
	l.T.Helper()
	pending := map[string]bool{}
	for _, p := range pods {
		pending[p.Name] = true
	}
	f.Sh("head -c %d /dev/zero >/run/upload", size)
	for tries := 0; len(pending) > 0; tries++ {
		// All three requests share a connection, and the first tells whose it is.
		out := strings.Fields(f.Sh(`curl -gsS -m 100 http://%s/ --next -gsS -m 100 -o /dev/null -w '%%{size_download} ' http://%[1]s/bytes/%d \
			--next -gsS -m 100 -H Expect: --data-binary @/run/upload http://%[1]s/`, target, size))
		if want := fmt.Sprint(size); len(out) != 3 || out[1] != want || out[2] != want || tries > 60 {
			l.T.Fatalf("%s answered %q, with %v still to be reached", target, out, slices.Collect(maps.Keys(pending)))
		}
		delete(pending, out[0])
	}
}

// PutBehindARouter has all that passes between the node and other machines go through a router, as if it had a subnet of its own.
func (n *Node) PutBehindARouter() (router *Host) {
	l := n.lab
	l.T.Helper()
	router = l.addHost("between", 205, `echo 1 >/proc/sys/net/ipv4/ip_forward; echo 1 >/proc/sys/net/ipv6/conf/all/forwarding
		nft 'table inet redirects { chain out { type filter hook output priority 0; icmp type redirect drop; icmpv6 type nd-redirect drop; }; }'`)
	const both = "ip route replace %s via 192.0.2.205 dev eth0 onlink; ip route replace %s via 2001:db8::205 dev eth0 onlink\n"
	pods := func(of *Node) (string, string) {
		return fmt.Sprintf("10.244.%d.0/24", of.Number), fmt.Sprintf("fd00:10:244:%d::/64", of.Number)
	}
	own4, own6 := pods(n)
	for _, other := range l.Nodes {
		pods4, pods6 := pods(other)
		if router.Sh("ip route add %s via %s; ip route add %s via %s", pods4, other.IPv4, pods6, other.IPv6); other != n {
			other.Sh(both+both, own4, own6, n.IPv4, n.IPv6)
			n.Sh(both+both, pods4, pods6, other.IPv4, other.IPv6)
		}
	}
	n.Sh(both, "192.0.2.200", "2001:db8::f:fe")
	return router
}
