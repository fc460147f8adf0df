package kube

import (
	"context"
	"encoding/json"
	"slices"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/rest"

	"github.com/lbctl/lbctl/internal/model"
	"github.com/lbctl/lbctl/internal/model/problem"
)

// replaceTime is how long a deleted DaemonSet may take to be made anew, as by "kubectl replace --force".
const replaceTime = 10 * time.Second

// daemonSet is what is read of one.
type daemonSet struct {
	metav1.ObjectMeta `json:"metadata"`
	Spec              struct {
		Template struct {
			Spec struct{ NodeSelector map[string]string }
		}
	}
	deleted bool
}

// Leaves reports whether the agent is known to be the last on its node: the DaemonSet has been deleted with its Pods, or
// no longer selects the node. If the server will not say, it goes by what Follow has seen. A refusal alone proves nothing.
func (c *Cluster) Leaves(ctx context.Context, self model.Node) bool {
	if c.DaemonSet == (model.Name{}) {
		return false
	}
	for deadline := time.Now().Add(replaceTime); ; {
		err := c.getDaemonSet(ctx)
		last := c.daemonSet.Load()
		if err != nil && (last == nil || !last.deleted) {
			c.Logger.Warn("cannot tell whether the DaemonSet has gone, so forwarding stays in place; after an uninstall, run \"lbctl cleanup\" on this node", "error", err)
			return false
		}
		switch {
		case last == nil || slices.Contains(last.Finalizers, metav1.FinalizerOrphanDependents): // Its Pods are meant to go on.
			return false
		case !last.deleted:
			return self.Name != "" && !labels.SelectorFromSet(last.Spec.Template.Spec.NodeSelector).Matches(labels.Set(self.Labels))
		case time.Now().After(deadline) || !sleep(ctx, time.Second):
			return true
		}
	}
}

// saw notes the DaemonSet as it is. Once it is being deleted, how that began counts.
func (c *Cluster) saw(object *daemonSet, gone bool) {
	last := c.daemonSet.Load()
	if object.deleted = gone || object.DeletionTimestamp != nil; !object.deleted || last == nil || !last.deleted {
		c.daemonSet.Store(object)
	}
}

// daemonSets asks for JSON, so that the program needs none of that API group's types.
func (c *Cluster) daemonSets(name ...string) *rest.Request {
	path := append([]string{"/apis/apps/v1/namespaces", c.DaemonSet.Namespace, "daemonsets"}, name...)
	return c.client.Core().Get().AbsPath(path...).SetHeader("Accept", "application/json").MaxRetries(0)
}

func (c *Cluster) getDaemonSet(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, 3*time.Second)
	defer cancel()
	text, err := c.daemonSets(c.DaemonSet.Name).DoRaw(ctx)
	var object daemonSet
	if apierrors.IsNotFound(err) {
		if c.daemonSet.Load() != nil { // One that this agent has never seen had left it an orphan.
			c.saw(&object, true)
		}
		return nil
	}
	if err == nil {
		err = json.Unmarshal(text, &object)
	}
	if err == nil {
		c.saw(&object, false)
	}
	return err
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
			if err := c.getDaemonSet(ctx); apierrors.IsForbidden(err) {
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
			Object daemonSet
		}
		if events.Decode(&event) != nil || event.Type == watch.Error {
			return
		}
		c.saw(&event.Object, event.Type == watch.Deleted)
	}
}
