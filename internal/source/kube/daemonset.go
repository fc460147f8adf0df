package kube

import (
	"context"
	"encoding/json"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/rest"

	"github.com/lbctl/lbctl/internal/model"
	"github.com/lbctl/lbctl/internal/model/problem"
)

// Uninstalled reports whether the DaemonSet is known to have been deleted. If the server
// will not say, it goes by what Follow has seen. A refusal alone proves nothing.
func (c *Cluster) Uninstalled(ctx context.Context) bool {
	if c.DaemonSet == (model.Name{}) {
		return false
	}
	deleted, err := c.getDaemonSet(ctx)
	if err == nil {
		return deleted
	}
	if !c.deleted.Load() {
		c.Logger.Warn("cannot tell whether the DaemonSet has gone, so forwarding stays in place; after an uninstall, run \"lbctl cleanup\" on this node", "error", err)
	}
	return c.deleted.Load()
}

// daemonSets asks for JSON, so that the program needs none of that API group's types.
func (c *Cluster) daemonSets(name ...string) *rest.Request {
	path := append([]string{"/apis/apps/v1/namespaces", c.DaemonSet.Namespace, "daemonsets"}, name...)
	return c.client.Core().Get().AbsPath(path...).SetHeader("Accept", "application/json").MaxRetries(0)
}

func (c *Cluster) getDaemonSet(ctx context.Context) (deleted bool, err error) {
	ctx, cancel := context.WithTimeout(ctx, 3*time.Second)
	defer cancel()
	text, err := c.daemonSets(c.DaemonSet.Name).DoRaw(ctx)
	if apierrors.IsNotFound(err) {
		return true, nil
	}
	var object metav1.PartialObjectMetadata
	if err == nil {
		err = json.Unmarshal(text, &object)
	}
	return object.DeletionTimestamp != nil, err
}

// watchDaemonSet exists because an uninstall deletes the agent's rights too, often before the
// agent stops. The server checks the rights of a watch only when it starts.
func (c *Cluster) watchDaemonSet(ctx context.Context) {
	const topic = "daemonset"
	remark := sync.OnceFunc(func() {
		c.Logger.Warn("this account may not watch its DaemonSet, so an uninstall cleans the node only if the DaemonSet goes before the RBAC; " + grant)
	})
	for pause := time.Duration(0); sleep(ctx, pause); {
		stream, err := c.daemonSets().Param("watch", "true").Param("fieldSelector", "metadata.name="+c.DaemonSet.Name).Stream(ctx)
		if pause = time.Second; err == nil {
			c.Problems.Set(topic)
			c.readDaemonSet(json.NewDecoder(stream))
			_ = stream.Close() // it has ended
		} else if apierrors.IsForbidden(err) {
			pause = 15 * time.Second
			if _, err := c.getDaemonSet(ctx); apierrors.IsForbidden(err) {
				c.Problems.Set(topic, problem.New(problem.AccessDenied, "daemonsets.apps "+c.DaemonSet.String(),
					"lbctl's account may not get and watch this, so an uninstall would not clean the node; %s", grant))
			} else if err == nil { // Earlier manifests grant no more.
				c.Problems.Set(topic)
				remark()
			}
		}
	}
}

func (c *Cluster) readDaemonSet(events *json.Decoder) {
	for {
		var event struct {
			Type   watch.EventType
			Object metav1.PartialObjectMetadata
		}
		if events.Decode(&event) != nil || event.Type == watch.Error {
			return
		}
		c.deleted.Store(event.Type == watch.Deleted || event.Object.DeletionTimestamp != nil)
	}
}
