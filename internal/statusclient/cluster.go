// Package statusclient asks running agents for their status.
package statusclient

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/lbctl/lbctl/internal/model/problem"
	"github.com/lbctl/lbctl/internal/model/status"
	"github.com/lbctl/lbctl/pkg/informers"
)

// OfCluster asks every agent, through the API server's proxy to its Pod.
func OfCluster(ctx context.Context, client *informers.Client, namespace, selector string) (status.Report, error) {
	var pods corev1.PodList
	if err := client.Core().Get().Namespace(namespace).Resource("pods").Param("labelSelector", selector).Timeout(30 * time.Second).Do(ctx).Into(&pods); err != nil {
		return status.Report{}, fmt.Errorf("list lbctl's Pods: %w", err)
	}
	if len(pods.Items) == 0 {
		return status.Report{}, fmt.Errorf("no Pod in the namespace %s matches %s; install lbctl, or pass --namespace or --selector", namespace, selector)
	}
	var group errgroup.Group
	group.SetLimit(16)
	reports := make([]status.Report, len(pods.Items))
	for i, pod := range pods.Items {
		group.Go(func() error {
			text, err := client.Core().Get().Namespace(namespace).Resource("pods").Name(fmt.Sprint(pod.Name, ":", httpPort(pod))).
				SubResource("proxy").Suffix("status").Timeout(5 * time.Second).MaxRetries(0).DoRaw(ctx)
			if apierrors.IsForbidden(err) {
				return errors.New("your account may not get pods/proxy in " + namespace + "; grant it, or run this in an agent's Pod")
			} else if err == nil {
				err = json.Unmarshal(text, &reports[i])
			}
			if err != nil {
				p := problem.New(problem.AgentUnreachable, pod.Name, "check the Pod, and that the API server can reach its HTTP port (%v)", err)
				p.Node = pod.Spec.NodeName
				reports[i] = status.Report{Problems: []problem.Problem{p}}
			}
			return nil
		})
	}
	err := group.Wait()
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
