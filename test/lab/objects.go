package lab

import (
	"context"
	"fmt"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/lbctl/lbctl/test/lab/wire"
)

var (
	background = context.Background()
	now        = metav1.DeleteOptions{GracePeriodSeconds: new(int64)}
)

func (l *Lab) resetObjects() {
	l.T.Helper()
	client, all := l.api, metav1.ListOptions{}
	l.must(client.CoreV1().RESTClient().Delete().Namespace("default").Resource("services").Param("fieldSelector", "metadata.name!=kubernetes").Do(background).Error())
	l.must(client.DiscoveryV1().EndpointSlices("default").DeleteCollection(background, now, all))
	l.must(client.CoreV1().Endpoints("default").DeleteCollection(background, now, all))
	l.must(client.CoreV1().Nodes().DeleteCollection(background, now, all))
	l.must(client.CoreV1().Pods(namespace).DeleteCollection(background, now, all))
	l.must(client.CoreV1().Pods("default").DeleteCollection(background, now, all))
	l.must(client.CoreV1().Events("default").DeleteCollection(background, now, all))
	l.must(client.CoreV1().Events(namespace).DeleteCollection(background, now, all))
	l.must(client.CoordinationV1().Leases(namespace).DeleteCollection(background, now, all))
	l.must(client.CoreV1().ConfigMaps(namespace).DeleteCollection(background, now, all))
}

// upsert creates an object or replaces it.
func upsert[O any](l *Lab, api interface {
	Create(context.Context, O, metav1.CreateOptions) (O, error)
	Update(context.Context, O, metav1.UpdateOptions) (O, error)
}, object O,
) {
	l.T.Helper()
	_, err := api.Create(background, object, metav1.CreateOptions{})
	if apierrors.IsAlreadyExists(err) {
		_, err = api.Update(background, object, metav1.UpdateOptions{})
	}
	l.must(err)
}

// Register creates the node's Node object.
func (n *Node) Register() {
	n.lab.T.Helper()
	node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: n.Name, Labels: map[string]string{corev1.LabelOSStable: "linux"}}}
	for _, addr := range []string{n.IPv4, n.IPv6} {
		if addr != "" {
			node.Status.Addresses = append(node.Status.Addresses, corev1.NodeAddress{Type: corev1.NodeInternalIP, Address: addr})
		}
	}
	upsert(n.lab, n.lab.api.CoreV1().Nodes(), node)
}

// RunAsPod creates the Pod that the DaemonSet would put on the node, with one
// more label in its nodeSelector, and tells the next agent that it is this Pod.
func (n *Node) RunAsPod(label, value string) {
	l := n.lab
	l.T.Helper()
	daemonSet, err := l.api.AppsV1().DaemonSets(namespace).Get(background, "lbctl", metav1.GetOptions{})
	l.must(err)
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: "lbctl-" + n.Name, Labels: daemonSet.Spec.Template.Labels}, Spec: daemonSet.Spec.Template.Spec}
	pod.Spec.NodeName, pod.Spec.NodeSelector[label] = n.Name, value
	pod, err = l.api.CoreV1().Pods(namespace).Create(background, pod, metav1.CreateOptions{})
	l.must(err)
	pod.Status.PodIP = n.IPv4
	_, err = l.api.CoreV1().Pods(namespace).UpdateStatus(background, pod, metav1.UpdateOptions{})
	l.must(err)
	n.Env = fmt.Sprintf("NODE_NAME=%s POD_NAME=%s POD_NAMESPACE=%s", n.Name, pod.Name, namespace)
}

// Data is a ConfigMap's data.
type Data = map[string]string

// Configure sets lbctl's ConfigMap.
func (l *Lab) Configure(data Data) {
	l.T.Helper()
	upsert(l, l.api.CoreV1().ConfigMaps(namespace), &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "lbctl"}, Data: data})
}

