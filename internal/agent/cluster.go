package agent

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/url"
	"os"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/lbctl/lbctl/internal/controller"
	"github.com/lbctl/lbctl/internal/model"
	"github.com/lbctl/lbctl/internal/model/problem"
	"github.com/lbctl/lbctl/pkg/informers"
)

const (
	pingInterval, pingTimeout = 2 * time.Second, 2 * time.Second
	// syncPatience is how long a server that answers may take to fill the
	// caches before the last good state is served.
	syncPatience = 15 * time.Second
)

// cluster is the agent's tie to the API server.
type cluster struct {
	agent  *agent
	client *informers.Client
	host   string
	// watch has the options that depend on neither the server nor the controller.
	watch   informers.Options
	answers atomic.Bool
	cache   atomic.Pointer[informers.Cache] // nil until it has synced
}

func newCluster(a *agent) (*cluster, error) {
	config, err := restConfig(a.Kubeconfig, a.APIServer)
	if err != nil {
		return nil, err
	}
	config.UserAgent = "lbctl"
	config.Wrap(a.metrics.CountRequests)
	client, err := informers.NewClient(config)
	return &cluster{agent: a, client: client, host: config.Host, watch: informers.Options{Namespace: a.Namespace}}, err
}

func restConfig(kubeconfig, server string) (*rest.Config, error) {
	if kubeconfig == "" && server == "" {
		if config, err := rest.InClusterConfig(); !errors.Is(err, rest.ErrNotInCluster) {
			return config, err
		}
	}
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.ExplicitPath = kubeconfig
	config, err := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, &clientcmd.ConfigOverrides{ClusterInfo: clientcmdapi.Cluster{Server: server}}).ClientConfig()
	if clientcmd.IsEmptyConfig(err) {
		return nil, errors.New("no cluster to read: pass --kubeconfig, run in a Pod, or use --config alone")
	} else if err != nil {
		return nil, fmt.Errorf("--kubeconfig: %w", err)
	}
	return config, nil
}

func (c *cluster) inTouch() bool { return c.answers.Load() && c.cache.Load() != nil }

// follow feeds the controller, and keeps track of the server, until ctx ends.
func (c *cluster) follow(ctx context.Context, to *controller.Controller) {
	defer time.AfterFunc(syncPatience, to.UseLastGood).Stop()
	go func() {
		for {
			err := c.sync(ctx, to)
			if ctx.Err() != nil {
				return
			}
			if !c.answers.Load() { // the ping reports that
				c.agent.problems.Set("sync")
			} else {
				c.agent.problems.Report("sync", problem.APIUnreachable, c.host, err)
			}
			if err == nil || !sleep(ctx, time.Second) {
				return
			}
		}
	}()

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
			c.agent.problems.Set("api")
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
func (c *cluster) missed(failures int, err error, to *controller.Controller) {
	if failures < 2 {
		return
	}
	if failures == 2 {
		c.agent.problems.Set("api", problem.New(problem.APIUnreachable, c.host, "serving what was last known; check the API server and the route to it (%v)", err))
		to.UseLastGood()
	}
	if transport := new(url.Error); errors.As(err, &transport) {
		c.client.Reconnect()
	}
}

// sync starts the informers, and hands them over once they have read everything.
func (c *cluster) sync(ctx context.Context, to *controller.Controller) error {
	setup, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	id, selector, err := c.introduce(setup)
	if err != nil {
		return fmt.Errorf("%w; apply the RBAC in deploy/lbctl.yaml", err)
	}
	c.watch.NodeSelector, c.watch.Notify = selector, to.Notify
	cache, err := informers.Watch(ctx, c.client, c.watch)
	if err != nil {
		return err
	}
	if cache.FromEndpoints() {
		c.agent.logger.Warn("this account may not list EndpointSlices, so lbctl reads Endpoints, and does without Events and Leases; the RBAC in deploy/lbctl.yaml adds dual stack, pools and terminating pods")
	}
	c.agent.logger.Info("caches synced", "nodeSelector", selector.String())
	c.cache.Store(cache)
	to.SetCluster(id, cache)
	return nil
}

// introduce learns which cluster this is, and which of its nodes are neighbours.
func (c *cluster) introduce(ctx context.Context) (id string, selector labels.Selector, err error) {
	if c.agent.ClusterID == "" {
		if id, err = c.client.ClusterID(ctx); err != nil {
			return "", nil, err
		}
	}
	pod := ownPod()
	if c.agent.NodeSelector != "" || pod.Namespace == "" || pod.Name == "" {
		selector, err = labels.Parse(c.agent.NodeSelector)
		return id, selector, err
	}
	_, set, err := c.client.PlacementOf(ctx, pod)
	return id, labels.SelectorFromSet(set), err
}

// uninstalled reports whether the DaemonSet has been deleted, or with it the agent's rights.
func (c *cluster) uninstalled(daemonSet model.Name) bool {
	ctx, cancel := context.WithTimeout(context.Background(), 3*time.Second)
	defer cancel()
	text, err := c.client.Core().Get().AbsPath("/apis/apps/v1/namespaces", daemonSet.Namespace, "daemonsets", daemonSet.Name).
		SetHeader("Accept", "application/json").MaxRetries(0).DoRaw(ctx)
	var object metav1.PartialObjectMetadata
	return apierrors.IsNotFound(err) || apierrors.IsForbidden(err) || apierrors.IsUnauthorized(err) ||
		err == nil && json.Unmarshal(text, &object) == nil && object.DeletionTimestamp != nil
}

func ownPod() model.Name {
	return model.Name{Namespace: os.Getenv("POD_NAMESPACE"), Name: os.Getenv("POD_NAME")}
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
