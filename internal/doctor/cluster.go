package doctor

import (
	"cmp"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/google/nftables"

	"github.com/lbctl/lbctl/internal/linux/firewall"
	"github.com/lbctl/lbctl/internal/linux/host"
)

// Surroundings is what shares the node with lbctl. Each part is empty if there is no sign of it.
type Surroundings struct {
	CNIs []string
	// Policy is what enforces NetworkPolicy.
	Policy       string
	Distribution string
	// KubeProxy is its mode.
	KubeProxy string
	// Tunnel is a link of the CNI that a packet of DSR cannot pass.
	Tunnel string
}

// cniLinks has the start of the names that each CNI gives its links.
var cniLinks = []struct {
	cni      string
	prefixes []string
}{
	{"Cilium", []string{"cilium_"}},
	{"Calico", []string{"cali", "vxlan.calico", "vxlan-v6.calico", "wireguard.cali"}},
	{"flannel", []string{"flannel"}},
	{"kube-router", []string{"kube-bridge"}},
	{"Antrea", []string{"antrea-"}},
	{"OVN-Kubernetes", []string{"ovn-k8s-"}},
	{"Weave", []string{"weave"}},
}

// These pick the far end by a packet's destination, which with DSR is the VIP.
var opaqueTunnels = []string{"cilium_vxlan", "cilium_geneve", "cilium_wg0", "flannel-wg", "wireguard.cali", "kubespan"}

// Survey looks at the node's links, rules and files. distribution is what its Node says, if anything.
func Survey(backend firewall.Backend, distribution string) Surroundings {
	interfaces, _ := net.Interfaces() // With none, there is no sign.
	names := make([]string, len(interfaces))
	for i, link := range interfaces {
		names[i] = link.Name
	}
	s := recognise(names, func(chain string) bool { return backend.HasChain("filter", chain) }, func(name string) bool { return firewall.HasTable(nftables.TableFamilyINet, name) })
	s.Distribution, s.KubeProxy = cmp.Or(distribution, localDistribution()), kubeProxyMode()
	return s
}

func recognise(links []string, hasChain, hasTable func(string) bool) (s Surroundings) {
	for _, c := range cniLinks {
		if slices.ContainsFunc(links, func(name string) bool {
			return slices.ContainsFunc(c.prefixes, func(prefix string) bool { return strings.HasPrefix(name, prefix) })
		}) || c.cni == "flannel" && hasChain("FLANNEL-FWD") || c.cni == "Calico" && hasChain("cali-FORWARD") { // With direct routes, they have no link of their own.
			s.CNIs = append(s.CNIs, c.cni)
		}
	}
	if i := slices.IndexFunc(links, func(name string) bool { return slices.Contains(opaqueTunnels, name) }); i >= 0 {
		s.Tunnel = links[i]
	}
	switch i := slices.IndexFunc(s.CNIs, func(cni string) bool { return cni != "flannel" && cni != "kube-router" }); {
	case i >= 0:
		s.Policy = s.CNIs[i]
	case hasTable("kube-network-policies"):
		s.Policy = "kube-network-policies"
	case hasChain("KUBE-ROUTER-FORWARD"):
		s.Policy = "kube-router"
	}
	return s
}

// localDistribution goes by what a Pod mostly cannot see.
func localDistribution() string {
	if strings.HasSuffix(host.Sysctl("kernel/osrelease"), "-talos") {
		return "Talos"
	}
	for _, sign := range [][2]string{{"/var/lib/rancher/rke2", "RKE2"}, {"/var/lib/rancher/k3s", "k3s"}, {"/var/lib/kubelet/kubeadm-flags.env", "kubeadm"}} {
		if _, err := os.Stat(sign[0]); err == nil {
			return sign[1]
		}
	}
	return ""
}

func kubeProxyMode() string {
	client := http.Client{Timeout: 2 * time.Second, Transport: &http.Transport{DisableKeepAlives: true}}
	response, err := client.Get("http://127.0.0.1:10249/proxyMode")
	if err != nil {
		return ""
	}
	defer func() { _ = response.Body.Close() }()
	text, _ := io.ReadAll(io.LimitReader(response.Body, 16))
	return string(text)
}

// KubeProxyUsesIPVS reports whether its link for that mode is there.
func KubeProxyUsesIPVS() bool { return hasLink("kube-ipvs0") }

// KubeRouterUsesIPVS reports whether the link of its service proxy is there.
func KubeRouterUsesIPVS() bool { return hasLink("kube-dummy-if") }

func hasLink(name string) bool {
	_, err := net.InterfaceByName(name)
	return err == nil
}

func (s Surroundings) describe() map[string]string {
	cni, proxy := cmp.Or(strings.Join(s.CNIs, " and "), "none that lbctl knows"), "does not answer on this node"
	if s.Policy != "" {
		cni += ", with NetworkPolicy by " + s.Policy
	}
	if s.KubeProxy != "" {
		proxy = fmt.Sprintf("mode %q", s.KubeProxy)
	}
	return map[string]string{"CNI": cni, "distribution": cmp.Or(s.Distribution, "none that lbctl knows"), "kube-proxy": proxy}
}
