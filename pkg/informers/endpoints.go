package informers

import (
	"context"
	"net/netip"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

type oldEndpoints = corev1.Endpoints //nolint:staticcheck // Some accounts may read nothing newer.

// awaitSlices returns once the EndpointSlices have been read, or in their place the Endpoints.
func (c *Cache) awaitSlices(ctx context.Context, client *Client) {
	if await(ctx, c.slices.synced(), c.slices.refused) || ctx.Err() != nil {
		return
	}
	access := c.newAccess(corev1.Resource("endpoints"), c.options.Namespace, "")
	endpoints := newStore(client.source(client.core, access, metav1.ListOptions{}), access, &oldEndpoints{}, trimEndpoints, c.notify(KindEndpoints))
	c.endpoints.Store(endpoints)
	standingIn, retire := context.WithCancel(ctx)
	endpoints.start(standingIn)
	go func() {
		defer retire()
		if !await(ctx, c.slices.synced(), nil) {
			return
		}
		c.endpoints.Store(nil)
		c.reportDenials()
		for _, service := range append(endpoints.subjects(), c.slices.subjects()...) {
			c.options.Notify(Key{KindEndpoints, service})
		}
	}()
	await(standingIn, endpoints.synced(), nil)
}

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
