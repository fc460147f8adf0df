//go:build lab

package bench

import (
	"slices"
	"syscall"
	"testing"

	"github.com/lbctl/lbctl/test/bench/figure"
	"github.com/lbctl/lbctl/test/lab"
)

// loads are the two kinds that each data path is given.
var loads = map[string]func(target string) load{
	"new connections": func(target string) load { return load{url: "http://" + target, reconnect: true} },
	"throughput":      func(target string) load { return load{url: "http://" + target + "/bytes/100000"} },
}

// compare returns, for each kind of load, the ratio of one target's rate to another's in each round.
func compare(l *lab.Lab, target, baseline string) map[string][]float64 {
	l.T.Helper()
	ratios := map[string][]float64{}
	for kind, of := range loads {
		for range *rounds {
			ratios[kind] = append(ratios[kind], race(l, of(target), of(baseline)))
		}
	}
	return ratios
}

func recordShares(name string, target float64, ratios, against map[string][]float64) {
	for _, kind := range []string{"new connections", "throughput"} {
		for _, ratio := range ratios[kind] {
			if against != nil {
				ratio /= figure.Median(against[kind])
			}
			recordShare(kind+name, target, ratio)
		}
		if values := valuesOf(kind + name); kind == "throughput" && target == 95 {
			record(kind+name+": spread of the rounds", "%", 10, 100*(slices.Max(values)-slices.Min(values))/figure.Median(values))
		}
	}
}

func TestDataPath(t *testing.T) {
	s := newScale(t)
	third := s.AddNode()
	pod := third.AddPod()
	third.Sh(`ipvsadm -A -t %[1]s:80 -s rr; ipvsadm -a -t %[1]s:80 -r %[2]s:8080 -m; echo 1 >/proc/sys/net/ipv4/vs/conntrack
		iptables -P FORWARD ACCEPT; iptables -t nat -A POSTROUTING -m conntrack --ctorigdst %[1]s -d 10.244.0.0/16 -j MASQUERADE`, third.IPv4, pod.IPv4)
	handMade := third.IPv4 + ":80"
	// By hand, DSR is direct routing on one node, and NAT on the pod's.
	const handMadeDSR = "192.0.2.14"
	s.AddNode().Sh("ip address add %[1]s dev eth0; ipvsadm -A -t %[1]s:80 -s rr; ipvsadm -a -t %[1]s:80 -r %[2]s -g", handMadeDSR, third.IPv4)
	third.Sh(`echo 1 >/proc/sys/net/ipv4/conf/all/arp_ignore; ip route add local %[1]s dev lo
		ipvsadm -A -t %[1]s:80 -s rr; ipvsadm -a -t %[1]s:80 -r %[2]s:8080 -m`, handMadeDSR, pod.IPv4)
	s.configure(0)
	s.start(s.node)
	withOne := compare(s.Lab, last+":80", handMade)
	recordShares(", of a hand-made IPVS service's", 95, withOne, nil)

	// The pod is on the node that is not the holder.
	s.start(s.other)
	s.Service("far", s.Pods[1:], lab.HTTP)
	s.Configure(lab.Data{last: "web", "192.0.2.13": "far:DSR"})
	s.AwaitEligible("192.0.2.13", s.node, s.other)
	s.other.Sh("lbctl drain")
	s.Client.Answers("192.0.2.13:80/client", "192.0.2.200")
	s.Client.Answers(handMadeDSR+":80/client", "192.0.2.200")
	recordShares(" with DSR, of hand-made DSR's", 95, compare(s.Lab, "192.0.2.13:80", handMadeDSR+":80"), nil)
	s.other.StopAgent()
	s.other.Sh("lbctl cleanup --state-dir %s", lab.StateDir)

	s.fleet.Grow(1000, false)
	s.configure(1000)
	s.AwaitEligible(s.fleet.Port(999).Addr().String(), s.node)
	recordShares(" with 1,000 VIPs, of that with one", 90, compare(s.Lab, last+":80", handMade), withOne)
	s.node.StopAgent()

	s.Service("far", s.Pods[1:], lab.HTTP).Patch(`{"spec": {"externalIPs": ["` + s.other.IPv4 + `"]}}`)
	s.other.Sh("iptables -P FORWARD ACCEPT")
	proxy := s.other.StartKubeProxy("--proxy-mode nftables")
	s.Client.Reaches(s.other.IPv4+":80", s.Pods[1])
	proxy.Stop(syscall.SIGKILL) // its rules stay
	recordShares(" through kube-proxy, of the hand-made service's", noTarget, compare(s.Lab, s.other.IPv4+":80", handMade), nil)
}
