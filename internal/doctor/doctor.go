// Package doctor checks whether a node is fit to run lbctl. It changes nothing.
package doctor

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/lbctl/lbctl/internal/model/problem"
	"github.com/lbctl/lbctl/internal/model/status"
)

// Check is one line of the doctor's report.
type Check struct {
	Name string `json:"name"`
	// Result is "ok", "failed" or "skipped". That of a method is "ok", "limited" or "unavailable".
	Result   string            `json:"result"`
	Detail   string            `json:"detail,omitempty"`
	Findings []problem.Problem `json:"findings,omitempty"`
	// Nodes are those with this outcome, in a report on several that differ.
	Nodes []string `json:"nodes,omitempty"`
}

// checks has the codes of each. All others fall to the last.
var checks = []struct {
	name       string
	needsAgent bool
	codes      []problem.Code
}{
	{"privilege", false, []problem.Code{problem.NoPrivilege}},
	{"programs", false, []problem.Code{problem.ProgramMissing}},
	{"modules", false, []problem.Code{problem.ModuleMissing}},
	{"sysctls", false, []problem.Code{problem.SysctlWrong, problem.ConntrackFull, problem.StrictRPFilter, problem.InotifyExhausted}},
	{"iptables", false, []problem.Code{problem.IPTablesMismatch}},
	{"distribution", false, []problem.Code{}},
	{"CNI", false, []problem.Code{problem.HostRouting, problem.PolicyBypassed, problem.KubeRouterConflict, problem.PodsUnreachable}},
	{"kube-proxy", false, []problem.Code{problem.KubeProxyConflict}},
	{"firewalld", false, []problem.Code{problem.FirewalldBlocks}},
	{"clashes", false, []problem.Code{problem.VRIDClash, problem.AddressInUse, problem.AddressRefused}},
	{"neighbours", true, []problem.Code{problem.AdvertsMissing, problem.HeartbeatsMissing, problem.BadHeartbeat, problem.SettingsDiffer, problem.TwoHolders}},
	{"BGP", true, []problem.Code{problem.BGPSessionDown, problem.BadPeer}},
	{"node addresses", true, []problem.Code{problem.VIPIsNodeAddress}},
	{"agent", true, nil},
}

// Sort files findings under their checks. details are by the check's name.
func Sort(findings []problem.Problem, details map[string]string, haveAgent bool) (report []Check) {
	findings = slices.Clone(findings)
	for _, c := range checks {
		check := Check{Name: c.name, Result: "ok", Detail: details[c.name]}
		findings = slices.DeleteFunc(findings, func(p problem.Problem) bool {
			mine := c.codes == nil || slices.Contains(c.codes, p.Code)
			if mine {
				check.Findings = append(check.Findings, p)
			}
			return mine
		})
		if len(check.Findings) > 0 {
			check.Result = "failed"
		} else if c.needsAgent && !haveAgent {
			check.Result, check.Detail = "skipped", "no agent runs here"
		}
		report = append(report, check)
	}
	return report
}

// DescribeSessions returns the detail of the check BGP.
func DescribeSessions(sessions []status.Session) string {
	var parts []string
	for _, s := range sessions {
		if s.Up {
			parts = append(parts, fmt.Sprintf("%s has been sent %d routes", s.Peer, s.Routes))
		} else {
			parts = append(parts, s.Peer+" is down")
		}
	}
	return cmp.Or(strings.Join(parts, ", "), "this node has no peer")
}
