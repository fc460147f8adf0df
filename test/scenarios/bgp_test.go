//go:build lab

package scenarios

import (
	"fmt"
	"strings"
	"testing"

	"github.com/lbctl/lbctl/test/lab"
	"github.com/lbctl/lbctl/test/lab/wire"
)

const (
	routed, routed6 = "203.0.113.10", "2001:db8:b::10"
	topOfRack       = "bgp: {asn: 64512, peers: [{name: tor, address: 192.0.2.250, asn: 64513, bfd: {interval: 500ms}}]}\n"
)

func byBGP(addr string) string { return fmt.Sprintf("address: '%s', announce: bgp", addr) }

// answeredBy waits until the client's connections end on exactly these nodes, which forward nothing.
func answeredBy(l *lab.Lab, target string, nodes ...*lab.Node) {
	l.T.Helper()
	var greetings []string
	for _, n := range nodes {
		greetings = append(greetings, wire.Greeting(n.Name, 80))
	}
	l.Client.Answers(target, greetings...)
}

func TestBGP(t *testing.T) {
	l := native(t, lab.Options{})
	router := l.AddTopOfRack("no bgp network import-check\naddress-family ipv4 unicast\nnetwork 198.18.0.0/15")
	config := func(more ...string) {
		l.Configure(lab.Data{"lbctl.yaml": topOfRack + vips(append(more, byBGP(routed), byBGP(routed6))...)})
	}
	config()
	for _, n := range l.Nodes {
		n.RunAsPod("kubernetes.io/os", "linux")
	}
	l.StartAgents()
	for _, addr := range []string{routed, routed6} {
		router.Routes(addr, l.Nodes...)
	}
	answeredBy(l, routed+":80", l.Nodes...)
	answeredBy(l, "["+routed6+"]:80", l.Nodes...)
	router.AwaitBFD(len(l.Nodes))
	first, rest, sessions := l.Nodes[0], l.Nodes[1:], router.Sessions()
	equal(t, "routes that the node has accepted", first.Sh("ip route show table all 198.18.0.0/15"), "")

	// With "both", all nodes take in the VIP, and only its holder answers ARP.
	config("address: " + vip + ", announce: both")
	router.Routes(vip, l.Nodes...)
	holder := l.Served(vip)
	l.WatchARP(vip)()
	says(l, inCluster(l, "status"), 0, holder.Name+`\+bgp:node1,node2,node3`)
	config()
	router.Routes(vip)
	first.Await("! ip route show table local | grep -q %s", vip)
	equal(t, "sessions after changes of VIPs", router.Sessions(), sessions)

	contains(t, first.Sh("lbctl drain"), "holds no VIP")
	router.Routes(routed, rest...)
	says(l, inCluster(l, "explain "+routed), 0, "on node1: drained or cordoned", "sent by node2, node3")
	says(l, onNode(first, "lbctl status"), 0, "bgp:<unknown>")
	equal(t, "announced on the drained node", first.Metric("lbctl_vip_announced"), 0)
	for _, n := range rest { // With all alike, none is left out.
		l.Kubectl("cordon", n.Name)
	}
	router.Routes(routed, l.Nodes...)
	l.Kubectl("uncordon", rest[0].Name, rest[1].Name)
	first.Sh("lbctl undrain")
	router.Routes(routed, l.Nodes...)

	resume := first.Agent().Pause()
	router.Routes(routed, rest...)
	resume()
	router.Routes(routed, l.Nodes...)
	rest[0].Agent().Sh("pkill -STOP -x bird")
	rest[0].AwaitMetric("lbctl_bird_crashes_total", 1)
	router.Routes(routed, l.Nodes...)

	for _, n := range l.Nodes {
		n.CutFromAPI(true)
	}
	first.StopAgent()
	router.Routes(routed, rest...)
	first.ResumeAgent()
	router.Routes(routed, l.Nodes...)
	rest[1].KillAgent()
	rest[0].Unplug()
	router.Routes(routed6, first)
	answeredBy(l, routed+":80", first)

	rest[1].Sh("lbctl cleanup --state-dir %s; ! ip route show table all | grep -e %s -e %s", lab.StateDir, routed, routed6)
}

