// Package informers watches Services, EndpointSlices, Nodes and named ConfigMaps.
// It caches only the fields that a load balancer reads, and reports each
// change to those fields as a Key.
package informers

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"sync/atomic"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
)

// Kind is the kind of object that a Key names.
type Kind string

// The kinds of Key. A change to an EndpointSlice has the name of its Service.
const (
	KindService   Kind = "Service"
	KindEndpoints Kind = "Endpoints"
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
	ConfigMaps []Name
	// NodeSelector decides Node.Selected. All Nodes are cached.
	NodeSelector labels.Selector
	// Namespace limits the Services and their endpoints to one.
	Namespace string
	// AnnotationPrefix picks the Service.Annotations. With none, there are none.
	AnnotationPrefix string
	// OwnNode names the one Node whose Annotations are kept.
	OwnNode string
	// NodesOptional makes a Cache that may not list Nodes have none, until it may.
	NodesOptional bool
	// Notify runs after each change has reached the Cache. It must not block.
	Notify func(Key)
	// OnDenied, if set, gets all that the server refuses, whenever that may have changed.
	// It must not block. The Cache goes on asking for each.
	OnDenied func([]Denial)
}

// Cache is a live view of the cluster, safe for concurrent use. What its
// methods return is shared, and must not be changed.
type Cache struct {
	options  Options
	services *store[Record]
	slices   *store[[]Slice]
	// endpoints stands in for slices while the account may not list those. It is nil otherwise.
	endpoints  atomic.Pointer[store[[]Slice]]
	nodes      *store[Node]
	configMaps map[Name]*store[ConfigMap]
	reporting  sync.Mutex
}

// Watch starts the informers, which run until ctx ends. It returns once every
// one has read its objects, so that no caller ever sees a partial view.
func Watch(ctx context.Context, client *Client, o Options) (*Cache, error) {
	c := &Cache{options: o, configMaps: map[Name]*store[ConfigMap]{}}
	access := c.newAccess(corev1.Resource("services"), o.Namespace, "")
	c.services = newStore(client.source(client.core, access, metav1.ListOptions{}), access, &corev1.Service{},
		func(s *corev1.Service) (Record, string) {
			record := RecordOf(s)
			record.Service.Annotations = withPrefix(s.Annotations, o.AnnotationPrefix)
			return record, s.Name
		}, c.notify(KindService))
	access = c.newAccess(discoveryv1.Resource("endpointslices"), o.Namespace, "")
	c.slices = newStore(client.source(client.discovery, access, metav1.ListOptions{LabelSelector: discoveryv1.LabelServiceName}), access,
		&discoveryv1.EndpointSlice{}, func(s *discoveryv1.EndpointSlice) ([]Slice, string) {
			slice, service := trimSlice(s)
			return []Slice{slice}, service
		}, c.notify(KindEndpoints))
	access = c.newAccess(corev1.Resource("nodes"), "", "")
	c.nodes = newStore(client.source(client.core, access, metav1.ListOptions{}), access,
		&corev1.Node{}, func(n *corev1.Node) (Node, string) {
			node, name := trimNode(n, o.NodeSelector)
			if name == o.OwnNode {
				node.Annotations = n.Annotations
			}
			return node, name
		}, c.notify(KindNode))
	for _, name := range o.ConfigMaps {
		// Selecting by name lets RBAC grant this one ConfigMap alone.
		access = c.newAccess(corev1.Resource("configmaps"), name.Namespace, name.Name)
		c.configMaps[name] = newStore(client.source(client.core, access, metav1.ListOptions{FieldSelector: "metadata.name=" + name.Name}), access,
			&corev1.ConfigMap{}, trimConfigMap, c.notify(KindConfigMap))
	}

	c.services.start(ctx)
	c.slices.start(ctx)
	c.nodes.start(ctx)
	for _, s := range c.configMaps {
		s.start(ctx)
	}
	c.awaitSlices(ctx, client)
	await(ctx, c.services.synced(), nil)
	for _, s := range c.configMaps {
		await(ctx, s.synced(), nil)
	}
	if o.NodesOptional {
		await(ctx, c.nodes.synced(), c.nodes.refused)
	} else {
		await(ctx, c.nodes.synced(), nil)
	}
	if ctx.Err() != nil {
		return nil, ctx.Err()
	}
	return c, nil
}

// await returns when ctx ends or either channel is closed, and reports whether done is.
func await(ctx context.Context, done, other <-chan struct{}) bool {
	select {
	case <-ctx.Done():
	case <-done:
	case <-other:
	}
	select {
	case <-done:
		return true
	default:
		return false
	}
}

func (c *Cache) notify(kind Kind) func(Name) {
	return func(name Name) { c.options.Notify(Key{kind, name}) }
}

// Service returns the named Service.
func (c *Cache) Service(name Name) (service Service, found bool) {
	record, found := c.services.get(name)
	return record.Service, found
}

// Slices returns the named Service's EndpointSlices, in no particular order.
func (c *Cache) Slices(service Name) []Slice {
	return slices.Concat(cmp.Or(c.endpoints.Load(), c.slices).about(service)...)
}

// FromEndpoints reports whether the Slices come from Endpoints objects, since the
// account may not list EndpointSlices. Those leave out terminating pods. It turns false
// once the account may.
func (c *Cache) FromEndpoints() bool { return c.endpoints.Load() != nil }

// ServiceNames returns the names of all Services, in order.
func (c *Cache) ServiceNames() (names []Name) {
	for _, record := range values[Record](c.services.indexer.List()) {
		names = append(names, record.Name)
	}
	slices.SortFunc(names, Name.Compare)
	return names
}

// Nodes returns all Nodes, sorted by name.
func (c *Cache) Nodes() []Node {
	nodes := values[Node](c.nodes.indexer.List())
	slices.SortFunc(nodes, func(a, b Node) int { return cmp.Compare(a.Name, b.Name) })
	return nodes
}

// UID returns that of a Service or a watched ConfigMap, or "" if there is none.
func (c *Cache) UID(key Key) string {
	switch {
	case key.Kind == KindService:
		return c.services.uid(key.Name)
	case key.Kind == KindConfigMap && c.configMaps[key.Name] != nil:
		return c.configMaps[key.Name].uid(key.Name)
	}
	return ""
}

// ConfigMap returns the data of a watched ConfigMap.
func (c *Cache) ConfigMap(name Name) (data map[string]string, found bool) {
	object, found := c.VersionedConfigMap(name)
	return object.Data, found
}

// VersionedConfigMap returns a watched ConfigMap's data, and the version that has it.
func (c *Cache) VersionedConfigMap(name Name) (object ConfigMap, found bool) {
	if c.configMaps[name] == nil {
		return object, false
	}
	return c.configMaps[name].get(name)
}
