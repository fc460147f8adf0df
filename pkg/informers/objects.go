package informers

import (
	"cmp"
	"net/netip"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/labels"
)

// Name is the namespace and name of an object.
type Name struct {
	Namespace string `json:"namespace,omitempty"`
	Name      string `json:"name"`
}

func (n Name) String() string {
	if n.Namespace == "" {
		return n.Name
	}
	return n.Namespace + "/" + n.Name
}

// Compare orders Names by namespace, then name.
func (n Name) Compare(other Name) int {
	return cmp.Or(cmp.Compare(n.Namespace, other.Namespace), cmp.Compare(n.Name, other.Name))
}

// Service is what a load balancer reads of a Kubernetes Service.
type Service struct {
	Ports []Port `json:"ports,omitempty"`
	// Affinity is the timeout of ClientIP session affinity, or zero for none.
	Affinity time.Duration `json:"affinity,omitempty"`
	// ClusterIP is zero for a headless Service.
	ClusterIP netip.Addr `json:"clusterIP,omitzero"`
	// Annotations are those with Options.AnnotationPrefix, by the rest of their name.
	Annotations map[string]string `json:"annotations,omitempty"`
	// LoadBalancer is nil unless that is the Service's type.
	LoadBalancer *LoadBalancer `json:"loadBalancer,omitempty"`
}

// Port is a port of a Service or of a Slice. The two pair up by name.
type Port struct {
	Name     string `json:"name,omitempty"`
	Protocol string `json:"protocol"`
	Number   uint16 `json:"number"`
}

// Slice is an EndpointSlice.
type Slice struct {
	Ports     []Port     `json:"ports,omitempty"`
	Endpoints []Endpoint `json:"endpoints,omitempty"`
}

// Endpoint is one backend in a Slice. Conditions that the API leaves unset
// have their documented defaults.
type Endpoint struct {
	Address     netip.Addr `json:"address"`
	Node        string     `json:"node,omitempty"`
	Ready       bool       `json:"ready,omitempty"`
	Serving     bool       `json:"serving,omitempty"`
	Terminating bool       `json:"terminating,omitempty"`
}

// Node is what a load balancer reads of a Kubernetes Node.
type Node struct {
	Name string `json:"name"`
	// Addresses has the internal addresses first.
	Addresses []netip.Addr `json:"addresses,omitempty"`
	// CNIAddresses are those that flannel or Calico has taken for the node's.
	CNIAddresses []netip.Addr `json:"cniAddresses,omitempty"`
	// Selected means that the node matches Options.NodeSelector.
	Selected bool `json:"selected,omitempty"`
	Cordoned bool `json:"cordoned,omitempty"`
}

func trimService(in *corev1.Service) Service {
	out := Service{LoadBalancer: trimLoadBalancer(in)}
	out.ClusterIP, _ = netip.ParseAddr(in.Spec.ClusterIP)
	for _, p := range in.Spec.Ports {
		out.Ports = append(out.Ports, Port{p.Name, string(p.Protocol), uint16(p.Port)})
	}
	if in.Spec.SessionAffinity == corev1.ServiceAffinityClientIP {
		seconds := corev1.DefaultClientIPServiceAffinitySeconds
		if c := in.Spec.SessionAffinityConfig; c != nil && c.ClientIP != nil {
			seconds = valueOr(c.ClientIP.TimeoutSeconds, seconds)
		}
		out.Affinity = time.Duration(seconds) * time.Second
	}
	return out
}

func trimSlice(in *discoveryv1.EndpointSlice) (Slice, string) {
	var out Slice
	for _, p := range in.Ports {
		if p.Port != nil {
			out.Ports = append(out.Ports, Port{valueOr(p.Name, ""), string(valueOr(p.Protocol, corev1.ProtocolTCP)), uint16(*p.Port)})
		}
	}
	for _, e := range in.Endpoints {
		if len(e.Addresses) == 0 {
			continue
		}
		// The API gives meaning to the first address only. Slices of host names have none.
		if addr, err := netip.ParseAddr(e.Addresses[0]); err == nil {
			out.Endpoints = append(out.Endpoints, Endpoint{
				Address: addr.Unmap(), Node: valueOr(e.NodeName, ""),
				Ready:       valueOr(e.Conditions.Ready, true),
				Serving:     valueOr(e.Conditions.Serving, true),
				Terminating: valueOr(e.Conditions.Terminating, false),
			})
		}
	}
	return out, in.Labels[discoveryv1.LabelServiceName]
}

func trimNode(in *corev1.Node, selector labels.Selector) (Node, string) {
	out := Node{Name: in.Name, Selected: selector.Matches(labels.Set(in.Labels)), Cordoned: in.Spec.Unschedulable}
	for _, kind := range []corev1.NodeAddressType{corev1.NodeInternalIP, corev1.NodeExternalIP} {
		for _, a := range in.Status.Addresses {
			if addr, err := netip.ParseAddr(a.Address); err == nil && a.Type == kind && !slices.Contains(out.Addresses, addr) {
				out.Addresses = append(out.Addresses, addr)
			}
		}
	}
	for _, key := range []string{"flannel.alpha.coreos.com/public-ip", "flannel.alpha.coreos.com/public-ipv6", "projectcalico.org/IPv4Address", "projectcalico.org/IPv6Address"} {
		text, _, _ := strings.Cut(in.Annotations[key], "/")
		if addr, err := netip.ParseAddr(text); err == nil {
			out.CNIAddresses = append(out.CNIAddresses, addr)
		}
	}
	return out, in.Name
}

func trimConfigMap(in *corev1.ConfigMap) (map[string]string, string) {
	data := make(map[string]string, len(in.Data))
	// kubectl files text that is not UTF-8 under binaryData.
	for key, value := range in.BinaryData {
		data[key] = string(value)
	}
	for key, value := range in.Data {
		data[key] = value
	}
	return data, in.Name
}

func valueOr[T any](p *T, fallback T) T {
	if p == nil {
		return fallback
	}
	return *p
}
