package model

import (
	"cmp"
	"net/netip"
	"time"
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
	Ports []ServicePort `json:"ports,omitempty"`
	// Affinity is the timeout of ClientIP session affinity, or zero for none.
	Affinity time.Duration `json:"affinity,omitempty"`
	// ClusterIP is zero for a headless Service.
	ClusterIP netip.Addr `json:"clusterIP,omitzero"`
	// Annotations are those with the watched prefix, by the rest of their name.
	Annotations map[string]string `json:"annotations,omitempty"`
	// LoadBalancer is nil unless that is the Service's type.
	LoadBalancer *LoadBalancer `json:"loadBalancer,omitempty"`
}

// LoadBalancer is the part of a Service that only type LoadBalancer has.
type LoadBalancer struct {
	Class string `json:"class,omitempty"`
	// Families has "IPv4", "IPv6" or both, the main one first.
	Families []string `json:"families,omitempty"`
	// AllFamilies means that the Service needs an address of each.
	AllFamilies  bool     `json:"allFamilies,omitempty"`
	IP           string   `json:"ip,omitempty"`
	SourceRanges []string `json:"sourceRanges,omitempty"`
	// Local means externalTrafficPolicy: Local.
	Local bool `json:"local,omitempty"`
	// Annotations are by name, without the prefix lbctl.io/.
	Annotations map[string]string `json:"annotations,omitempty"`
}

// ServicePort is a port of a Service or of a Slice. The two pair up by name.
type ServicePort struct {
	Name     string `json:"name,omitempty"`
	Protocol string `json:"protocol"`
	Number   uint16 `json:"number"`
}

// Slice is an EndpointSlice.
type Slice struct {
	Ports     []ServicePort `json:"ports,omitempty"`
	Endpoints []Endpoint    `json:"endpoints,omitempty"`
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

// ConfigMap is the data of a ConfigMap.
type ConfigMap struct {
	Data map[string]string
	// Version is the resourceVersion, which rises with each change. It is 0 if that is no number.
	Version uint64
}

// Cluster is a view of a cluster that has been read whole.
type Cluster interface {
	Service(Name) (Service, bool)
	ServiceNames() []Name
	Slices(service Name) []Slice
	Nodes() []Node
	VersionedConfigMap(Name) (ConfigMap, bool)
}