func TestBGPSessionsExplainThemselves(t *testing.T) {
	const password = `s3cret {;} \ '#`
	l := native(t, lab.Options{Nodes: 1})
	node, router, other := l.Nodes[0], l.AddTopOfRack(""), l.AddRouter(251, "router bgp 65001\nneighbor 192.0.2.1 remote-as 64512\nneighbor 192.0.2.1 passive\nneighbor 192.0.2.1 password s3cret")
	node.WriteFile("/run/wrong", password)
	node.WriteFile("/run/right", "s3cret\n")
	config := func(peer string) {
		l.Configure(lab.Data{"lbctl.yaml": "bgp: {asn: 64512, peers: [{address: 192.0.2.250, asn: 64513}, {name: other, " + peer + "}]}\n" + vips(byBGP(routed), byBGP(routed6))})
	}
	node.Sh("ip -6 address flush dev eth0 scope global")
	const good = "address: 192.0.2.251, asn: 65001, passwordFile: /run/right"
	config(good)
	l.StartAgents()
	other.Shows("bgp neighbors", "BGP state = Established")
	contains(t, node.Sh("lbctl doctor || true"), "other has been sent 1 routes")
	says(l, onNode(node, "lbctl status"), 2, "NotAnnounced "+routed6, "does not carry the VIP's family")
	equal(t, "the modes of BIRD's files", node.Sh("stat -c %%a /run/lbctl/bird /run/lbctl/bird/bird.conf"), "700\n600\n")

	config(good + ", holdTime: soon")
	node.AwaitLog("BadConfig", "soon")
	equal(t, "sessions of a peer with a bad entry", node.Metric("lbctl_bgp_session_up"), 2)

	for peer, reason := range map[string]string{
		strings.Replace(good, "65001", "65002", 1): "wrong ASN: the router has another",
		good + ", localASN: 64999":                 "wrong ASN: the router expects another than 64999",
		strings.Replace(good, "right", "wrong", 1): "wrong password",
		"address: 192.0.2.250, asn: 1, port: 180":  "refused: nothing listens on port 180",
		"address: 192.0.2.249, asn: 1":             "no route: the router cannot be reached",
		"address: 198.18.0.1, asn: 1":              "no route: the router is on no link",
	} {
		config(peer)
		node.Await("lbctl status -o json | grep -q '\"reason\": *\"[^\"]*%s'", reason)
	}
	config(strings.Replace(good, "right", "none", 1))
	node.AwaitLog("cannot read its password")
	config("address: 192.0.2.249, asn: 1")
	node.AwaitLog("BGPSessionDown", "no route")
	equal(t, "sessions with the peer that stayed", router.Sessions(), 1)

	config(good)
	node.WriteFile("/run/next.yaml", strings.Replace(topOfRack, "bfd", "passwordFile: /run/right, bfd", 1)+vips(byBGP("203.0.113.11")))
	plan := node.Sh("lbctl plan -f /run/next.yaml || true")
	contains(t, plan, "+  route 203.0.113.11/32")
	equal(t, "a password is shown", strings.Contains(plan+node.Agent().Output()+node.Sh("lbctl status -o json || true; cat %s/*.json", lab.StateDir), "s3cret"), false)
}

