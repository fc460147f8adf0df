// Package informers watches Services, EndpointSlices, Nodes and one ConfigMap.
// It caches only the fields that a load balancer reads, and reports each
// change to those fields as a Key.
package informers

import (
	"cmp"
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/tools/cache"
)

// Kind is the kind of object that a Key names.
type Kind string

// The kinds of Key. A change to an EndpointSlice is a change to its Service.
const (
	KindService   Kind = "Service"
	KindNode      Kind = "Node"
	KindConfigMap Kind = "ConfigMap"
)

// Key names something that changed.
type Key struct {
	Kind Kind
	Name Name
}

// Options says what a Cache watches.
type Options struct {
	// ConfigMap is the one to watch. The zero value watches none.
	ConfigMap Name
	// NodeSelector decides Node.Selected. All Nodes are cached.
	NodeSelector labels.Selector
	// Notify runs after each change has reached the Cache. It must not block.
	Notify func(Key)
}

// Cache is a live view of the cluster, safe for concurrent use. What its
// methods return is shared, and must not be changed.
type Cache struct {
	options    Options
	services   *store[Service]
	slices     *store[Slice]
	nodes      *store[Node]
	configMaps *store[map[string]string]
}

// Watch starts the informers, which run until ctx ends. It returns once every
// one has read its objects, so that no caller ever sees a partial view.
func Watch(ctx context.Context, client *Client, o Options) (*Cache, error) {
	notify := func(kind Kind) func(Name) {
		return func(name Name) { o.Notify(Key{kind, name}) }
	}
	c := &Cache{options: o}
	c.services = newStore(client.source(client.core, "services", "", metav1.ListOptions{}),
		&corev1.Service{}, trimService, notify(KindService))
	c.slices = newStore(client.source(client.discovery, "endpointslices", "", metav1.ListOptions{LabelSelector: discoveryv1.LabelServiceName}),
		&discoveryv1.EndpointSlice{}, trimSlice, notify(KindService))
	c.nodes = newStore(client.source(client.core, "nodes", "", metav1.ListOptions{}),
		&corev1.Node{}, func(n *corev1.Node) (Node, string) { return trimNode(n, o.NodeSelector) }, notify(KindNode))
	synced := []cache.InformerSynced{c.services.start(ctx), c.slices.start(ctx), c.nodes.start(ctx)}

	if o.ConfigMap != (Name{}) {
		// Selecting by name lets RBAC grant this one ConfigMap alone.
		only := metav1.ListOptions{FieldSelector: "metadata.name=" + o.ConfigMap.Name}
		c.configMaps = newStore(client.source(client.core, "configmaps", o.ConfigMap.Namespace, only),
			&corev1.ConfigMap{}, trimConfigMap, notify(KindConfigMap))
		synced = append(synced, c.configMaps.start(ctx))
	}
	if !cache.WaitForCacheSync(ctx.Done(), synced...) {
		return nil, ctx.Err()
	}
	return c, nil
}

// Service returns the named Service.
func (c *Cache) Service(name Name) (service Service, found bool) { return c.services.get(name) }

// Slices returns the named Service's EndpointSlices, in no particular order.
func (c *Cache) Slices(service Name) []Slice { return c.slices.about(service) }

// Nodes returns all Nodes, sorted by name.
func (c *Cache) Nodes() []Node {
	nodes := values[Node](c.nodes.indexer.List())
	slices.SortFunc(nodes, func(a, b Node) int { return cmp.Compare(a.Name, b.Name) })
	return nodes
}

// ConfigMap returns the data of the watched ConfigMap.
func (c *Cache) ConfigMap() (data map[string]string, found bool) {
	if c.configMaps == nil {
		return nil, false
	}
	return c.configMaps.get(c.options.ConfigMap)
}
