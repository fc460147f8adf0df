package lab

import (
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// AddBystanders adds Nodes that lbctl does not select.
func (l *Lab) AddBystanders(from, to int) {
	l.T.Helper()
	l.inParallel(from, to, func(i int) error {
		node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint("bystander", i)}}
		node.Status.Addresses = []corev1.NodeAddress{{Type: corev1.NodeInternalIP, Address: nth("10.50.0.1", i).String()}}
		for k := range 30 { // These make up most of a real Node's size.
			node.Status.Images = append(node.Status.Images, corev1.ContainerImage{Names: []string{fmt.Sprintf("registry.example/image@sha256:%064d", k)}})
		}
		_, err := l.api.CoreV1().Nodes().Create(background, node, metav1.CreateOptions{})
		return err
	})
}

// ChurnBystanders has the first n report their status, as kubelets do.
func (l *Lab) ChurnBystanders(n int) {
	l.T.Helper()
	patch := fmt.Appendf(nil, `{"status": {"conditions": [{"type": "Ready", "status": "True", "message": %q}]}}`, time.Now())
	l.inParallel(0, n, func(i int) error {
		_, err := l.api.CoreV1().Nodes().Patch(background, fmt.Sprint("bystander", i), types.MergePatchType, patch, metav1.PatchOptions{}, "status")
		return err
	})
}
