package ipam

import (
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"

	"github.com/lbctl/lbctl/internal/model"
	"github.com/lbctl/lbctl/pkg/informers"
)

// api is the store on a real API server.
type api struct {
	*informers.Client
	name   model.Name // of the ledger
	node   string
	logger *slog.Logger
}

// put creates an object that has no resource version, and otherwise replaces it
// if that version is still current.
func put(ctx context.Context, group rest.Interface, resource string, object metav1.Object) rest.Result {
	request := group.Post()
	if object.GetResourceVersion() != "" {
		request = group.Put().Name(object.GetName())
	}
	return request.Namespace(object.GetNamespace()).Resource(resource).Body(object).Do(ctx)
}

func (a api) ledger(ctx context.Context) (Ledger, string, error) {
	var object corev1.ConfigMap
	err := a.Core().Get().Namespace(a.name.Namespace).Resource("configmaps").Name(a.name.Name).Do(ctx).Into(&object)
	if apierrors.IsNotFound(err) {
		return nil, "", nil
	}
	var ledger Ledger
	if err == nil {
		ledger, err = Decode(object.Data)
	}
	if err != nil {
		return nil, "", fmt.Errorf("read ConfigMap %s: %w", a.name, err)
	}
	return ledger, object.ResourceVersion, nil
}

func (a api) swap(ctx context.Context, next Ledger, version string) error {
	meta := metav1.ObjectMeta{Namespace: a.name.Namespace, Name: a.name.Name, ResourceVersion: version}
	return put(ctx, a.Core(), "configmaps", &corev1.ConfigMap{ObjectMeta: meta, Data: next.encode()}).Error()
}

func (a api) publish(ctx context.Context, u update) error {
	var ingress []corev1.LoadBalancerIngress
	for _, addr := range u.addresses {
		mode := corev1.LoadBalancerIPModeProxy // With the other, kube-proxy captures the address.
		if slices.Contains(u.delegated, addr) {
			mode = corev1.LoadBalancerIPModeVIP
		}
		ingress = append(ingress, corev1.LoadBalancerIngress{IP: addr.String(), IPMode: &mode})
	}
	conditions := map[string]any{}
	for _, old := range u.Conditions {
		conditions[old.Type] = map[string]string{"type": old.Type, "$patch": "delete"}
	}
	for _, c := range u.conditions {
		c.LastTransitionTime = metav1.Now()
		if old, found := conditionOf(u.Record, c.Type); found && old.Status == c.Status {
			c.LastTransitionTime = old.LastTransitionTime
		}
		conditions[c.Type] = c
	}
	patch, err := json.Marshal(map[string]any{
		"metadata": map[string]string{"resourceVersion": u.ResourceVersion},
		"status":   map[string]any{"loadBalancer": map[string]any{"ingress": ingress}, "conditions": slices.Collect(maps.Values(conditions))},
	})
	if err != nil {
		return err
	}
	err = a.Core().Patch(types.StrategicMergePatchType).Namespace(u.Name.Namespace).Resource("services").Name(u.Name.Name).
		SubResource("status").Body(patch).Do(ctx).Error()
	if apierrors.IsNotFound(err) {
		return nil
	}
	for _, c := range u.conditions {
		if err == nil && c.Type != electionCondition {
			err = a.announce(ctx, u.Record, c)
		}
	}
	return err
}

func (a api) namespaces(ctx context.Context) (map[string]labels.Set, error) {
	var list corev1.NamespaceList
	if err := a.Core().Get().Resource("namespaces").Do(ctx).Into(&list); err != nil {
		return nil, fmt.Errorf("read the labels of the namespaces: %w", err)
	}
	sets := map[string]labels.Set{}
	for _, namespace := range list.Items {
		sets[namespace.Name] = namespace.Labels
	}
	return sets, nil
}

// announce writes an Event, if the condition is news.
func (a api) announce(ctx context.Context, r informers.Record, c metav1.Condition) error {
	if old, _ := conditionOf(r, c.Type); old.Reason == c.Reason && old.Message == c.Message {
		return nil
	}
	if c.Status != metav1.ConditionTrue {
		a.logger.Warn(c.Message, "code", c.Reason, "subject", r.Name)
	}
	return a.Announce(ctx, informers.Event{
		About: informers.Key{Kind: informers.KindService, Name: r.Name}, UID: r.UID, Node: a.node, Reason: c.Reason, Message: c.Message, Warning: c.Status != metav1.ConditionTrue,
	})
}
