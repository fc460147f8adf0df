package lab

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// Router is FRR on a host of its own, with real ECMP.
type Router struct {
	*Host
	IPv4 string
}

// vtysh is the command of FRR's shell.
func vtysh() string {
	return fmt.Sprintf("LD_LIBRARY_PATH=$(echo '%s'/usr/lib/*-linux-gnu/frr) '%[1]s/usr/bin/vtysh' --config_dir /run/frr", binary("tools/frr"))
}

// AddRouter starts one on the host with number n, and gives it a config.
func (l *Lab) AddRouter(n int, config string) *Router {
	l.T.Helper()
	r := &Router{l.AddHost(fmt.Sprint("router", n), n), fmt.Sprint("192.0.2.", n)}
	// It hashes the addresses and ports alone, and does not send the client straight to a node.
	r.Sh(`cd /proc/sys/net; echo 1 >ipv4/ip_forward; echo 1 >ipv6/conf/all/forwarding
		for family in ipv4 ipv6; do echo 3 >$family/fib_multipath_hash_policy; echo 55 >$family/fib_multipath_hash_fields; done
		nft 'table inet redirects { chain out { type filter hook output priority 0; icmp type redirect drop; icmpv6 type nd-redirect drop; }; }'
		mkdir /run/frr; cd /run/frr; touch empty.conf; echo 'username root nopassword' >vtysh.conf; printf 'root:x:0:\nfrrvty:x:0:root\n' >group`)
	// It insists on a group of its own, and writes to /var/tmp.
	p := r.Start(`mkdir /run/programs; mount --bind '%s' /run/programs; mount --bind /run/frr/group /etc/group; mount -t tmpfs tmpfs /var/tmp
		export LD_LIBRARY_PATH=$(echo /run/programs/usr/lib/*-linux-gnu/frr)
		for daemon in zebra bfdd bgpd; do
			nice -n -15 /run/programs/usr/lib/frr/$daemon -u root -g root -P 0 -f /run/frr/empty.conf --log stdout &
			until [ -e /run/frr/$daemon.vty ]; do sleep 0.05; done
		done
		wait`, binary("tools/frr"))
	l.T.Cleanup(func() {
		if log := p.Output(); l.T.Failed() {
			const routes = "ip route; ip -6 route; ip neighbour"
			state, _ := r.Try("%s; %s -c 'show bgp summary'", routes, vtysh())
			client, _ := l.Command("sh", "-c", routes).CombinedOutput()
			l.T.Logf("\n%s%s\n%s\n%s\n--- the client\n%s", dumpMark, r.Name, log[max(0, len(log)-3000):], state, client)
		}
	})
	r.Await("test -e /run/frr/bgpd.vty")
	r.Configure(config)
	return r
}

// AddTopOfRack starts the router 192.0.2.250 of AS 64513. It expects each node in AS 64512, in the peer
// group "nodes", and agrees to BFD down to 30 ms. The client reaches 203.0.113.0/24 and 2001:db8:b::/64 through it.
func (l *Lab) AddTopOfRack(moreConfig string) *Router {
	l.T.Helper()
	var neighbours strings.Builder
	for n := range maxNodes {
		fmt.Fprintf(&neighbours, "neighbor 192.0.2.%d peer-group nodes\n", n+1)
	}
	r := l.AddRouter(250, fmt.Sprintf(`bfd
		profile fast
		receive-interval 30
		transmit-interval 30
		router bgp 64513
		no bgp ebgp-requires-policy
		bgp bestpath as-path multipath-relax
		neighbor nodes peer-group
		neighbor nodes remote-as 64512
		neighbor nodes passive
		neighbor nodes bfd profile fast
		%s
		address-family ipv6 unicast
		neighbor nodes activate
		exit-address-family
		%s`, &neighbours, moreConfig))
	l.AddToClient("route", "203.0.113.0/24 via 192.0.2.250")
	l.AddToClient("route", "2001:db8:b::/64 via 2001:db8::250")
	return r
}

// Configure adds lines to its config.
func (r *Router) Configure(lines string) {
	r.lab.T.Helper()
	r.Sh("%s -c 'configure terminal\n%s'", vtysh(), regexp.MustCompile(`\n\s*`).ReplaceAllString(strings.TrimSpace(lines), "\n"))
}

// Show returns the output of "show" and these words.
func (r *Router) Show(what string) string {
	r.lab.T.Helper()
	return r.Sh("%s -c 'show %s'", vtysh(), what)
}

// Shows waits until that output has all the texts.
func (r *Router) Shows(what string, texts ...string) {
	r.lab.T.Helper()
	r.lab.Eventually(fmt.Sprintf("%s shows %q", r.Name, texts), func() error {
		if out := r.Show(what); slices.ContainsFunc(texts, func(text string) bool { return !strings.Contains(out, text) }) {
			return fmt.Errorf("it shows:\n%s", out)
		}
		return nil
	})
}

// AwaitBFD waits until that many BFD sessions are up.
func (r *Router) AwaitBFD(sessions int) {
	r.lab.T.Helper()
	r.Await("test $(%s -c 'show bfd peers' | grep -c 'Status: up') = %d", vtysh(), sessions)
}

// Sessions returns how many it has ever established.
func (r *Router) Sessions() (sum int) {
	r.lab.T.Helper()
	for line := range strings.Lines(r.Show("bgp neighbors")) {
		var n int
		_, _ = fmt.Sscanf(strings.TrimSpace(line), "Connections established %d", &n) // 0 on all other lines
		sum += n
	}
	return sum
}

// Routes waits until its kernel sends a prefix to exactly these nodes.
func (r *Router) Routes(prefix string, nodes ...*Node) {
	r.lab.T.Helper()
	r.lab.Eventually(fmt.Sprintf("%s routes %s to %v", r.Name, prefix, nodes), func() error {
		out, err := r.Try("ip %s route show exact %s", map[bool]string{true: "-6", false: "-4"}[strings.Contains(prefix, ":")], prefix)
		missing := func(n *Node) bool {
			return !regexp.MustCompile(fmt.Sprintf(`via (inet6 )?(192\.0\.2\.%d|198\.51\.100\.%[1]d|2001:db8::%[1]d|fe80::ff:fe00:a0%[1]d) `, n.Number)).MatchString(out)
		}
		if err == nil && (strings.Count(out, "via ") != len(nodes) || slices.ContainsFunc(nodes, missing)) {
			err = fmt.Errorf("it has %q", out)
		}
		return err
	})
}
