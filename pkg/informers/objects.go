package informers

import (
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/lbctl/lbctl/internal/model"
)

// The cached forms of the objects.
type (
	// Name is the namespace and name of an object.
	Name = model.Name
	// Service is what a load balancer reads of a Kubernetes Service.
	Service = model.Service
	// LoadBalancer is the part of a Service that only type LoadBalancer has.
	LoadBalancer = model.LoadBalancer
	// Port is a port of a Service or of a Slice.
	Port = model.ServicePort
	// Slice is an EndpointSlice.
	Slice = model.Slice
	// Endpoint is one backend in a Slice.
	Endpoint = model.Endpoint
	// Node is what a load balancer reads of a Kubernetes Node.
	Node = model.Node
	// ConfigMap is the data of a ConfigMap, with its version.
	ConfigMap = model.ConfigMap
)

func trimService(in *corev1.Service) Service {
	out := Service{LoadBalancer: trimLoadBalancer(in)}
	out.ClusterIP, _ = netip.ParseAddr(in.Spec.ClusterIP)
	for _, p := range in.Spec.Ports {
		out.Ports = append(out.Ports, Port{Name: p.Name, Protocol: string(p.Protocol), Number: uint16(p.Port)})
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
			out.Ports = append(out.Ports, Port{Name: valueOr(p.Name, ""), Protocol: string(valueOr(p.Protocol, corev1.ProtocolTCP)), Number: uint16(*p.Port)})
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
	out := Node{Name: in.Name, Labels: in.Labels, Selected: selector.Matches(labels.Set(in.Labels)), Cordoned: in.Spec.Unschedulable, Distribution: distribution(in)}
	_, excluded := in.Labels[corev1.LabelNodeExcludeBalancers] // Any value counts.
	out.Avoided = excluded || slices.ContainsFunc(in.Status.Conditions, func(c corev1.NodeCondition) bool {
		return c.Type == corev1.NodeNetworkUnavailable && c.Status == corev1.ConditionTrue
	})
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

func distribution(in *corev1.Node) string {
	switch info := in.Status.NodeInfo; {
	case strings.HasPrefix(info.OSImage, "Talos"):
		return "Talos"
	case strings.Contains(info.KubeletVersion, "+k3s"):
		return "k3s"
	case strings.Contains(info.KubeletVersion, "+rke2"):
		return "RKE2"
	case in.Annotations["kubeadm.alpha.kubernetes.io/cri-socket"] != "": // Later versions of kubeadm leave no sign.
		return "kubeadm"
	}
	return ""
}

func trimConfigMap(in *corev1.ConfigMap) (ConfigMap, string) {
	data := make(map[string]string, len(in.Data))
	// kubectl files text that is not UTF-8 under binaryData.
	for key, value := range in.BinaryData {
		data[key] = string(value)
	}
	for key, value := range in.Data {
		data[key] = value
	}
	version, _ := strconv.ParseUint(in.ResourceVersion, 10, 64) // or else 0
	return ConfigMap{Data: data, Version: version}, in.Name
}

func valueOr[T any](p *T, fallback T) T {
	if p == nil {
		return fallback
	}
	return *p
}
