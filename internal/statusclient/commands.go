package statusclient

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/lbctl/lbctl/internal/control"
	"github.com/lbctl/lbctl/internal/doctor"
)

// Node returns the Asker of a node's agent. With "", that is the first agent that answers.
func (c Cluster) Node(name string) control.Asker {
	return func(ctx context.Context, command control.Command, input []byte) (text string, err error) {
		pods, err := c.Pods(ctx)
		if err != nil {
			return "", err
		}
		if pods = slices.DeleteFunc(pods, func(pod corev1.Pod) bool { return name != "" && pod.Spec.NodeName != name }); len(pods) == 0 {
			return "", fmt.Errorf("no Pod of lbctl is on a node %q; \"status -o wide\" lists the nodes", name)
		}
		err = c.posted(ctx, control.Request{Node: name, Command: command, Input: input}, func(key string) (err error) {
			for _, pod := range pods {
				if text, err = c.send(ctx, pod, command, key); !errors.Is(err, errNoAnswer) {
					break
				}
			}
			return err
		})
		return text, err
	}
}

// Checkup has every agent examine its node.
func (c Cluster) Checkup(ctx context.Context) ([]doctor.Check, error) {
	pods, err := c.Pods(ctx)
	if err != nil {
		return nil, err
	}
	nodes := make([]doctor.Examined, len(pods))
	err = c.posted(ctx, control.Request{Command: control.Checkup}, func(key string) error {
		return forEach(pods, func(i int, pod corev1.Pod) error {
			nodes[i].Node = pod.Spec.NodeName
			text, err := c.send(ctx, pod, control.Checkup, key)
			if apierrors.IsForbidden(err) {
				return err
			} else if err != nil || json.Unmarshal([]byte(text), &nodes[i].Checks) != nil {
				nodes[i].Checks = doctor.Failed(unreachable(pod, err))
			}
			return nil
		})
	})
	return doctor.Merge(nodes), err
}

// posted has a Request in its ConfigMap while use runs.
func (c Cluster) posted(ctx context.Context, request control.Request, use func(key string) error) error {
	name, key := request.Command.ConfigMap(), rand.Text()
	set := func(ctx context.Context, value any) error {
		patch, _ := json.Marshal(map[string]any{"data": map[string]any{key: value}}) // plain data cannot fail
		return c.Core.Patch(types.MergePatchType).Namespace(c.Namespace).Resource("configmaps").Name(name).Body(patch).Timeout(30 * time.Second).Do(ctx).Error()
	}
	request.Expires = time.Now().Add(10 * time.Minute)
	text, _ := json.Marshal(request)
	err := set(ctx, string(text))
	if apierrors.IsNotFound(err) {
		created := c.Core.Post().Namespace(c.Namespace).Resource("configmaps").Body(&corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: name}}).Do(ctx).Error()
		if err = created; err == nil || apierrors.IsAlreadyExists(err) {
			err = set(ctx, string(text))
		}
	}
	if err != nil {
		return fmt.Errorf("write the request to the ConfigMap %s/%s: %w", c.Namespace, name, err)
	}
	defer func() { _ = set(context.WithoutCancel(ctx), nil) }() // Only those who can read it could use it again.
	return use(key)
}

var errNoAnswer = errors.New("does not answer")

func (c Cluster) send(ctx context.Context, pod corev1.Pod, command control.Command, key string) (string, error) {
	body, err := c.proxy(c.Core.Post(), pod, "requests", string(command), key).Timeout(30 * time.Second).DoRaw(ctx)
	text := strings.TrimSpace(string(body))
	switch {
	case err == nil:
		return text, nil
	case apierrors.IsForbidden(err):
		return "", fmt.Errorf("your account must be able to create pods/proxy in %s: %w", c.Namespace, err)
	case apierrors.IsNotFound(err) || apierrors.IsMethodNotSupported(err):
		return "", fmt.Errorf("the agent on %s %w to commands from afar; upgrade it, or run this in its Pod", pod.Spec.NodeName, errNoAnswer)
	case text != "" && apierrors.IsServiceUnavailable(err) && !strings.Contains(text, "error trying to reach service"): // These are the agent's own words.
		return "", errors.New(text)
	}
	return "", fmt.Errorf("the agent on %s %w; check its Pod (%w)", pod.Spec.NodeName, errNoAnswer, err)
}
