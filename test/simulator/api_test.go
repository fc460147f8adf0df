package simulator

import (
	"maps"
	"net/netip"
	"reflect"
	"slices"
	"sync/atomic"
	"time"

	"github.com/lbctl/lbctl/internal/model"
	"github.com/lbctl/lbctl/pkg/informers"
)

var (
	configMapName = model.Name{Namespace: "lbctl-system", Name: "lbctl"}
	services      = []model.Name{{Namespace: "default", Name: "a"}, {Namespace: "default", Name: "b"}}
)

// invalid is an entry that does not parse, and vagueKey one that cannot even be tied to a VIP.
const invalid, vagueKey = "Not a Service", "192.0.2.l0"

// objects is what the API server has at one version. It is never changed.
type objects struct {
	config model.ConfigMap
	nodes  []model.Node
	// pod is the one endpoint of every Service.
	pod netip.Addr
}

func (o *objects) entry(vip netip.Addr) (value string, listed bool) {
	value, listed = o.config.Data[names[vip]]
	return value, listed
}

func (o *objects) lists(vip netip.Addr) bool {
	_, listed := o.entry(vip)
	return listed
}

func (o *objects) vague() bool { return o.config.Data[vagueKey] != "" }

// cache is an agent's copy of the objects. It implements controller.Cluster.
type cache struct{ atomic.Pointer[objects] }

var servicePorts = []model.ServicePort{{Protocol: "TCP", Number: 80}}

func (*cache) Service(model.Name) (model.Service, bool) {
	return model.Service{Ports: servicePorts}, true
}
func (*cache) ServiceNames() []model.Name  { return services }
func (*cache) Records() []informers.Record { return nil }
func (c *cache) Nodes() []model.Node       { return c.Load().nodes }

func (c *cache) Slices(model.Name) []model.Slice {
	return []model.Slice{{Ports: servicePorts, Endpoints: []model.Endpoint{{Address: c.Load().pod, Ready: true}}}}
}

func (c *cache) VersionedConfigMap(model.Name) (model.ConfigMap, bool) { return c.Load().config, true }

// edit makes a new version of the objects, and sends it to the agents that can get it.
func (c *cluster) edit(change func(*objects)) {
	next := *c.objects
	next.config.Data, next.nodes = maps.Clone(next.config.Data), slices.Clone(next.nodes)
	if change(&next); !maps.Equal(next.config.Data, c.objects.config.Data) {
		next.config.Version++
	}
	c.objects = &next
	c.noteDeletions()
	for _, n := range c.nodes {
		c.after(c.delay(ms, 80*ms, n.index), n.watch)
	}
}

func (n *node) reachesAPI() bool { return n.online() && n.deaf+n.apiLost+n.apiDown == 0 }

// watch brings the agent's cache up to date, if it can.
func (n *node) watch() {
	a := n.agent
	if a == nil || !n.reachesAPI() || a.stopped() {
		return
	}
	last, next := a.cache.Load(), n.objects
	if last == next || last != nil && n.staleCache > 0 {
		return
	}
	if a.cache.Store(next); !next.vague() {
		a.cleanVersion = next.config.Version
	}
	for _, vip := range vips {
		a.sawDeleted[vip] = a.sawDeleted[vip] || !next.lists(vip)
	}
	for _, vip := range routedVIPs {
		a.sawDeleted[vip] = a.sawDeleted[vip] || !next.routes(vip)
	}
	n.unlocked(func() {
		if last == nil {
			a.controller.SetCluster("simulated", &a.cache)
			return
		}
		if last.config.Version != next.config.Version {
			a.controller.Notify(informers.Key{Kind: informers.KindConfigMap, Name: configMapName})
		}
		if !reflect.DeepEqual(last.nodes, next.nodes) {
			a.controller.Notify(informers.Key{Kind: informers.KindNode})
		}
		for _, name := range services {
			if last.pod != next.pod {
				a.controller.Notify(informers.Key{Kind: informers.KindEndpoints, Name: name})
			}
		}
	})
}

// ping is the agent's check on the API server, every 2 s. Its watches recover along with it.
func (a *agent) ping() {
	if a.dead {
		return
	}
	a.after(2*time.Second, a.ping)
	if a.stopped() {
		return
	}
	if a.answered = a.reachesAPI(); a.answered {
		a.misses = 0
		a.watch()
	} else if a.misses++; a.misses == 2 {
		a.unlocked(a.controller.UseLastGood)
	}
}
