package ipvs

import (
	"time"

	"github.com/lbctl/lbctl/internal/model/problem"
)

// kubeProxyMemory outlasts kube-proxy's usual sync period several times.
const kubeProxyMemory = 3 * time.Minute

// Suspects are the programs that delete IPVS services which they do not know, unless they are told not to.
type Suspects struct {
	// KubeProxy and KubeRouter report whether each uses IPVS on this node.
	KubeProxy, KubeRouter func() bool
	// HasProxy means that HAProxy is installed.
	HasProxy bool
}

// Suspect returns what to call when IPVS services of ours have been deleted. kube-router does that
// at each change of any Service, and each time cuts all connections. So from the second time on, HAProxy takes what it can.
func (s Suspects) Suspect(problems *problem.Board) (deleted func() (contested bool)) {
	const topic = "kube-proxy"
	forget := time.AfterFunc(0, func() { problems.Set(topic) })
	deletions := 0
	return func() bool {
		if s.KubeRouter() {
			deletions++
			contested := s.HasProxy && deletions > 1
			fallback := map[bool]string{true: ", so HAProxy serves the TCP ports of method NAT"}[contested]
			problems.Set("kube-router", problem.New(problem.KubeRouterConflict, "kube-router",
				"its service proxy deletes lbctl's IPVS services%s; set its --excluded-cidrs to cover all VIPs and pools, then restart lbctl", fallback))
			return contested
		}
		if s.KubeProxy() {
			problems.Set(topic, problem.New(problem.KubeProxyConflict, topic,
				"lbctl's IPVS services were deleted, as kube-proxy does in ipvs mode; set its --ipvs-exclude-cidrs (ipvs.excludeCIDRs) to cover all VIPs and pools"))
			forget.Reset(kubeProxyMemory)
		}
		return false
	}
}
