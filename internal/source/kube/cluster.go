package kube

import (
	"context"
	"errors"
	"log/slog"
	"net/url"
	"sync"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/rest"

	"github.com/lbctl/lbctl/internal/model"
	"github.com/lbctl/lbctl/internal/model/problem"
	"github.com/lbctl/lbctl/pkg/informers"
)

const (
	pingInterval, pingTimeout = 2 * time.Second, 2 * time.Second
	requestTimeout            = 10 * time.Second
	// syncPatience is how long a server that answers may take to fill the
	// caches before the last good state is served.
	syncPatience = 15 * time.Second
)

// Options say what a Cluster reads.
type Options struct {
	// Watch needs no NodeSelector and no callbacks.
	Watch informers.Options
	// ClusterID, if empty, is read from the cluster.
	ClusterID string
	// NodeSelector, if empty, is read from the Pod, if that is set.
	NodeSelector string
	Pod          model.Name
	// DaemonSet, if set, is the one that Leaves looks for.
	DaemonSet model.Name
	// OldAccount means that the account is a predecessor's. That it lacks what lbctl can do without is no problem.
	OldAccount bool

	Logger   *slog.Logger
	Problems *problem.Board
}

// Consumer is what a Cluster feeds. Its functions must not block.
type Consumer struct {
	// Synced hands over the cache, once all of it has been read.
	Synced func(clusterID string, cache *informers.Cache)
	// Changed names each change of the cache.
	Changed func(informers.Key)
	// Unavailable says that Synced may be long in coming.
	Unavailable func()
}

// Cluster is the agent's tie to the API server. It is safe for concurrent use.
type Cluster struct {
	Options
	client *informers.Client
	host   string

	following, answers atomic.Bool
	starved            atomic.Bool                     // the cache is refused something that it needs
	cache              atomic.Pointer[informers.Cache] // nil until it has synced
	daemonSet          atomic.Pointer[daemonSet]       // as it was last seen
}

// New returns a Cluster. It does not contact the server.
func New(config *rest.Config, o Options) (*Cluster, error) {
	client, err := informers.NewClient(config)
	return &Cluster{Options: o, client: client, host: config.Host}, err
}

// Client returns the connection, for those who write.
func (c *Cluster) Client() *informers.Client { return c.client }

// InTouch reports whether the cache is following the cluster.
func (c *Cluster) InTouch() bool {
	return c.answers.Load() && !c.starved.Load() && c.cache.Load() != nil
}

// UID returns that of a cached object, or "" if there is none or the server does not answer.
func (c *Cluster) UID(key informers.Key) string {
	if cache := c.cache.Load(); cache != nil && c.answers.Load() {
		return cache.UID(key)
	}
	return ""
}

// Follow feeds the consumer, and keeps track of the server, until ctx ends.
func (c *Cluster) Follow(ctx context.Context, to Consumer) {
	defer time.AfterFunc(syncPatience, to.Unavailable).Stop()
	c.following.Store(true)
	var loops sync.WaitGroup
	defer loops.Wait()
	loops.Go(func() { c.sync(ctx, to) })
	if c.DaemonSet != (model.Name{}) {
		loops.Go(func() { c.watchDaemonSet(ctx) })
	}
	c.ping(ctx, to)
}

func (c *Cluster) ping(ctx context.Context, to Consumer) {
	for failures := 0; ; {
		attempt, cancel := context.WithTimeout(ctx, pingTimeout)
		err := c.client.Ping(attempt)
		cancel()
		if ctx.Err() != nil {
			return
		}
		c.answers.Store(err == nil)
		pause := pingInterval
		if err == nil {
			failures = 0
			c.Problems.Set("api")
		} else {
			failures, pause = failures+1, pingInterval/2
			c.missed(failures, err, to)
		}
		if !sleep(ctx, pause) {
			return
		}
	}
}