func TestBGPAttributes(t *testing.T) {
	l := native(t, lab.Options{Nodes: 2})
	router := l.AddTopOfRack("neighbor nodes remote-as 4200000000")
	// The second is in the nodes' own AS, and a hop away.
	far := l.AddRouter(251, "router bgp 4200000000\nneighbor 198.51.100.1 remote-as internal\nneighbor 198.51.100.1 passive")
	far.Sh("ip address add 198.18.0.1/32 dev lo")
	l.Nodes[0].Sh("ip route add 198.18.0.1 via 192.0.2.251")
	for _, n := range l.Nodes {
		l.Kubectl("label", "node", n.Name, "example.com/asn=4200000000")
		l.Kubectl("annotate", "node", n.Name, "example.com/router=192.0.2.250")
	}
	l.Configure(lab.Data{"lbctl.yaml": `
bgp:
  asn: {label: example.com/asn}
  peers:
    - {name: tor, address: {annotation: example.com/router}, asn: external, holdTime: 9s}
    - {name: far, address: 198.18.0.1, asn: internal, sourceAddress: 198.51.100.1, routerID: 1.2.3.4, nodes: node1}
  advertisements:
    - {name: tagged, communities: [no-export, 64512:7, 4200000000:1:2], med: 50, prepend: 2, localPreference: 300}
    - {name: summary, aggregationLength: 28, peers: far}
    - {name: weighted, weighted: true, peers: tor}
pools:
  - {name: routed, addresses: 203.0.113.16-31, announce: bgp, advertisements: [tagged, summary], serviceAdvertisements: weighted}`})
	l.StartAgents()
	given(t, l.LoadBalancer("plain", singleOnly, l.Pods, lab.HTTP), "203.0.113.16")
	router.Shows("bgp ipv4 203.0.113.16/32", "4200000000 4200000000 4200000000\n", "metric 50", "Community: 64512:7 no-export", "Large Community: 4200000000:1:2")
	router.Shows("bgp neighbors 192.0.2.1", "Hold time is 9")
	far.Shows("bgp ipv4 203.0.113.16/32", "from 198.51.100.1 (1.2.3.4)", "localpref 300", "Local\n")
	far.Routes("203.0.113.16/28", l.Nodes[0])
	router.Routes("203.0.113.16/28")

	const addr = "203.0.113.17"
	pods := append([]*lab.Pod{l.Nodes[0].AddPod(), l.Nodes[0].AddPod()}, l.Pods...)
	local := l.LoadBalancer("local", localOnly+"metadata: {annotations: {lbctl.io/advertisements: weighted}}", pods, lab.HTTP)
	given(t, local, addr)
	router.Shows("ip route "+addr, "192.0.2.1, via eth0, weight 75", "192.0.2.2, via eth0, weight 25")
	far.Routes(addr)
	l.Pods[1].Terminating = true
	local.SetEndpoints(pods...)
	router.Routes(addr, l.Nodes[0])
	// It has the only pods, so it goes on.
	if out, err := l.Nodes[0].Try("lbctl drain"); err == nil {
		t.Fatalf("the drain says %s", out)
	}
	router.Routes("203.0.113.16", l.Nodes[1])
	router.Routes(addr, l.Nodes[0])
}

func TestBGPUnnumberedWithGracefulRestart(t *testing.T) {
	l := native(t, lab.Options{Nodes: 1})
	node := l.Nodes[0]
	router := l.AddTopOfRack("")
	l.Switch("ip link add up0 netns node1 address %s type veth peer name down0 netns %s", lab.MAC(1), router.Name)
	for host, link := range map[*lab.Host]string{node.Host: "up0", router.Host: "down0"} {
		host.Sh("echo 0 >/proc/sys/net/ipv6/conf/%s/accept_dad; ip link set %[1]s up", link)
	}
	router.Configure("router bgp 64513\nbgp graceful-restart\nneighbor down0 interface remote-as external\naddress-family ipv6 unicast\nneighbor down0 activate")
	l.Configure(lab.Data{"lbctl.yaml": "bgp: {asn: 64512, peers: [{interface: up0, asn: external, gracefulRestart: true}]}\n" + vips(byBGP(routed), byBGP(routed6))})
	l.StartAgents()
	router.Routes(routed, node)
	router.Routes(routed6, node)
	answeredBy(l, routed+":80", node)

	watch := router.Start("exec ip monitor route")
	node.StopAgent()
	router.Shows("bgp ipv4 "+routed, "stale")
	node.ResumeAgent()
	l.Eventually("the route is fresh again", func() error {
		if out := router.Show("bgp ipv4 " + routed); strings.Contains(out, "stale") || !strings.Contains(out, "best") {
			return fmt.Errorf("it is:\n%s", out)
		}
		return nil
	})
	equal(t, "the route was deleted meanwhile", strings.Contains(watch.Output(), "Deleted "+routed), false)
}

