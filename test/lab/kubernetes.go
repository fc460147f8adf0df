package lab

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"github.com/lbctl/lbctl/test/lab/wire"
)

// tool returns the path of a Kubernetes program.
func (l *Lab) tool(name string) string {
	l.T.Helper()
	path := binary("tools/bin/" + name)
	if !exists(path) {
		l.T.Fatalf("this scenario needs %s: put it on PATH beside kube-apiserver, or install micromamba", name)
	}
	return path
}

// beside runs a program next to the API server, until kill or the scenario's end.
func (l *Lab) beside(name string, cmd *exec.Cmd) (kill func()) {
	l.T.Helper()
	l.must(l.spawn(name, cmd))
	kill = func() {
		_ = cmd.Process.Kill() // fails if it has ended
		_ = cmd.Wait()
	}
	l.T.Cleanup(kill)
	return kill
}

// StartSecondAPIServer starts one on port 6444. It does not wait.
func (l *Lab) StartSecondAPIServer() (kill func()) {
	l.T.Helper()
	return l.beside("second-kube-apiserver", l.apiServerCommand(6444))
}

// StartEndpointSliceController runs that part of the real controller manager.
func (l *Lab) StartEndpointSliceController() {
	l.T.Helper()
	l.beside("kube-controller-manager", l.Command(l.tool("kube-controller-manager"),
		"--kubeconfig", l.path("kubeconfig"), "--controllers=endpointslice-controller", "--leader-elect=false", "--secure-port=0"))
}

// Register creates the pod's Pod object, with the label app=web, and reports it
// ready as its kubelet would.
func (p *Pod) Register() {
	l, core := p.lab, p.lab.api.CoreV1()
	l.T.Helper()
	upsert(l, core.ServiceAccounts("default"), &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Name: "default"}})
	pod, err := core.Pods("default").Create(background, &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Name: p.Name, Labels: map[string]string{"app": "web"}},
		Spec: corev1.PodSpec{NodeName: p.Node.Name, Containers: []corev1.Container{{
			Name: "web", Image: "none", Ports: []corev1.ContainerPort{{Name: "to-" + HTTP.name(), ContainerPort: wire.HTTPPort}},
		}}},
	}, metav1.CreateOptions{})
	l.must(err)
	pod.Status.Phase, pod.Status.PodIP, pod.Status.PodIPs = corev1.PodRunning, p.IPv4, []corev1.PodIP{{IP: p.IPv4}, {IP: p.IPv6}}
	pod.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}}
	_, err = core.Pods("default").UpdateStatus(background, pod, metav1.UpdateOptions{})
	l.must(err)
}

// StartKubeProxy starts the real kube-proxy, and waits until it has synced.
func (n *Node) StartKubeProxy(flags string) *Process {
	n.lab.T.Helper()
	n.WriteFile("/run/admin", kubeconfig(api4, n.lab.adminToken))
	p := n.Start("exec '%s' --v 4 --kubeconfig /run/admin --conntrack-max-per-core 0 --cluster-cidr 10.244.0.0/16,fd00:10:244::/48 %s", n.lab.tool("kube-proxy"), flags)
	// With 1,000 Services, an emulated one takes over a minute.
	n.lab.within(5*patience, "kube-proxy has synced", func() error {
		if state := p.signal(0); state.Exited {
			n.lab.T.Fatalf("kube-proxy has ended:\n%s", state.Output)
		} else if !strings.Contains(strings.ToLower(state.Output), "syncproxyrules complete") {
			return fmt.Errorf("its log:\n%s", state.Output)
		}
		return nil
	})
	return p
}

// KubectlVia runs kubectl on a host, against the API server at port 6443 of addr.
func (h *Host) KubectlVia(addr, args string) (string, error) {
	flags := fmt.Sprintf("--server https://%s:6443 --insecure-skip-tls-verify --token %s --request-timeout 20s %s", addr, h.lab.adminToken, args)
	if h == h.lab.Client {
		return h.lab.kubectl(strings.Fields(flags)...)
	}
	return h.Try("'%s' --cache-dir /run/cache %s", binary("tools/bin/kubectl"), flags)
}

// KubectlLB runs lbctl as kubectl's plugin, from outside the cluster. It returns the output and the exit code.
func (l *Lab) KubectlLB(args ...string) (string, int) {
	_ = os.Symlink(binary("lbctl"), l.path("kubectl-lb")) // it may be there
	cmd := l.Command("env", append([]string{"PATH=" + l.path(""), l.tool("kubectl"), "lb"}, args...)...)
	out, _ := cmd.CombinedOutput()
	return string(out), cmd.ProcessState.ExitCode()
}

// StartStaticPod starts lbctl with the arguments of deploy/control-plane.yaml,
// but with its files under /run. It does not wait.
func (n *Node) StartStaticPod(config string) *Process {
	l := n.lab
	l.T.Helper()
	manifest, err := os.ReadFile(filepath.Join(Root(), "deploy/control-plane.yaml"))
	l.must(err)
	var pod corev1.Pod
	l.must(yaml.UnmarshalStrict(manifest, &pod))
	n.WriteFile("/run/control-plane.yaml", config)
	args := strings.ReplaceAll(strings.Join(pod.Spec.Containers[0].Args, " "), "/etc/lbctl/", "/run/")
	return n.Start("exec lbctl %s --state-dir %s-cp", args, StateDir)
}
