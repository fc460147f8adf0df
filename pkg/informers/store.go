package informers

import (
	"context"
	"reflect"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/cache"
)

const bySubject = "subject"

// entry is a cached object, trimmed to the value that we read.
type entry[T any] struct {
	metav1.ObjectMeta
	// subject is what a change to the object concerns: the object itself, or
	// for an EndpointSlice its Service.
	subject Name
	value   T
}

// store is an informer whose cache holds trimmed objects.
type store[T any] struct {
	indexer    cache.Indexer
	controller cache.Controller
	*access
}

type apiObject interface {
	runtime.Object
	metav1.Object
}

// newStore calls notify for every change that alters a trimmed value. trim
// returns that value and the name of the subject.
func newStore[O apiObject, T any](source cache.ListerWatcher, access *access, example O, trim func(O) (T, string), notify func(Name)) *store[T] {
	touched := func(obj any) {
		if gone, ok := obj.(cache.DeletedFinalStateUnknown); ok {
			obj = gone.Obj
		}
		if e, ok := obj.(*entry[T]); ok {
			notify(e.subject)
		}
	}
	indexer, controller := cache.NewInformerWithOptions(cache.InformerOptions{
		ListerWatcher: source,
		ObjectType:    example,
		Transform: func(obj any) (any, error) {
			full, ok := obj.(O)
			if !ok { // client-go may pass an object through twice
				return obj, nil
			}
			value, subject := trim(full)
			meta := metav1.ObjectMeta{Namespace: full.GetNamespace(), Name: full.GetName(), UID: full.GetUID(), ResourceVersion: full.GetResourceVersion()}
			return &entry[T]{meta, Name{Namespace: meta.Namespace, Name: subject}, value}, nil
		},
		Indexers: cache.Indexers{bySubject: func(obj any) ([]string, error) {
			return []string{obj.(*entry[T]).subject.String()}, nil
		}},
		Handler: cache.ResourceEventHandlerFuncs{
			AddFunc:    touched,
			DeleteFunc: touched,
			UpdateFunc: func(oldObj, newObj any) {
				before, after := oldObj.(*entry[T]), newObj.(*entry[T])
				if before.subject != after.subject || !reflect.DeepEqual(before.value, after.value) {
					notify(before.subject)
					notify(after.subject)
				}
			},
		},
	})
	return &store[T]{indexer.(cache.Indexer), controller, access}
}

func (s *store[T]) start(ctx context.Context) { go s.controller.RunWithContext(ctx) }

// synced is closed once the store has read all its objects.
func (s *store[T]) synced() <-chan struct{} { return s.controller.HasSyncedChecker().Done() }

func (s *store[T]) subjects() (names []Name) {
	for _, obj := range s.indexer.List() {
		names = append(names, obj.(*entry[T]).subject)
	}
	return names
}

func (s *store[T]) about(subject Name) []T {
	objects, _ := s.indexer.ByIndex(bySubject, subject.String()) // fails only for an unknown index
	return values[T](objects)
}

func (s *store[T]) get(name Name) (value T, found bool) {
	if all := s.about(name); len(all) > 0 {
		return all[0], true
	}
	return value, false
}

func (s *store[T]) uid(name Name) string {
	if obj, found, _ := s.indexer.GetByKey(name.String()); found {
		return string(obj.(*entry[T]).UID)
	}
	return ""
}

func values[T any](objects []any) []T {
	out := make([]T, len(objects))
	for i, obj := range objects {
		out[i] = obj.(*entry[T]).value
	}
	return out
}
