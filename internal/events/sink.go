package events

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
)

// sink is a record.EventSink. client-go's own would link in every API group.
type sink struct {
	ctx     context.Context
	client  rest.Interface
	written func(*corev1.Event, error)
}

func (s sink) Create(e *corev1.Event) (*corev1.Event, error) {
	return s.send(s.client.Post().Body(e), e)
}

func (s sink) Update(e *corev1.Event) (*corev1.Event, error) {
	return s.send(s.client.Put().Name(e.Name).Body(e), e)
}

// Patch writes a new Event if it may not count up the old one. Earlier manifests allow only that.
func (s sink) Patch(e *corev1.Event, patch []byte) (*corev1.Event, error) {
	stored, err := s.do(s.client.Patch(types.StrategicMergePatchType).Name(e.Name).Body(patch), e)
	if apierrors.IsForbidden(err) {
		e = e.DeepCopy()
		e.Name, e.GenerateName, e.ResourceVersion = "", e.InvolvedObject.Name+"-", ""
		return s.Create(e)
	}
	s.written(e, err)
	return stored, err
}

func (s sink) send(request *rest.Request, e *corev1.Event) (*corev1.Event, error) {
	stored, err := s.do(request, e)
	s.written(e, err)
	return stored, err
}

func (s sink) do(request *rest.Request, e *corev1.Event) (*corev1.Event, error) {
	ctx, cancel := context.WithTimeout(s.ctx, 5*time.Second)
	defer cancel()
	stored := &corev1.Event{}
	return stored, request.Namespace(e.Namespace).Resource("events").Do(ctx).Into(stored)
}
