package lab

import (
	"errors"
	"fmt"
	"net/netip"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/lbctl/lbctl/test/lab/wire"
)

// Fleet is many IPv4 Services, s0, s1 and so on, with ten endpoints each that nothing answers for.
// Service i has the port 80 + i/1000, so that those a thousand apart can share a VIP.
type Fleet struct {
	lab   *Lab
	Size  int
	fresh atomic.Uint32
}

// NewFleet returns an empty one, and lets the client reach its VIPs. The nodes get a route
// to its endpoints, without which they would all take themselves for unhealthy.
func (l *Lab) NewFleet() *Fleet {
	l.T.Helper()
	l.AddToClient("route", "198.18.0.0/16 dev lan-a")
	for _, n := range l.Nodes {
		n.Sh("for pods in 10.100.0.0/14 10.200.0.0/14; do ip route add $pods via 192.0.2.253; done")
	}
	return &Fleet{lab: l}
}

func nth(base string, n int) netip.Addr {
	b := netip.MustParseAddr(base).As4()
	n += int(b[1])<<16 | int(b[2])<<8 | int(b[3])
	return netip.AddrFrom4([4]byte{b[0], byte(n >> 16), byte(n >> 8), byte(n)})
}

// Port returns the VIP and the port of Service i.
func (f *Fleet) Port(i int) netip.AddrPort {
	return netip.AddrPortFrom(nth("198.18.0.1", i%1000), uint16(80+i/1000))
}

// Endpoint returns the kth of Service i, as it was made.
func (f *Fleet) Endpoint(i, k int) netip.Addr { return nth("10.100.0.1", 10*i+k) }

// Data is the config of the first n Services.
func (f *Fleet) Data(n int) Data {
	data := Data{}
	for i := range n {
		data[f.Port(i).Addr().String()] += fmt.Sprint("s", i, ",")
	}
	return data
}

// inParallel does much the same to many objects.
func (l *Lab) inParallel(from, to int, do func(i int) error) {
	l.T.Helper()
	var group errgroup.Group
	group.SetLimit(16)
	for i := from; i < to; i++ {
		group.Go(func() error { return do(i) })
	}
	l.must(group.Wait())
}

func (f *Fleet) slice(i, part int, endpoints ...netip.Addr) *discoveryv1.EndpointSlice {
	slice := &discoveryv1.EndpointSlice{
		ObjectMeta:  metav1.ObjectMeta{Name: fmt.Sprint("s", i, "-", part), Labels: map[string]string{discoveryv1.LabelServiceName: fmt.Sprint("s", i)}},
		AddressType: discoveryv1.AddressTypeIPv4, Ports: []discoveryv1.EndpointPort{{Name: new(""), Port: new(int32(wire.HTTPPort))}},
	}
	for _, addr := range endpoints {
		slice.Endpoints = append(slice.Endpoints, discoveryv1.Endpoint{Addresses: []string{addr.String()}, NodeName: &f.lab.Nodes[min(1, len(f.lab.Nodes)-1)].Name})
	}
	return slice
}

func (f *Fleet) endpoints(i int) (all []netip.Addr) {
	for k := range 10 {
		all = append(all, f.Endpoint(i, k))
	}
	return all
}

// Grow adds Services up to a size. Bare ones are headless, and have no endpoints.
func (f *Fleet) Grow(size int, bare bool) {
	f.lab.T.Helper()
	f.lab.inParallel(f.Size, size, func(i int) error {
		service := &corev1.Service{ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint("s", i)}, Spec: corev1.ServiceSpec{Ports: []corev1.ServicePort{{Port: int32(f.Port(i).Port())}}}}
		if bare {
			service.Spec.ClusterIP = corev1.ClusterIPNone
		} else if _, err := f.lab.api.DiscoveryV1().EndpointSlices("default").Create(background, f.slice(i, 0, f.endpoints(i)...), metav1.CreateOptions{}); err != nil {
			return err
		}
		_, err := f.lab.api.CoreV1().Services("default").Create(background, service, metav1.CreateOptions{})
		return err
	})
	f.Size = size
}

// Fresh returns an address that has not been an endpoint yet.
func (f *Fleet) Fresh() netip.Addr { return nth("10.200.0.0", int(f.fresh.Add(1))) }

// Swap puts addr in place of Service i's last endpoint.
func (f *Fleet) Swap(i int, addr netip.Addr) error {
	_, err := f.lab.api.DiscoveryV1().EndpointSlices("default").Update(background, f.slice(i, 0, append(f.endpoints(i)[:9], addr)...), metav1.UpdateOptions{})
	return err
}

// Widen gives Service i the slices from one number up to another, of a hundred endpoints each, and returns the last endpoint.
func (f *Fleet) Widen(i, from, to int) (last netip.Addr) {
	f.lab.T.Helper()
	for part := from; part < to; part++ {
		var endpoints []netip.Addr
		for range 100 {
			last = f.Fresh()
			endpoints = append(endpoints, last)
		}
		upsert(f.lab, f.lab.api.DiscoveryV1().EndpointSlices("default"), f.slice(i, 1+part, endpoints...))
	}
	return last
}

// AwaitEntry waits until the node's IPVS table has a backend.
func (n *Node) AwaitEntry(service netip.AddrPort, backend netip.Addr) {
	n.lab.T.Helper()
	n.lab.call("AwaitEntry", wire.Entry{Host: n.Name, Service: service, Backend: backend}, new(bool))
}

// Change swaps an endpoint of Service i, and returns how long it took to show in the node's kernel.
func (f *Fleet) Change(i int, n *Node) time.Duration {
	f.lab.T.Helper()
	addr, start := f.Fresh(), time.Now()
	f.lab.must(f.Swap(i, addr))
	n.AwaitEntry(f.Port(i), addr)
	return time.Since(start)
}

// LoadBalancers creates n Services of that type, in turn with one of the pods.
func (f *Fleet) LoadBalancers(n int, extra string, pods []*Pod) (services []*Service) {
	f.lab.T.Helper()
	for i := range n {
		services = append(services, f.lab.LoadBalancer(fmt.Sprint("lb", i), extra, pods[i%len(pods):][:1], HTTP))
	}
	return services
}

// ComeAndGo creates n Services of type LoadBalancer with an endpoint each, and deletes them once between has returned. They have the numbers from first on.
func (f *Fleet) ComeAndGo(first, n int, between func()) {
	f.lab.T.Helper()
	services, slices := f.lab.api.CoreV1().Services("default"), f.lab.api.DiscoveryV1().EndpointSlices("default")
	f.lab.inParallel(first, first+n, func(i int) error {
		_, err := slices.Create(background, f.slice(i, 0, f.Fresh()), metav1.CreateOptions{})
		if err == nil {
			_, err = services.Create(background, &corev1.Service{ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint("s", i)}, Spec: corev1.ServiceSpec{
				Type: corev1.ServiceTypeLoadBalancer, AllocateLoadBalancerNodePorts: new(false), Ports: []corev1.ServicePort{{Port: 80}},
			}}, metav1.CreateOptions{})
		}
		return err
	})
	between()
	f.lab.inParallel(first, first+n, func(i int) error {
		return errors.Join(services.Delete(background, fmt.Sprint("s", i), now), slices.Delete(background, fmt.Sprint("s", i, "-0"), now))
	})
}