// missed acts on failed pings, from the second in a row: one may be a hiccup.
func (c *Cluster) missed(failures int, err error, to Consumer) {
	if failures < 2 {
		return
	}
	if failures == 2 {
		cure := "check the API server and the route to it"
		if apierrors.IsUnauthorized(err) {
			cure = "the API server rejects lbctl's credentials, so check its ServiceAccount or kubeconfig"
		}
		c.Problems.Set("api", problem.New(problem.APIUnreachable, c.host, "serving what was last known; %s (%v)", cure, err))
		to.Unavailable()
	}
	if transport := new(url.Error); errors.As(err, &transport) {
		c.client.Reconnect()
	}
}

// sync starts the informers, and hands them over once they have read everything.
func (c *Cluster) sync(ctx context.Context, to Consumer) {
	id, watch := c.ClusterID, c.Watch
	if id == "" && !c.insist(ctx, "namespaces kube-system", "or pass --cluster-id", func(ctx context.Context) (err error) {
		id, err = c.client.ClusterID(ctx)
		return err
	}) {
		return
	}
	watch.NodeSelector, _ = labels.Parse(c.NodeSelector) // the flag has been checked
	if c.NodeSelector == "" && c.Pod.Namespace != "" && c.Pod.Name != "" {
		_, selector, found := c.placement(ctx, "--node-selector")
		if !found {
			return
		}
		watch.NodeSelector = labels.SelectorFromSet(selector)
	}
	watch.Notify, watch.OnDenied = to.Changed, c.denied
	cache, err := informers.Watch(ctx, c.client, watch)
	if err != nil { // ctx has ended
		return
	}
	if cache.FromEndpoints() {
		c.Logger.Warn("this account may not list EndpointSlices, so lbctl reads Endpoints until it may; the RBAC in deploy/lbctl.yaml adds dual stack, pools, Events and terminating pods")
	}
	c.Logger.Info("caches synced", "nodeSelector", watch.NodeSelector.String())
	c.cache.Store(cache)
	to.Synced(id, cache)
}

// FindNode asks the agent's Pod for its node. It reports false if ctx ends first.
func (c *Cluster) FindNode(ctx context.Context) (node string, found bool) {
	node, _, found = c.placement(ctx, "--node-name")
	return node, found
}

func (c *Cluster) placement(ctx context.Context, flag string) (node string, selector map[string]string, found bool) {
	found = c.insist(ctx, "pods "+c.Pod.String(), "check POD_NAME and POD_NAMESPACE, or pass "+flag, func(ctx context.Context) (err error) {
		node, selector, err = c.client.PlacementOf(ctx, c.Pod)
		return err
	})
	return node, selector, found
}

// insist repeats a request for an object until it succeeds, and meanwhile keeps a problem
// on the board. It reports false if ctx ends first.
func (c *Cluster) insist(ctx context.Context, object, cure string, get func(context.Context) error) bool {
	defer c.Problems.Set("sync")
	for {
		attempt, cancel := context.WithTimeout(ctx, requestTimeout)
		err := get(attempt)
		cancel()
		switch {
		case err == nil || ctx.Err() != nil:
			return err == nil
		case apierrors.IsForbidden(err):
			c.Problems.Set("sync", problem.New(problem.AccessDenied, object, "lbctl's account may not get it; %s, %s", grant, cure))
		case c.following.Load() && !c.answers.Load(): // the ping reports that
			c.Problems.Set("sync")
		default:
			c.Problems.Set("sync", problem.New(problem.APIUnreachable, c.host, "%v; check the API server, %s", err, cure))
		}
		if !sleep(ctx, time.Second) {
			return false
		}
	}
}

const grant = "grant that as deploy/lbctl.yaml does"

// denied puts what the informers are refused on the board.
func (c *Cluster) denied(denials []informers.Denial) {
	var problems []problem.Problem
	starved := false
	for _, d := range denials {
		object := d.Resource.String()
		if d.Name != "" {
			object += " " + d.Namespace + "/" + d.Name
		} else if d.Namespace != "" {
			object += " in " + d.Namespace
		}
		if starved = starved || !d.Optional; !d.Optional || !c.OldAccount {
			problems = append(problems, problem.New(problem.AccessDenied, object, "lbctl's account may not list and watch this; %s, which needs no restart", grant))
		}
	}
	c.starved.Store(starved)
	c.Problems.Set("rights", problems...)
}

// sleep reports whether d passed before ctx ended.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}
