package informers

import (
	"cmp"
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// Event is news of a Service or a ConfigMap.
type Event struct {
	About Key
	UID   string
	// Node is where it was noticed.
	Node, Reason, Message string
	Warning               bool
	// At is zero for now.
	At time.Time
}

// Announce writes an Event.
func (c *Client) Announce(ctx context.Context, e Event) error {
	name, at := e.About.Name, metav1.NewTime(cmp.Or(e.At, time.Now()))
	event := &corev1.Event{
		ObjectMeta:     metav1.ObjectMeta{Namespace: name.Namespace, GenerateName: name.Name + "-"},
		InvolvedObject: corev1.ObjectReference{APIVersion: "v1", Kind: string(e.About.Kind), Namespace: name.Namespace, Name: name.Name, UID: types.UID(e.UID)},
		Type:           map[bool]string{false: corev1.EventTypeNormal, true: corev1.EventTypeWarning}[e.Warning], Reason: e.Reason, Message: e.Message,
		Source:         corev1.EventSource{Component: "lbctl", Host: e.Node},
		FirstTimestamp: at, LastTimestamp: at, Count: 1,
	}
	return c.core.Post().Namespace(name.Namespace).Resource("events").Body(event).Do(ctx).Error()
}
