package informers

import (
	"sync"
	"sync/atomic"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// Denial is something that the account may not list or may not watch.
type Denial struct {
	Resource schema.GroupResource
	// Namespace and Name are empty for all.
	Namespace, Name string
	// Optional means that the Cache does without it. Otherwise the Cache is not filled, or goes stale.
	Optional bool
}

// access is what the server last said to one informer's requests.
type access struct {
	Denial
	noList, noWatch atomic.Bool
	// refused is closed when the first list is.
	refused chan struct{}
	once    sync.Once
	changed func()
}

func (c *Cache) newAccess(resource schema.GroupResource, namespace, name string) *access {
	return &access{Denial: Denial{Resource: resource, Namespace: namespace, Name: name}, refused: make(chan struct{}), changed: c.reportDenials}
}

// note takes the outcome of a request into its verb's flag. An outage says nothing of rights.
func (a *access) note(verb *atomic.Bool, err error) {
	denied := apierrors.IsForbidden(err)
	if (denied || err == nil) && verb.Swap(denied) != denied {
		a.changed()
	}
	if a.noList.Load() {
		a.once.Do(func() { close(a.refused) })
	}
}

func (a *access) denied() bool { return a.noList.Load() || a.noWatch.Load() }

func (c *Cache) reportDenials() {
	if c.options.OnDenied == nil {
		return
	}
	c.reporting.Lock()
	defer c.reporting.Unlock()
	var denials []Denial
	add := func(a *access, optional bool) {
		if a.denied() {
			denial := a.Denial
			denial.Optional = optional
			denials = append(denials, denial)
		}
	}
	add(c.services.access, false)
	// Until the first EndpointSlices are read, Endpoints will do, unless they are refused too.
	endpoints := c.endpoints.Load()
	add(c.slices.access, !c.slices.controller.HasSynced() && (endpoints == nil || !endpoints.denied()))
	add(c.nodes.access, c.options.NodesOptional)
	for _, name := range c.options.ConfigMaps {
		add(c.configMaps[name].access, false)
	}
	c.options.OnDenied(denials)
}
