package doctor

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"time"

	"github.com/lbctl/lbctl/internal/linux/firewall"
	"github.com/lbctl/lbctl/internal/linux/host"
	"github.com/lbctl/lbctl/internal/model/problem"
)

// Setup is how lbctl runs, or is to run, on the node.
type Setup struct {
	// Links are those of the VIPs.
	Links         []string
	HeartbeatPort uint16
	Backend       firewall.Backend
	Surroundings

	// The rest is known only to a running agent.
	HaveAgent, ForwardsNothing, NoRecirculation bool
	// RoutesToPods means that some VIP sends to pods by DR, and RoutingProbed that one has pods here that see the client.
	RoutesToPods, RoutingProbed bool
}

var modules = strings.Fields(`ip_vs ip_vs_rr nf_conntrack nf_conntrack_netlink ip_set ip_set_hash_ip ip_set_hash_ipport ip_set_hash_ipportnet ip_set_hash_netiface
	xt_set xt_mark xt_addrtype xt_connmark xt_conntrack xt_comment xt_MASQUERADE nf_tables nft_ct`)

// Node checks the machine itself. An agent does so too, now and then. It names firewalld's zone, if that runs.
func Node(ctx context.Context, s Setup) (findings []problem.Problem, zone string) {
	report := func(code problem.Code, subject any, format string, args ...any) {
		findings = append(findings, problem.New(code, subject, format, args...))
	}
	if err := host.CheckPrivilege(); err != nil {
		report(problem.NoPrivilege, "lbctl", "%v", err)
	}
	for _, program := range []string{"keepalived", "iptables-nft"} {
		if _, err := exec.LookPath(program); err != nil {
			report(problem.ProgramMissing, program, "it is not on PATH; install it, unless lbctl is to run from its image, which has it")
		}
	}
	if missing := host.MissingModules(modules); len(missing) > 0 && !s.ForwardsNothing {
		report(problem.ModuleMissing, "kernel", "it lacks %s; install its extra modules (RHEL 10: kernel-modules-extra), and mount /lib/modules into the container", strings.Join(missing, ", "))
	}
	findings = append(findings, sysctls(s.Links)...)

	if firewall.Mixed() {
		if used := firewall.InUseByOthers(); len(used) > 1 {
			report(problem.IPTablesMismatch, "iptables", "both back ends have rules, and a packet must pass those of each; remove the stale ones, which iptables-legacy-save or iptables-nft-save shows")
		} else if len(used) == 1 && s.HaveAgent && used[0] != s.Backend {
			report(problem.IPTablesMismatch, "iptables", "the host uses %s and lbctl %s; restart lbctl, or set --iptables-backend", used[0], s.Backend)
		}
	}
	// A running agent sees for itself whether kube-proxy spares its services.
	if !s.HaveAgent && KubeProxyUsesIPVS() {
		report(problem.KubeProxyConflict, "kube-proxy", "in ipvs mode it deletes others' IPVS services; make sure that its --ipvs-exclude-cidrs (ipvs.excludeCIDRs) covers all VIPs and pools")
	}
	if !s.HaveAgent && KubeRouterUsesIPVS() {
		report(problem.KubeRouterConflict, "kube-router", "its service proxy deletes others' IPVS services; make sure that its --excluded-cidrs covers all VIPs and pools")
	}
	if s.Policy != "" && s.RoutesToPods {
		report(problem.PolicyBypassed, "DR", "it sends pods packets that are addressed to the VIP, and %s cannot apply a NetworkPolicy to those; use DSR", s.Policy)
	}
	ctx, cancel := context.WithTimeout(ctx, 15*time.Second)
	defer cancel()
	for _, link := range s.Links {
		var options []string
		if zone, options = firewall.FirewalldLacks(ctx, s.Backend, link, s.HeartbeatPort); len(options) > 0 {
			report(problem.FirewalldBlocks, link, "firewalld keeps the peers out; run firewall-cmd --permanent --zone=%s %s, then firewall-cmd --reload", zone, strings.Join(options, " "))
		}
	}
	return findings, zone
}

func sysctls(links []string) (findings []problem.Problem) {
	wrong := func(name, effect, cure string, values ...string) {
		if value := host.Sysctl(name); slices.Contains(values, value) {
			findings = append(findings, problem.New(problem.SysctlWrong, strings.ReplaceAll(name, "/", "."), "at %s, %s; set it to %s", value, effect, cure))
		}
	}
	for _, link := range append([]string{"all"}, links...) {
		wrong("net/ipv4/conf/"+link+"/arp_ignore", "the node answers no ARP for a VIP", "0 or 1", "2", "8")
	}
	wrong("net/ipv4/vs/backup_only", "IPVS stops balancing while a sync daemon runs", "0", "1")
	if file, err := os.OpenFile("/proc/sys/net/ipv4/ip_forward", os.O_WRONLY, 0); err == nil {
		_ = file.Close()
	} else if host.CheckPrivilege() == nil && host.Sysctl("net/ipv4/vs/conntrack") != "1" {
		findings = append(findings, problem.New(problem.SysctlWrong, "net.ipv4.vs.conntrack", "it is off, and /proc/sys is read-only; run privileged, or set it to 1 on the host"))
	}
	var count, limit int
	if _, err := fmt.Sscan(host.Sysctl("net/netfilter/nf_conntrack_count")+" "+host.Sysctl("net/netfilter/nf_conntrack_max"), &count, &limit); err == nil && limit > 0 && count*10 >= limit*9 {
		findings = append(findings, problem.New(problem.ConntrackFull, "net.netfilter.nf_conntrack_max", "the table is over 90%% full, and a full one drops new connections; raise it from %d", limit))
	}
	return findings
}
