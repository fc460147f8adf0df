package lab

import (
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// StartMetalLBSpeakers installs the real MetalLB's kinds of resources, and starts its speaker on each node. It reads those in the namespace default.
func (l *Lab) StartMetalLBSpeakers() {
	l.T.Helper()
	l.Kubectl("apply", "-f", binary("tools/metallb/crds"))
	l.Kubectl("wait", "--for", "condition=Established", "crd", "--all")
	l.T.Cleanup(func() { l.Kubectl("delete", "ipaddresspools,l2advertisements", "--all") })
	upsert(l, l.api.CoreV1().ServiceAccounts("default"), &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Name: "default"}})
	for _, n := range l.Nodes {
		upsert(l, l.api.CoreV1().Pods("default"), &corev1.Pod{
			ObjectMeta: metav1.ObjectMeta{Name: "speaker-" + n.Name},
			Spec:       corev1.PodSpec{NodeName: n.Name, Containers: []corev1.Container{{Name: "speaker", Image: "none"}}},
		})
		n.WriteFile("/run/admin", kubeconfig(api4, l.adminToken))
		// It looks its links up in /sys.
		n.startNeighbour("mount -t sysfs sysfs /sys; KUBECONFIG=/run/admin exec '%s' --namespace=default --port=0 --node-name %s --pod-name speaker-%[2]s", binary("tools/metallb/speaker"), n.Name)
	}
}

// StartMetalLBController starts the part that hands out addresses. It does not wait.
func (l *Lab) StartMetalLBController() (kill func()) {
	l.T.Helper()
	// It only needs its Pod to exist.
	return l.beside("metallb-controller", l.Command(binary("tools/metallb/controller"), "--namespace=default", "--pod-name=speaker-node1", "--port=0", "--webhook-mode=disabled", "--disable-cert-rotation"))
}
