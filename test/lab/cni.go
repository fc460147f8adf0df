package lab

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"

	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// startNeighbour is Start for a program whose last words may explain a failure.
func (n *Node) startNeighbour(format string, args ...any) {
	n.lab.T.Helper()
	p := n.Start(format, args...)
	n.lab.T.Cleanup(func() {
		if log := p.Output(); n.lab.T.Failed() {
			n.lab.T.Logf("\n%sneighbour on %s\n%s", dumpMark, n, log[max(0, len(log)-4000):])
		}
	})
}

// StartFlannel replaces the lab's pod network by the real flannel, with VXLAN in both
// families and masquerading. The pods move onto a bridge, where its CNI plugin would put them.
func (l *Lab) StartFlannel() {
	l.T.Helper()
	for _, n := range l.Nodes {
		l.Kubectl("patch", "node", n.Name, "-p", fmt.Sprintf(`{"metadata": {"annotations": {"flannel-needs": "one"}},
			"spec": {"podCIDR": "10.244.%d.0/24", "podCIDRs": ["10.244.%[1]d.0/24", "fd00:10:244:%[1]d::/64"]}}`, n.Number))
		n.WriteFile("/run/admin", kubeconfig(api4, l.adminToken))
		n.WriteFile("/run/net-conf.json", `{"Network": "10.244.0.0/16", "EnableIPv6": true, "IPv6Network": "fd00:10:244::/48", "Backend": {"Type": "vxlan"}}`)
		n.Sh(`modprobe br_netfilter
			for tool in iptables ip6tables; do $tool -F FORWARD; done
			ip route flush root 10.244.0.0/16; ip -6 route flush root fd00:10:244::/48
			ip link add cni0 mtu 1450 up type bridge
			ip address add 10.244.%d.1/24 dev cni0; ip address add fd00:10:244:%[1]d::1/64 dev cni0 nodad; ip address add fe80::1/64 dev cni0 nodad`, n.Number)
		n.startNeighbour("NODE_NAME=%s exec '%s' --kube-subnet-mgr --kubeconfig-file /run/admin --net-config-path /run/net-conf.json --ip-masq --iface eth0", n.Name, l.tool("flannel"))
	}
	for _, p := range l.Pods {
		p.Node.Sh("ip address flush dev %s; ip link set %[1]s master cni0", p.Link())
		p.Sh("ip link set eth0 mtu 1450; ip neighbour flush dev eth0")
	}
	for _, n := range l.Nodes {
		for _, p := range l.Pods {
			n.Reaches(p.IPv4+":8080", p)
			n.Reaches("["+p.IPv6+"]:8080", p)
		}
	}
}

// StartNetworkPolicies starts the real kube-network-policies on each node, and tells it of the Pods.
func (l *Lab) StartNetworkPolicies() {
	l.T.Helper()
	for _, p := range l.Pods {
		p.Register()
	}
	for _, n := range l.Nodes {
		n.WriteFile("/run/admin", kubeconfig(api4, l.adminToken))
		// It takes no kubeconfig, only a Pod's account.
		n.startNeighbour(`account=/var/run/secrets/kubernetes.io/serviceaccount; mkdir -p $account; echo -n %s >$account/token
			cat >$account/ca.crt <<END
%sEND
			KUBERNETES_SERVICE_HOST=%s KUBERNETES_SERVICE_PORT=6443 exec '%s' --disable-nri --hostname-override %s`,
			l.adminToken, l.apiCertificate(), api4, l.tool("kube-network-policies"), n.Name)
	}
	for _, n := range l.Nodes {
		n.Await("nft list table inet kube-network-policies")
	}
}

func (l *Lab) apiCertificate() []byte {
	l.T.Helper()
	text, err := os.ReadFile(l.path("certs/apiserver.crt"))
	l.must(err)
	return text
}

