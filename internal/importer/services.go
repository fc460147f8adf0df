package importer

import (
	"cmp"
	"encoding/json"
	"net/netip"
	"slices"

	"go.yaml.in/yaml/v3"
	corev1 "k8s.io/api/core/v1"

	"github.com/lbctl/lbctl/internal/config"
	"github.com/lbctl/lbctl/internal/ipam"
	"github.com/lbctl/lbctl/internal/model"
	"github.com/lbctl/lbctl/pkg/informers"
)

// service is one of type LoadBalancer.
type service struct {
	informers.Record
	from    object
	foreign config.Foreign
	// named are the addresses that it asks for.
	named []netip.Addr
}

// readService fills in what the API server would, since a file may lack it.
func (im *Importer) readService(o object, n *yaml.Node) {
	var (
		fields any
		object corev1.Service
		text   []byte
	)
	err := n.Decode(&fields)
	if err == nil {
		text, err = json.Marshal(fields)
	}
	if err == nil {
		err = json.Unmarshal(text, &object)
	}
	if object.Spec.Type != corev1.ServiceTypeLoadBalancer {
		return
	} else if err != nil {
		im.note(o, "not looked at: %v", err)
		return
	}
	object.Namespace = cmp.Or(object.Namespace, "default")
	for i, port := range object.Spec.Ports {
		object.Spec.Ports[i].Protocol = cmp.Or(port.Protocol, corev1.ProtocolTCP)
	}
	s := service{Record: informers.RecordOf(&object), from: o}
	lb := s.Service.LoadBalancer
	own, _ := config.ParseRequest(lb) // The dry run reports the faults.
	s.foreign, _ = config.ParseForeign(s.Foreign, lb, own)
	s.UID, s.named = s.Name.String(), slices.Concat(own.Addresses, s.foreign.Addresses)
	if len(lb.Families) == 0 {
		lb.Families = []string{"IPv4", "IPv6"}
	}
	if !s.foreign.Ignore && !slices.ContainsFunc(im.services, func(other service) bool { return other.Name == s.Name }) {
		im.services = append(im.services, s)
	}
}

// namedOutside returns the addresses that Services name and no pool has, as kube-vip allows. MetalLB does not.
func (im *Importer) namedOutside(c model.Config) (addresses []string) {
	strict := slices.ContainsFunc(im.pools, func(p pool) bool { return p.metalLB })
	for _, s := range im.services {
		for _, addr := range s.named {
			taken := slices.ContainsFunc(c.VIPs, func(v model.Entry) bool { return v.Address == addr }) || slices.ContainsFunc(c.Pools, func(p model.Pool) bool {
				return slices.Contains(p.Edges, addr) || slices.ContainsFunc(p.Ranges, model.Range{First: addr, Last: addr}.Overlaps)
			})
			if !taken && !addr.IsUnspecified() && (!strict || slices.Contains(s.Ingress, addr)) && !slices.Contains(addresses, addr.String()) {
				addresses = append(addresses, addr.String())
			}
		}
	}
	return addresses
}

// noteServices says what each Service would lose with a config.
func (im *Importer) noteServices(c model.Config) {
	var (
		records []informers.Record
		classes []string
	)
	for _, s := range im.services {
		if class := s.Service.LoadBalancer.Class; class != "" && class != config.Class {
			im.note(s.from, "lbctl serves it only with --also-class=%s", class)
			classes = append(classes, class)
		}
		records = append(records, s.Record)
	}
	losses := ipam.DryRun(records, c.Pools, classes)
	for _, s := range im.services {
		for _, loss := range losses[s.Name] {
			im.note(s.from, "%s", loss.Text)
			im.Incomplete = im.Incomplete || loss.Address.IsValid()
		}
	}
}
