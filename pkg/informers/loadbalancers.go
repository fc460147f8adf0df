package informers

import (
	"bytes"
	"context"
	"fmt"
	"net/netip"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Prefix starts the annotations and status conditions that are kept.
const Prefix = "lbctl.io/"

// Record is a Service that is of type LoadBalancer, or still has a status from
// when it was, with what it takes to update that status.
type Record struct {
	Name                 Name
	UID, ResourceVersion string
	Created              time.Time
	Service              Service
	Labels               map[string]string
	// Foreign has the annotations of MetalLB, kube-vip and Cilium's IPAM, by their whole names.
	Foreign map[string]string
	Ingress []netip.Addr
	// Captured are those of the ingress addresses that kube-proxy or the CNI forwards.
	Captured []netip.Addr
	// Proxied means that every ingress address has ipMode: Proxy.
	Proxied bool
	// IngressWriter is the field manager that wrote the ingress, if that is known.
	IngressWriter string
	// Conditions are those whose type has the Prefix.
	Conditions []metav1.Condition
}

func trimLoadBalancer(in *corev1.Service) *LoadBalancer {
	if in.Spec.Type != corev1.ServiceTypeLoadBalancer {
		return nil
	}
	out := &LoadBalancer{
		Class: valueOr(in.Spec.LoadBalancerClass, ""), IP: in.Spec.LoadBalancerIP, SourceRanges: in.Spec.LoadBalancerSourceRanges,
		AllFamilies: valueOr(in.Spec.IPFamilyPolicy, "") == corev1.IPFamilyPolicyRequireDualStack,
		Local:       in.Spec.ExternalTrafficPolicy == corev1.ServiceExternalTrafficPolicyLocal,
	}
	for _, family := range in.Spec.IPFamilies {
		out.Families = append(out.Families, string(family))
	}
	if old := strings.TrimSpace(in.Annotations[corev1.AnnotationLoadBalancerSourceRangesKey]); old != "" && len(out.SourceRanges) == 0 {
		out.SourceRanges = strings.Split(old, ",")
	}
	out.Annotations = withPrefix(in.Annotations, Prefix)
	return out
}

// withPrefix returns the annotations that have a prefix, by the rest of their name.
func withPrefix(annotations map[string]string, prefix string) (found map[string]string) {
	for key, value := range annotations {
		if name, has := strings.CutPrefix(key, prefix); has && prefix != "" {
			if found == nil {
				found = map[string]string{}
			}
			found[name] = value
		}
	}
	return found
}

func foreign(annotations map[string]string) (found map[string]string) {
	for _, prefix := range []string{"metallb.io/", "metallb.universe.tf/", "kube-vip.io/", "lbipam.cilium.io/", "io.cilium/lb-ipam-"} {
		for name, value := range withPrefix(annotations, prefix) {
			if found == nil {
				found = map[string]string{}
			}
			found[prefix+name] = value
		}
	}
	return found
}

// RecordOf returns that of a Service. It leaves out the ResourceVersion, so that equal Records mean no news.
func RecordOf(in *corev1.Service) Record {
	r := Record{Name: Name{Namespace: in.Namespace, Name: in.Name}, UID: string(in.UID), Created: in.CreationTimestamp.Time, Service: trimService(in), Proxied: true}
	for _, ingress := range in.Status.LoadBalancer.Ingress {
		addr, _ := netip.ParseAddr(ingress.IP) // zero for a host name
		if r.Ingress = append(r.Ingress, addr); valueOr(ingress.IPMode, "") != corev1.LoadBalancerIPModeProxy {
			r.Captured, r.Proxied = append(r.Captured, addr), false
		}
	}
	if r.Service.LoadBalancer != nil {
		r.Labels, r.Foreign = in.Labels, foreign(in.Annotations)
	}
	for _, entry := range in.ManagedFields {
		if entry.Subresource == "status" && entry.FieldsV1 != nil && bytes.Contains(entry.FieldsV1.GetRawBytes(), []byte(`"f:ingress"`)) {
			r.IngressWriter = entry.Manager
		}
	}
	for _, condition := range in.Status.Conditions {
		if strings.HasPrefix(condition.Type, Prefix) {
			r.Conditions = append(r.Conditions, condition)
		}
	}
	return r
}

func (r Record) relevant() bool { return r.Service.LoadBalancer != nil || len(r.Conditions) > 0 }

// Records returns the Records of all such Services, in no particular order.
func (c *Cache) Records() (records []Record) {
	for _, obj := range c.services.indexer.List() {
		if e := obj.(*entry[Record]); e.value.relevant() {
			records = append(records, e.value)
			records[len(records)-1].ResourceVersion = e.ResourceVersion
		}
	}
	return records
}

// Records reads from the server itself, past every cache: the named Service's
// Record, or with the zero Name all of them.
func (c *Client) Records(ctx context.Context, only Name) (records []Record, err error) {
	request := c.core.Get().Resource("services")
	if only != (Name{}) {
		request = request.Namespace(only.Namespace).Param("fieldSelector", "metadata.name="+only.Name)
	}
	var list corev1.ServiceList
	if err := request.Do(ctx).Into(&list); err != nil {
		return nil, fmt.Errorf("read Services: %w", err)
	}
	for i := range list.Items {
		if r := RecordOf(&list.Items[i]); r.relevant() {
			r.ResourceVersion = list.Items[i].ResourceVersion
			records = append(records, r)
		}
	}
	return records, nil
}
