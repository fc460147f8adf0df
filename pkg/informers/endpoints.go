package informers

import (
	"net/netip"

	corev1 "k8s.io/api/core/v1"
)

type oldEndpoints = corev1.Endpoints //nolint:staticcheck // Some accounts may read nothing newer.

func trimEndpoints(in *oldEndpoints) (out []Slice, service string) {
	for _, subset := range in.Subsets {
		var slice Slice
		for _, p := range subset.Ports {
			slice.Ports = append(slice.Ports, Port{Name: p.Name, Protocol: string(p.Protocol), Number: uint16(p.Port)})
		}
		for i, addresses := range [][]corev1.EndpointAddress{subset.Addresses, subset.NotReadyAddresses} {
			for _, a := range addresses {
				if addr, err := netip.ParseAddr(a.IP); err == nil {
					slice.Endpoints = append(slice.Endpoints, Endpoint{Address: addr.Unmap(), Node: valueOr(a.NodeName, ""), Ready: i == 0, Serving: i == 0})
				}
			}
		}
		out = append(out, slice)
	}
	return out, in.Name
}
