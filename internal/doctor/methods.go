package doctor

import (
	"maps"
	"os/exec"
	"slices"
	"strings"

	"github.com/lbctl/lbctl/internal/linux/host"
	"github.com/lbctl/lbctl/internal/model/problem"
)

// abilities are what the node has for the methods.
type abilities struct{ ipvs, mh, haproxy bool }

func findAbilities() abilities {
	_, noProxy := exec.LookPath("haproxy")
	missing := host.MissingModules([]string{"ip_vs", "ip_vs_mh"})
	return abilities{!slices.Contains(missing, "ip_vs"), !slices.Contains(missing, "ip_vs_mh"), noProxy == nil}
}

// methods says of each whether it works on the node. What is not in use is no finding, so none of them fails.
func methods(setup Setup, has abilities, findings []problem.Problem) (checks []Check) {
	found := func(code problem.Code) bool {
		return slices.ContainsFunc(findings, func(p problem.Problem) bool { return p.Code == code })
	}
	type limit struct {
		methods        string
		applies, fatal bool
		text           string
	}
	cilium := slices.Contains(setup.CNIs, "Cilium")
	limits := []limit{
		{"NAT Local DSR DR PROXY HTTP", !has.ipvs, true, "the kernel has no IPVS"},
		{"NAT Local DSR DR PROXY HTTP", setup.ForwardsNothing, true, "the agent runs with --forwarder=none"},
		{"PROXY HTTP", !has.haproxy, true, "HAProxy is not on PATH; lbctl's image has it"},
		{"NAT Local DSR DR", found(problem.KubeRouterConflict) || found(problem.KubeProxyConflict), false, "another program may delete its IPVS services"},
		{"Local DSR", found(problem.HostRouting), false, "pods see the node, since their replies bypass IPVS"},
		{"Local DSR", cilium && !found(problem.HostRouting) && !setup.RoutingProbed, false, "pods see the client only with bpf.hostLegacyRouting=true"},
		{"Local DSR", setup.Policy != "" && (setup.NoRecirculation || found(problem.PolicyBypassed) && !setup.RoutesToPods), false, "clients pass any NetworkPolicy"},
		{"DSR DR", setup.Tunnel != "", false, "pods behind " + setup.Tunnel + " are reached by NAT"},
		{"DSR DR", found(problem.StrictRPFilter) || found(problem.ReachedByNAT), false, "some pods are reached by NAT"},
		{"DSR", !has.mh, false, "the kernel lacks the scheduler mh, so a move loses more connections"},
		{"DR", setup.Policy != "", false, "clients pass any NetworkPolicy"},
	}
	for _, method := range []string{"NAT", "Local", "DSR", "DR", "PROXY", "HTTP"} {
		check, texts := Check{Name: "method " + method, Result: "ok"}, []string{}
		for _, l := range limits {
			if l.applies && slices.Contains(strings.Fields(l.methods), method) {
				if check.Result, texts = "limited", append(texts, l.text); l.fatal {
					check.Result = "unavailable"
					break
				}
			}
		}
		check.Detail = strings.Join(texts, "; ")
		checks = append(checks, check)
	}
	return checks
}

// Report is the doctor's whole report: the checks with their findings, then the methods.
func Report(findings []problem.Problem, s Setup, zone string, haveAgent bool, details map[string]string) []Check {
	all := s.describe()
	all["iptables"], all["firewalld"] = "back end "+string(s.Backend), "does not run"
	if zone != "" {
		all["firewalld"] = "the zone " + zone + " must also allow each port of a VIP"
	}
	maps.Copy(all, details)
	return append(Sort(findings, all, haveAgent), methods(s, findAbilities(), findings)...)
}
