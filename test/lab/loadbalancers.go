package lab

import (
	"fmt"
	"os"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"
)

// LoadBalancer creates a Service of that type. extra is YAML of more fields,
// such as "spec: {loadBalancerIP: 192.0.2.100}". With nil pods it has no slices.
func (l *Lab) LoadBalancer(name, extra string, pods []*Pod, ports ...Port) *Service {
	l.T.Helper()
	s := &Service{l, name, ports}
	object := s.object()
	object.Spec.Type, object.Spec.AllocateLoadBalancerNodePorts = corev1.ServiceTypeLoadBalancer, new(false)
	l.must(yaml.UnmarshalStrict([]byte(extra), object))
	if pods != nil {
		s.SetEndpoints(pods...)
	}
	upsert(l, l.api.CoreV1().Services("default"), object)
	return s
}

// Get returns the Service's object.
func (s *Service) Get() *corev1.Service {
	s.lab.T.Helper()
	object, err := s.lab.api.CoreV1().Services("default").Get(background, s.Name, metav1.GetOptions{})
	s.lab.must(err)
	return object
}

// Patch applies a JSON merge patch.
func (s *Service) Patch(patch string) {
	s.lab.T.Helper()
	s.lab.Kubectl("patch", "service", s.Name, "--type", "merge", "-p", patch)
}

// Await waits until the Service's condition has the reason, or with "" until it
// has none. It returns the addresses in the status.
func (s *Service) Await(reason string) (addresses []string) {
	s.lab.T.Helper()
	return s.AwaitMode(reason, corev1.LoadBalancerIPModeProxy)
}

// AwaitMode is Await for addresses that have that ipMode.
func (s *Service) AwaitMode(reason string, mode corev1.LoadBalancerIPMode) (addresses []string) {
	s.lab.T.Helper()
	var status corev1.ServiceStatus
	s.lab.Eventually(fmt.Sprintf("%s has the reason %q", s.Name, reason), func() error {
		status = s.Get().Status
		c := meta.FindStatusCondition(status.Conditions, "lbctl.io/Allocated")
		if c == nil && reason != "" || c != nil && c.Reason != reason {
			return fmt.Errorf("its conditions are %v", status.Conditions)
		}
		for _, ingress := range status.LoadBalancer.Ingress {
			if *ingress.IPMode != mode {
				return fmt.Errorf("%s has ipMode %s", ingress.IP, *ingress.IPMode)
			}
		}
		return nil
	})
	for _, ingress := range status.LoadBalancer.Ingress {
		addresses = append(addresses, ingress.IP)
	}
	return addresses
}

// Apply applies manifests.
func (l *Lab) Apply(manifests string) {
	l.T.Helper()
	l.must(os.WriteFile(l.path("manifests.yaml"), []byte(manifests), 0o600))
	l.Kubectl("apply", "-f", l.path("manifests.yaml"))
}

// Import applies what "lbctl import" makes of the cluster, and returns its notes.
func (l *Lab) Import(flags ...string) string {
	l.T.Helper()
	var notes strings.Builder
	cmd := l.Command(binary("lbctl"), append([]string{"import", "--configmap", namespace + "/lbctl"}, flags...)...)
	cmd.Stderr = &notes
	manifest, err := cmd.Output()
	if err != nil {
		l.T.Fatalf("lbctl import: %v: %s", err, &notes)
	}
	l.Apply(string(manifest))
	return notes.String()
}