// AdmitOnly has a NetworkPolicy let only these ranges reach the Pods.
func (l *Lab) AdmitOnly(ranges ...string) {
	l.T.Helper()
	rule := networkingv1.NetworkPolicyIngressRule{}
	for _, cidr := range ranges {
		rule.From = append(rule.From, networkingv1.NetworkPolicyPeer{IPBlock: &networkingv1.IPBlock{CIDR: cidr}})
	}
	policies := l.api.NetworkingV1().NetworkPolicies("default")
	upsert(l, policies, &networkingv1.NetworkPolicy{
		ObjectMeta: metav1.ObjectMeta{Name: "web"}, Spec: networkingv1.NetworkPolicySpec{Ingress: []networkingv1.NetworkPolicyIngressRule{rule}},
	})
	l.T.Cleanup(func() { l.must(policies.DeleteCollection(background, now, metav1.ListOptions{})) })
}

// UseNewKeepalived has the node's next agents run keepalived 2.3.3 or later.
func (n *Node) UseNewKeepalived() {
	n.lab.T.Helper()
	n.Env = fmt.Sprintf("PATH='%s':$PATH", filepath.Dir(n.lab.tool("../new-keepalived/bin/keepalived")))
}

// calicoRules imitate those of Calico that bear on lbctl. Its jumps come first. It uses the high bits of the mark,
// and accepts early what it has allowed: here by a pre-DNAT policy that allows all. Its policy for
// the pods is in FORWARD, admits one address, and lets the node's own traffic pass.
const calicoRules = `TOOL-restore --noflush <<END
*raw
-I PREROUTING MINE -j MARK --set-xmark 0/0xf0000
-I OUTPUT MINE -j MARK --set-xmark 0/0xf0000
COMMIT
*mangle
-I PREROUTING MINE -i eth+ -j ACCEPT
-I PREROUTING MINE -i eth+ -j MARK --set-xmark 0x10000/0x10000
-I PREROUTING MINE -m conntrack --ctstate RELATED,ESTABLISHED -j ACCEPT
COMMIT
*filter
:cali-FORWARD -
-A cali-FORWARD -j MARK --set-xmark 0/0xe0000
-A cali-FORWARD -m conntrack --ctstate RELATED,ESTABLISHED -j ACCEPT
-A cali-FORWARD -o pod+ -m conntrack --ctstate INVALID -j DROP
-A cali-FORWARD -o pod+ -s ADMITTED -m conntrack --ctstate NEW -j ACCEPT
-A cali-FORWARD -o pod+ -s NODES -j ACCEPT
-A cali-FORWARD -o pod+ -j DROP
-I FORWARD MINE -j cali-FORWARD
-I INPUT MINE -m mark --mark 0x10000/0x10000 -j ACCEPT
-I INPUT MINE -i pod+ -j MARK --set-xmark 0x10000/0x10000
-I OUTPUT MINE -j MARK --set-xmark 0/0xffff0000
COMMIT
END
`

// ImitateCalico puts those rules on each node, ahead of any that are there. The nodes are admitted too.
func (l *Lab) ImitateCalico(admitted4, admitted6 string) {
	l.T.Helper()
	const mine = "-m comment --comment cali:lab"
	script := strings.NewReplacer("TOOL", "iptables", "MINE", mine, "ADMITTED", admitted4, "NODES", "192.0.2.0/29").Replace(calicoRules) +
		strings.NewReplacer("TOOL", "ip6tables", "MINE", mine, "ADMITTED", admitted6, "NODES", "2001:db8::/125").Replace(calicoRules)
	for _, n := range l.Nodes {
		n.Sh("%s", script)
	}
}

// ImitateHostRouting has the node send the pod's IPv4 packets to the LAN past its own network
// stack, as Cilium's BPF host routing does, unless they are for a node or a pod.
func (p *Pod) ImitateHostRouting() {
	p.lab.T.Helper()
	p.Node.Sh(`tc qdisc add dev %s ingress
		for own in 192.0.2.0/29 10.244.0.0/16; do tc filter add dev %[1]s ingress protocol ip priority 1 u32 match ip dst $own action pass; done
		tc filter add dev %[1]s ingress protocol ip priority 2 u32 match u32 0 0 action mirred egress redirect dev eth0`, p.Link())
}
