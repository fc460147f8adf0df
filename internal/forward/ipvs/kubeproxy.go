package ipvs

import (
	"time"

	"github.com/lbctl/lbctl/internal/model/problem"
)

// kubeProxyMemory outlasts kube-proxy's usual sync period several times.
const kubeProxyMemory = 3 * time.Minute

// SuspectKubeProxy returns what to call when IPVS services of ours have been
// deleted. kube-proxy does that again and again in ipvs mode, unless it is told not to.
func SuspectKubeProxy(problems *problem.Board, usesIPVS func() bool) (deleted func()) {
	const topic = "kube-proxy"
	forget := time.AfterFunc(0, func() { problems.Set(topic) })
	return func() {
		if usesIPVS() {
			problems.Set(topic, problem.New(problem.KubeProxyConflict, topic,
				"lbctl's IPVS services were deleted, as kube-proxy does in ipvs mode; set its --ipvs-exclude-cidrs (ipvs.excludeCIDRs) to cover all VIPs and pools"))
			forget.Reset(kubeProxyMemory)
		}
	}
}
