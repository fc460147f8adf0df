// Package statusclient reaches running agents through the API server's proxy to their Pods.
package statusclient

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/rest"

	"github.com/lbctl/lbctl/internal/control"
	"github.com/lbctl/lbctl/internal/model/problem"
	"github.com/lbctl/lbctl/internal/model/status"
)

// Cluster is the agents whose Pods are in a namespace and match a selector.
type Cluster struct {
	Core                rest.Interface
	Namespace, Selector string
}

// ErrNoPods is in the error for a namespace that has none of them.
var ErrNoPods = errors.New("install lbctl, or pass --namespace or --selector")

// Pods lists the agents' Pods.
func (c Cluster) Pods(ctx context.Context) ([]corev1.Pod, error) {
	var pods corev1.PodList
	if err := c.Core.Get().Namespace(c.Namespace).Resource("pods").Param("labelSelector", c.Selector).Timeout(30 * time.Second).Do(ctx).Into(&pods); err != nil {
		return nil, fmt.Errorf("list lbctl's Pods: %w", err)
	}
	if len(pods.Items) == 0 {
		return nil, fmt.Errorf("no Pod in the namespace %s matches %s; %w", c.Namespace, c.Selector, ErrNoPods)
	}
	return pods.Items, nil
}

func (c Cluster) proxy(r *rest.Request, pod corev1.Pod, path ...string) *rest.Request {
	return r.Namespace(c.Namespace).Resource("pods").Name(fmt.Sprint(pod.Name, ":", httpPort(pod))).SubResource("proxy").Suffix(path...).MaxRetries(0)
}

// forEach calls do for several Pods at a time.
func forEach(pods []corev1.Pod, do func(int, corev1.Pod) error) error {
	var group errgroup.Group
	group.SetLimit(16)
	for i, pod := range pods {
		group.Go(func() error { return do(i, pod) })
	}
	return group.Wait()
}

func unreachable(pod corev1.Pod, err error) problem.Problem {
	p := problem.New(problem.AgentUnreachable, pod.Name, "check the Pod, and that the API server can reach its HTTP port (%v)", err)
	p.Node = pod.Spec.NodeName
	return p
}

// Status asks every agent.
func (c Cluster) Status(ctx context.Context, q status.Query) (status.Report, error) {
	pods, err := c.Pods(ctx)
	if err != nil {
		return status.Report{}, err
	}
	reports, private := make([]status.Report, len(pods)), make([]bool, len(pods))
	err = forEach(pods, func(i int, pod corev1.Pod) error {
		request := c.proxy(c.Core.Get(), pod, "status").Param("service", q.Service).Timeout(5*time.Second + time.Duration(min(len(q.Try), 1))*5*time.Second)
		for _, addr := range q.Try {
			request.Param("try", addr.String())
		}
		text, err := request.DoRaw(ctx)
		if apierrors.IsForbidden(err) {
			return errors.New("your account may not get pods/proxy in " + c.Namespace + "; grant it, or run this in an agent's Pod")
		} else if private[i] = apierrors.IsUnauthorized(err); err == nil {
			err = json.Unmarshal(text, &reports[i])
		}
		if err != nil {
			reports[i] = status.Report{Problems: []problem.Problem{unreachable(pod, err)}}
		}
		return nil
	})
	if err == nil && slices.Contains(private, true) {
		input, _ := json.Marshal(q) // plain data cannot fail
		err = c.posted(ctx, control.Request{Command: control.Status, Input: input}, func(key string) error {
			return forEach(pods, func(i int, pod corev1.Pod) error {
				if !private[i] {
					return nil
				}
				text, err := c.send(ctx, pod, control.Status, key)
				if reports[i] = (status.Report{}); apierrors.IsForbidden(err) {
					return err
				} else if err != nil || json.Unmarshal([]byte(text), &reports[i]) != nil {
					reports[i] = status.Report{Problems: []problem.Problem{unreachable(pod, err)}}
				}
				return nil
			})
		})
	}
	return status.Merge(reports), err
}

func httpPort(pod corev1.Pod) int32 {
	for _, c := range pod.Spec.Containers {
		for _, port := range c.Ports {
			if port.Name == "http" {
				return port.ContainerPort
			}
		}
	}
	return 9412
}
