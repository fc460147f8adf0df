package informers

import (
	"fmt"
	"testing"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"
)

func TestUnsetFieldsHaveTheirDefaults(t *testing.T) {
	slice, _ := trimSlice(&discoveryv1.EndpointSlice{
		Ports:     []discoveryv1.EndpointPort{{Port: new(int32(80))}, {Name: new("no number")}},
		Endpoints: []discoveryv1.Endpoint{{Addresses: []string{"10.0.0.1", "10.0.0.2"}}, {Addresses: []string{"db.example"}}, {}},
	})
	if got, want := fmt.Sprint(slice), "{[{ TCP 80}] [{10.0.0.1  true true false}]}"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
	service := trimService(&corev1.Service{Spec: corev1.ServiceSpec{SessionAffinity: corev1.ServiceAffinityClientIP}})
	if service.Affinity.Hours() != 3 {
		t.Errorf("got an affinity of %s", service.Affinity)
	}
}

// plainSource has the reflector list and then watch.
type plainSource struct{ *cache.ListWatch }

func (plainSource) IsWatchListSemanticsUnSupported() bool { return true }

func TestOnlyChangesThatWeReadAreReported(t *testing.T) {
	events, notified := watch.NewFake(), make(chan Name, 9)
	source := plainSource{&cache.ListWatch{
		ListFunc:  func(metav1.ListOptions) (runtime.Object, error) { return &corev1.NodeList{}, nil },
		WatchFunc: func(metav1.ListOptions) (watch.Interface, error) { return events, nil },
	}}
	nodes := newStore(source, nil, &corev1.Node{}, func(n *corev1.Node) (Node, string) { return trimNode(n, labels.Everything()) }, func(n Name) { notified <- n })
	nodes.start(t.Context())
	node := func(name, version string) *corev1.Node {
		return &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name, ResourceVersion: version, Annotations: map[string]string{"churn": version}}}
	}

	events.Add(node("a", "1"))
	events.Modify(node("a", "2"))
	events.Add(node("b", "3"))
	events.Delete(node("a", "4"))
	if got := fmt.Sprint(<-notified, <-notified, <-notified); got != "a b a" {
		t.Errorf("notified of %s", got)
	}
	if _, found := nodes.get(Name{Name: "a"}); found {
		t.Error("the deleted Node is still cached")
	}
}

func TestDistributions(t *testing.T) {
	for info, want := range map[corev1.NodeSystemInfo]string{
		{KubeletVersion: "v1.34.1+k3s1"}: "k3s", {KubeletVersion: "v1.34.1+rke2r1"}: "RKE2", {OSImage: "Talos (v1.11.2)"}: "Talos", {KubeletVersion: "v1.34.1"}: "",
	} {
		if node, _ := trimNode(&corev1.Node{Status: corev1.NodeStatus{NodeInfo: info}}, labels.Everything()); node.Distribution != want {
			t.Errorf("got %q, want %q", node.Distribution, want)
		}
	}
}
