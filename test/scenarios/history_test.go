//go:build lab

package scenarios

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/lbctl/lbctl/test/lab"
	"github.com/lbctl/lbctl/test/lab/wire"
)

var (
	historySeed   = flag.Int("history.seed", 0, "the seed of the first round of TestConnectionsOutliveAnyHistory")
	historyRounds = flag.Int("history.rounds", 12, "how many rounds it has")
)

const (
	historyFlags = "--drain-timeout 24h"
	slowBFD      = "bgp: {asn: 64512, peers: {address: 192.0.2.250, asn: 64513, bfd: {interval: 1s}}}\n"
)

// history is a cluster under random changes, and its open connections.
type history struct {
	*lab.Lab
	random *rand.Rand
	// members have the pods. The joiner runs lbctl only for a round at a time.
	members        []*lab.Node
	joiner, victim *lab.Node
	router         *lab.Router
	services       []*lab.Service
	local          *lab.Service
	tcp, udp       lab.Connections
}

// Each round changes the pods, opens connections at once, and ends in a fault. A pod dies only with its node.
func TestConnectionsOutliveAnyHistory(t *testing.T) {
	h := &history{Lab: forwarding(t, lab.Options{})}
	h.router, h.members = h.AddTopOfRack(""), h.Nodes
	for range 3 {
		for _, n := range h.members {
			h.Pods = append(h.Pods, n.AddPod())
		}
	}
	// Each has a target port of its own. IPVS mixes up the ends of two VIPs' connections from one port to one pod's.
	to := func(target int32) lab.Port { return lab.Port{Protocol: "TCP", Number: 80, Target: target} }
	h.local = h.LoadBalancer("local", localOnly, h.Pods, to(wire.ThirdPort))
	h.services = []*lab.Service{h.Service("web", h.Pods, lab.HTTP, dnsPort), h.Service("routed", h.Pods, to(wire.OtherPort), dnsPort), h.local}
	h.Configure(lab.Data{"lbctl.yaml": slowBFD + lanPool + vips(dsr(vip), byBGP(routed)+", method: DSR, services: routed")})
	h.StartAgents(historyFlags)
	local := h.local.Await("Allocated")[0] + ":80"
	awaitSurvival(h.Lab, h.members...)
	h.router.Routes(routed, h.members...)
	for _, n := range h.members { // A slow round leaves a flow idle for longer than the default.
		n.Sh("sysctl -w net.netfilter.nf_conntrack_udp_timeout=300 net.netfilter.nf_conntrack_udp_timeout_stream=300")
		n.LogFlows()
	}
	h.joiner = h.AddNode()

	serving := h.Pods
	for seed := *historySeed; seed < *historySeed+*historyRounds; seed++ {
		h.random = rand.New(rand.NewPCG(uint64(seed), 0))
		serving = h.changePods(serving)
		for h.tcp.Len() < 1000 {
			h.tcp = h.tcp.And(h.Connect(web, 16)).And(h.Connect(routed+":80", 16)).And(h.Connect(local, 8))
		}
		h.udp = h.udp.And(h.Flows(dns, 5)).And(h.Flows(routed+":53", 5)).To(serving...) // A flow leaves any other pod.
		h.router.Routes(routed, h.members...)
		if h.random.IntN(4) == 0 {
			h.changeScheduler(local)
		}
		h.fault(seed)
		h.use()
		h.tcp = h.tcp.CloseFirst(80)
	}
}

// use takes the connections in turns. The packets of all at once would keep an emulated guest from running any agent for seconds.
func (h *history) use() { h.tcp.And(h.udp).AtOnce(100).Use() }

// changePods gives each pod a random state. One pod that served is ready afterwards. It returns those that serve.
func (h *history) changePods(served []*lab.Pod) (serving []*lab.Pod) {
	var listed []*lab.Pod
	ready := served[h.random.IntN(len(served))]
	for _, p := range h.Pods {
		state := h.random.IntN(6)
		if p == ready {
			state = 5
		}
		if p.Terminating, p.Unready = state == 1, state == 2; state > 0 {
			listed = append(listed, p)
		}
		if state > 0 && !p.Unready {
			serving = append(serving, p)
		}
	}
	for _, s := range h.services {
		s.SetEndpoints(listed...)
	}
	return serving
}

// changeScheduler waits for the change, since the kernel refuses new connections for an instant while it makes one.
func (h *history) changeScheduler(target string) {
	scheduler := []string{"rr", "lc", "mh"}[h.random.IntN(3)]
	h.local.Patch(fmt.Sprintf(`{"metadata": {"annotations": {"lbctl.io/scheduler": %q}}}`, scheduler))
	for _, n := range h.members {
		n.Await("ipvsadm -Ln -t %s | grep '%[1]s %s'", target, scheduler)
	}
}

func (h *history) fault(seed int) {
	faults := []struct {
		name     string
		ofHolder bool
		do       func()
	}{
		{"the holder dies", true, h.unplug},
		{"any node dies", false, h.unplug},
		{"the holder is drained", true, func() { h.victim.Sh("lbctl drain || true; lbctl undrain") }},
		{"an agent restarts", false, func() { h.victim.StopAgent(); h.victim.ResumeAgent() }},
		{"the router rehashes", false, h.rehash},
		{"a new node takes over", true, h.join},
	}
	fault := faults[h.random.IntN(len(faults))]
	if h.victim = h.members[h.random.IntN(len(h.members))]; fault.ofHolder {
		h.victim = h.Holder(vip, h.joiner)
	}
	h.T.Logf("round %d: %s (%s), under %d connections and %d flows", seed, fault.name, h.victim, h.tcp.Len(), h.udp.Len())
	fault.do()
}

func (h *history) unplug() {
	h.victim.Unplug()
	living := podsOff(h.Lab, h.victim)
	h.tcp.And(h.udp).To(podsOn(h.Lab, h.victim)...).Close()
	h.tcp, h.udp = h.tcp.To(living...), h.udp.To(living...)
	h.use()
	h.victim.Plug()
}

// rehash has the router hash the client's port, and some other fields.
func (h *history) rehash() {
	h.router.Sh("echo %d >/proc/sys/net/ipv4/fib_multipath_hash_fields", 16+h.random.IntN(16))
}

func (h *history) join() {
	h.joiner.StartAgent(historyFlags)
	h.joiner.Await("lbctl move %s", vip)
	h.use()
	h.joiner.StopAgent()
	h.joiner.Sh("lbctl cleanup --state-dir %s", lab.StateDir)
}
