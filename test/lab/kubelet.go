package lab

import (
	"fmt"
	"strings"
	"time"
)

const containerdConfig = `version = 2
root = "/run/containerd-root"
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "localhost/pause:lab"
restrict_oom_score_adj = true
disable_apparmor = true
`

const kubeletConfig = `---
{apiVersion: kubelet.config.k8s.io/v1beta1, kind: KubeletConfiguration,
authentication: {anonymous: {enabled: true}, webhook: {enabled: false}}, authorization: {mode: AlwaysAllow},
cgroupDriver: cgroupfs, cgroupsPerQOS: false, enforceNodeAllocatable: [], failSwapOn: false, localStorageCapacityIsolation: false,
makeIPTablesUtilChains: false, resolvConf: "", imageGCHighThresholdPercent: 100, evictionHard: {memory.available: 1Mi}, podLogsDir: /run/pods}`

// runKubelet has the folders of the DaemonSet's mounts in memory. No kube-proxy runs, so a rule leads to the API server.
const runKubelet = `PATH=$PATH:'%s/usr/bin'
	mount -t cgroup2 none /sys/fs/cgroup
	for dir in /var/lib /var/log /dev/shm; do mkdir -p $dir; mount -t tmpfs none $dir; done
	mkdir -p /dev/pts /run/pods; mount -t devpts none /dev/pts
	mount --make-rshared /
	iptables -t nat -A OUTPUT -d 10.96.0.1 -p tcp --dport 443 -j DNAT --to-destination 192.0.2.254:6443
	ip route add 10.96.0.1 dev eth0
	containerd --config /run/containerd.toml --log-level warn &
	until ctr version >/dev/null 2>&1; do sleep 1; done
	for image in '%s'; do ctr -n k8s.io images import "$image"; done && touch /run/imported &
	'%s' --config /run/kubelet.yaml --kubeconfig /run/admin --node-ip %s`

// StartKubelet gives the node a real kubelet and containerd with these archives of images, and the
// cluster the controllers that a DaemonSet needs. Set-up takes minutes under emulation.
func (n *Node) StartKubelet(images ...string) *Process {
	l := n.lab
	l.T.Helper()
	l.beside("kube-controller-manager", l.Command(l.tool("kube-controller-manager"), "--kubeconfig", l.path("kubeconfig"), "--leader-elect=false", "--secure-port=0",
		"--root-ca-file", l.path("certs/apiserver.crt"), "--controllers=daemonset-controller,job-controller,garbage-collector-controller,namespace-controller,root-ca-certificate-publisher-controller"))
	l.beside("kube-scheduler", l.Command(l.tool("kube-scheduler"), "--kubeconfig", l.path("kubeconfig"), "--leader-elect=false", "--secure-port=0"))
	n.WriteFile("/run/admin", kubeconfig(api4, l.adminToken))
	n.WriteFile("/run/containerd.toml", containerdConfig)
	n.WriteFile("/run/kubelet.yaml", kubeletConfig)
	p := n.Start(runKubelet, binary("tools/containerd"), strings.Join(append(images, binary("deploy/pause.tar")), "' '"), l.tool("kubelet"), n.IPv4)
	l.T.Cleanup(func() {
		if log := p.Output(); l.T.Failed() {
			pods, _ := l.kubectl("-n", namespace, "describe", "pods")
			agent, _ := l.kubectl("-n", namespace, "logs", "daemonset/lbctl")
			l.T.Logf("\n%skubelet\n%s\n%s\n%s", dumpMark, log[max(0, len(log)-8000):], pods, agent)
		}
	})
	l.whileRunning(p, func() error {
		_, err := n.Try("test -e /run/imported")
		return err
	})
	l.Kubectl("taint", "node", n.Name, "node.kubernetes.io/not-ready-") // It has no CNI, which the agent does not need.
	return p
}

// AwaitAgentPod waits until the DaemonSet has a ready Pod of another name than last, and returns its name.
func (l *Lab) AwaitAgentPod(kubelet *Process, last string) (name string) {
	l.T.Helper()
	l.whileRunning(kubelet, func() error {
		out := l.Kubectl("-n", namespace, "get", "pods", "-l", "app.kubernetes.io/name=lbctl", "-o", `jsonpath={range .items[*]}{.metadata.name} {.status.conditions[?(@.type=="Ready")].status}{end}`)
		var ready string
		if _, _ = fmt.Sscan(out, &name, &ready); name == last || ready != "True" {
			return fmt.Errorf("the Pods are %q", out)
		}
		return nil
	})
	return name
}

// whileRunning is Eventually with more patience, which it loses if the kubelet ends.
func (l *Lab) whileRunning(kubelet *Process, condition func() error) {
	l.T.Helper()
	l.within(5*time.Minute, "the kubelet has done its part", func() error {
		if kubelet.signal(0).Exited {
			l.T.Fatalf("the kubelet has ended")
		}
		return condition()
	})
}