func TestBGPForwarding(t *testing.T) {
	const local = "203.0.113.16"
	l := forwarding(t, lab.Options{})
	router := l.AddTopOfRack("")
	l.Service("web", l.Pods, lab.HTTP)
	configure := func(more ...string) {
		l.Configure(lab.Data{"lbctl.yaml": topOfRack + "pools: [{name: routed, addresses: " + local + ", announce: bgp}]\n" +
			vips(append(more, dsr(routed)+", announce: bgp", dsr(routed6)+", announce: bgp")...)})
	}
	configure()
	l.StartAgents()
	given(t, l.LoadBalancer("local", localOnly, l.Pods[:2], lab.HTTP), local)
	router.Routes(local, l.Nodes[:2]...)
	l.Client.Answers(local+":80/who", lab.Sees(client, l.Pods[:2]...)...)
	l.Nodes[2].Reaches(local+":80", l.Pods[:2]...)
	configure(byBGP("203.0.113.11") + ", services: web, method: PROXY")
	router.Routes("203.0.113.11", l.Nodes...)
	l.Client.Reaches("203.0.113.11:80", l.Pods...)
	direct := func() {
		router.Routes(routed, l.Nodes...)
		for _, n := range l.Nodes {
			n.Await("test $(ipvsadm -Ln -t %s:80 | grep -c Route) = 2", routed)
		}
	}
	direct()
	l.Client.Answers(routed+":80/who", lab.Sees(client, l.Pods...)...)
	l.Client.Answers("["+routed6+"]:80/who", lab.Sees(client6, l.Pods...)...)

	// The router hashes all flows anew at each step.
	open, traffic := l.Connect(routed+":80", 30), l.Steady(routed+":80")
	l.Nodes[0].Sh("lbctl drain")
	open.Use()
	l.Nodes[0].Sh("lbctl undrain")
	l.Nodes[1].StopAgent()
	open.Use()
	l.Nodes[1].ResumeAgent()
	direct()
	open.Use()
	traffic.StopClean()
	l.Nodes[2].Unplug()
	router.Routes(routed, l.Nodes[:2]...)
	open.To(l.Pods[:2]...).Use()
	l.Client.Reaches(routed+":80", l.Pods[:2]...)
}

// The nodes share no subnet, and have no cluster. One has its session in a VRF.
func TestBGPControlPlaneAcrossSubnets(t *testing.T) {
	l := forwarding(t, lab.Options{})
	router := l.AddTopOfRack("neighbor nodes ebgp-multihop\nneighbor 198.51.100.3 remote-as 64512")
	for _, n := range l.Nodes {
		n.Sh("ip address flush dev eth0 to 192.0.2.0/24; ip address add %s/32 dev eth0; ip route add default via 192.0.2.250 dev eth0 onlink", n.IPv4)
		n.Listen(6443)
		n.WriteConfig(`
neighbours: [192.0.2.1, 192.0.2.2, 192.0.2.3]
bgp:
  asn: 64512
  peers:
    - {address: 192.0.2.250, asn: 64513, multihop: true, bfd: {interval: 500ms}, nodes: [node1, node2]}
    - {address: 198.51.100.250, asn: 64513, vrf: red, nodes: node3}
` + vips(byBGP(routed)+", check: {type: tcp, timeout: 5s}, ports: [{port: 6443, backends: [192.0.2.1, 192.0.2.2, 192.0.2.3]}]"))
	}
	l.Nodes[2].Sh("ip link add red up type vrf table 7; ip link set eth1 master red")
	for _, n := range l.Nodes {
		n.StartStandalone()
	}
	router.Routes(routed, l.Nodes...)
	l.Nodes[2].StopListening() // outside the VRF, it would refuse what comes through it
	l.Client.Answers(routed+":6443", "node1:6443", "node2:6443")
	router.Configure("router bgp 64513\nneighbor nodes shutdown") // so that the one in the VRF takes all
	router.Routes(routed, l.Nodes[2])
	l.Client.Answers(routed+":6443", "node1:6443", "node2:6443")
	router.Configure("router bgp 64513\nno neighbor nodes shutdown")
	router.Routes(routed, l.Nodes...)
	l.Nodes[1].Unplug()
	l.Nodes[0].AwaitLog("NodeDead", "192.0.2.2")
	router.Routes(routed, l.Nodes[0], l.Nodes[2])
	l.Client.Answers(routed+":6443", "node1:6443")
}
