package lab

import (
	"fmt"
	"strings"
	"syscall"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// UseAccount gives the nodes /run/old-account, a kubeconfig that may only read these core resources.
func (l *Lab) UseAccount(resources ...string) {
	l.T.Helper()
	client, meta := l.api, metav1.ObjectMeta{Name: "old"}
	upsert(l, client.CoreV1().ServiceAccounts("default"), &corev1.ServiceAccount{ObjectMeta: meta})
	upsert(l, client.RbacV1().ClusterRoles(), &rbacv1.ClusterRole{
		ObjectMeta: meta, Rules: []rbacv1.PolicyRule{{APIGroups: []string{""}, Resources: resources, Verbs: []string{"get", "list", "watch"}}},
	})
	upsert(l, client.RbacV1().ClusterRoleBindings(), &rbacv1.ClusterRoleBinding{
		ObjectMeta: meta, RoleRef: rbacv1.RoleRef{Kind: "ClusterRole", Name: "old"}, Subjects: []rbacv1.Subject{{Kind: "ServiceAccount", Namespace: "default", Name: "old"}},
	})
	granted, err := client.CoreV1().ServiceAccounts("default").CreateToken(background, "old", &authenticationv1.TokenRequest{}, metav1.CreateOptions{})
	l.must(err)
	for _, n := range l.Nodes {
		n.WriteFile("/run/old-account", kubeconfig(api4, granted.Status.Token))
	}
}

// SetOldEndpoints writes the Service's Endpoints object.
//
//nolint:staticcheck // The predecessors' accounts may read nothing newer.
func (s *Service) SetOldEndpoints(pods ...*Pod) {
	s.lab.T.Helper()
	var subset corev1.EndpointSubset
	for _, p := range s.Ports {
		subset.Ports = append(subset.Ports, corev1.EndpointPort{Name: p.name(), Protocol: p.Protocol, Port: p.Target})
	}
	for _, pod := range pods {
		subset.Addresses = append(subset.Addresses, corev1.EndpointAddress{IP: pod.IPv4, NodeName: &pod.Node.Name})
	}
	upsert(s.lab, s.lab.api.CoreV1().Endpoints("default"), &corev1.Endpoints{ObjectMeta: metav1.ObjectMeta{Name: s.Name}, Subsets: []corev1.EndpointSubset{subset}})
}

// ForKeepalivedVIP sets the cluster up as that tool's manifests do, with default/web on a VIP.
func (l *Lab) ForKeepalivedVIP(data Data) *Service {
	l.T.Helper()
	l.UseAccount("pods", "nodes", "endpoints", "services", "configmaps")
	service := l.Service("web", nil, HTTP)
	service.SetOldEndpoints(l.Pods...)
	upsert(l, l.api.CoreV1().ConfigMaps("default"), &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "vip-configmap"}, Data: data})
	for _, n := range l.Nodes {
		upsert(l, l.api.CoreV1().Pods("default"), &corev1.Pod{
			ObjectMeta: metav1.ObjectMeta{Name: "vip-" + n.Name},
			Spec:       corev1.PodSpec{NodeName: n.Name, ServiceAccountName: "old", Containers: []corev1.Container{{Name: "vip", Image: "none"}}},
		})
	}
	return service
}

// StartAsKeepalivedVIP starts lbctl with the arguments and the environment of that tool's
// manifest, under another host name, and waits until it is ready. It notes its transitions in /run/notified.
func (n *Node) StartAsKeepalivedVIP(flags string) {
	n.lab.T.Helper()
	n.WriteFile("/run/notify", "#!/bin/sh\necho \"$@\" >>/run/notified\n")
	n.agents = append(n.agents, n.Start(`chmod +x /run/notify; hostname other
		POD_NAME=vip-%s POD_NAMESPACE=default KEEPALIVED_NOTIFY=/run/notify exec lbctl --services-configmap=default/vip-configmap --logtostderr --v=2 \
		--kubeconfig /run/old-account --state-dir %s %s`, n.Name, StateDir, flags))
	n.lab.Eventually(n.Name+" is ready", func() error {
		_, err := n.Fetch("127.0.0.1:8080/readyz", patience)
		return err
	})
}

// oldConfig has the settings that kube-keepalived-vip gives keepalived.
const oldConfig = `global_defs {
	vrrp_version 3
}
vrrp_instance vips {
	state BACKUP
	interface eth0
	virtual_router_id 50
	priority %d
	nopreempt
	advert_int 1
	track_interface {
		eth0
	}
	%s
	virtual_ipaddress {
		%s
	}
}
`

// StartOldKeepalived starts a stock keepalived as kube-keepalived-vip does, beside the IPVS
// service, the chain and the masquerading that its users have, and which outlast it.
func (n *Node) StartOldKeepalived(vip string, unicast bool) *Process {
	l := n.lab
	l.T.Helper()
	var peers, table string
	if unicast {
		var addresses []string
		for _, other := range l.Others(n) {
			addresses = append(addresses, other.IPv4)
		}
		peers = fmt.Sprintf("unicast_src_ip %s\nunicast_peer {\n%s\n}", n.IPv4, strings.Join(addresses, "\n"))
	}
	for _, p := range l.Pods {
		table += fmt.Sprintf("-a -t %s:80 -r %s:8080 -m -w 1\n", vip, p.IPv4)
	}
	n.WriteFile("/run/old.conf", fmt.Sprintf(oldConfig, 99+n.Number, peers, vip))
	n.Sh(`ipvsadm -R <<END
-A -t %s:80 -s wlc -p 1800
-A -t %[1]s:81 -s wlc -p 1800
%sEND
		echo 1 >/proc/sys/net/ipv4/vs/conntrack
		iptables-restore --noflush <<END
*filter
:KUBE-KEEPALIVED-VIP -
-A KUBE-KEEPALIVED-VIP -d %[1]s -p tcp --dport 22 -j DROP
-A FORWARD -s 10.244.0.0/16 -j ACCEPT
COMMIT
*nat
-A POSTROUTING -d 10.244.0.0/16 -j MASQUERADE
COMMIT
END`, vip, table)
	return n.Start("exec keepalived --dont-fork --log-console --vrrp --use-file /run/old.conf")
}

// SwitchFromKeepalivedVIP replaces the old tool by lbctl node by node, the holder first,
// and reports what a client saw. It fails if the VIP ever has two holders.
func (l *Lab) SwitchFromKeepalivedVIP(vip string, unicast bool) Report {
	l.T.Helper()
	l.ForKeepalivedVIP(Data{vip: "default/web"})
	old := map[*Node]*Process{}
	for _, n := range l.Nodes {
		old[n] = n.StartOldKeepalived(vip, unicast)
	}
	first := l.Holder(vip)
	traffic, watch := l.Client.Traffic(vip+":80", 50*time.Millisecond, 900*time.Millisecond), l.WatchHolders(vip)
	traffic.Settle()
	for i := range l.Nodes {
		n := first
		if i > 0 { // then the silent backups, and last the new holder
			holder := l.Holder(vip)
			for candidate := range old {
				if n = candidate; n != holder {
					break
				}
			}
		}
		old[n].Stop(syscall.SIGTERM)
		delete(old, n)
		n.StartAsKeepalivedVIP(fmt.Sprint("--use-unicast=", unicast))
		if len(old) > 0 {
			n.AwaitLog("PredecessorActive")
		}
		l.Holder(vip)
		traffic.Settle()
	}
	watch()
	return traffic.Stop()
}