// KeepConfiguring replaces the data of lbctl's ConfigMap at each interval, until stop is called.
func (l *Lab) KeepConfiguring(interval time.Duration, next func() Data) (stop func()) {
	var failure error
	end := l.repeat(interval, func() {
		object := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "lbctl"}, Data: next()}
		if _, err := l.api.CoreV1().ConfigMaps(namespace).Update(background, object, metav1.UpdateOptions{}); err != nil {
			failure = err
		}
	})
	return func() {
		l.T.Helper()
		end()
		l.must(failure)
	}
}

// Port is a Service's port, and the pods' port behind it.
type Port struct {
	Protocol       corev1.Protocol
	Number, Target int32
}

// HTTP is port 80, to the pods' HTTP port.
var HTTP = Port{corev1.ProtocolTCP, 80, wire.HTTPPort}

func (p Port) name() string { return fmt.Sprint(strings.ToLower(string(p.Protocol)), p.Number) }

// Service is a Service in the default namespace. The lab writes its
// EndpointSlices, as the controller manager would.
type Service struct {
	lab   *Lab
	Name  string
	Ports []Port
}

// Service creates a dual-stack Service with named target ports.
func (l *Lab) Service(name string, pods []*Pod, ports ...Port) *Service {
	l.T.Helper()
	s := &Service{l, name, ports}
	s.SetEndpoints(pods...)
	upsert(l, l.api.CoreV1().Services("default"), s.object())
	return s
}

func (s *Service) object() *corev1.Service {
	service := &corev1.Service{ObjectMeta: metav1.ObjectMeta{Name: s.Name}}
	service.Spec.IPFamilyPolicy = new(corev1.IPFamilyPolicyPreferDualStack)
	for _, p := range s.Ports {
		service.Spec.Ports = append(service.Spec.Ports,
			corev1.ServicePort{Name: p.name(), Protocol: p.Protocol, Port: p.Number, TargetPort: intstr.FromString("to-" + p.name())})
	}
	return service
}

// SetEndpoints makes these pods the Service's endpoints.
func (s *Service) SetEndpoints(pods ...*Pod) {
	s.lab.T.Helper()
	s.SetSlice("main", pods...)
}

// SetSlice writes one named pair of slices, one for each family.
func (s *Service) SetSlice(name string, pods ...*Pod) {
	s.lab.T.Helper()
	for _, family := range []discoveryv1.AddressType{discoveryv1.AddressTypeIPv4, discoveryv1.AddressTypeIPv6} {
		slice := &discoveryv1.EndpointSlice{AddressType: family, ObjectMeta: metav1.ObjectMeta{
			Name: strings.ToLower(fmt.Sprintf("%s-%s-%s", s.Name, name, family)), Labels: map[string]string{discoveryv1.LabelServiceName: s.Name},
		}}
		for _, p := range s.Ports {
			slice.Ports = append(slice.Ports, discoveryv1.EndpointPort{Name: new(p.name()), Protocol: new(p.Protocol), Port: new(p.Target)})
		}
		for _, pod := range pods {
			addr := pod.IPv4
			if family == discoveryv1.AddressTypeIPv6 {
				addr = pod.IPv6
			}
			slice.Endpoints = append(slice.Endpoints, discoveryv1.Endpoint{
				Addresses: []string{addr}, NodeName: new(pod.Node.Name),
				Conditions: discoveryv1.EndpointConditions{Ready: new(!pod.Unready && (!pod.Terminating || pod.Published)), Serving: new(!pod.Unready && !pod.Published), Terminating: new(pod.Terminating)},
			})
		}
		upsert(s.lab, s.lab.api.DiscoveryV1().EndpointSlices("default"), slice)
	}
}

// Serve has every node run an agent and serve default/web, on the first pods,
// at port 80 of the VIP. It returns once all could take the VIP over.
func (l *Lab) Serve(vip string, flags ...string) *Service {
	l.T.Helper()
	service := l.Service("web", l.Pods, HTTP)
	l.Configure(Data{"lbctl.yaml": fmt.Sprintf("vips: [{address: %q, services: [web]}]", vip)})
	l.StartAgents(flags...)
	l.Served(vip)
	return service
}
