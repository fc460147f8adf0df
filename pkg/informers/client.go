package informers

import (
	"context"
	"errors"
	"fmt"
	"net"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/connrotation"
)

// Client is a connection to an API server. It knows only the API groups that
// lbctl needs, which keeps the program small.
type Client struct {
	core, discovery, coordination *rest.RESTClient
	dialer                        *connrotation.Dialer
	parameters                    runtime.ParameterCodec
}

// NewClient returns a Client. It does not contact the server.
func NewClient(config *rest.Config) (*Client, error) {
	scheme := runtime.NewScheme()
	if err := errors.Join(corev1.AddToScheme(scheme), discoveryv1.AddToScheme(scheme), coordinationv1.AddToScheme(scheme)); err != nil {
		return nil, err
	}
	c := &Client{
		dialer:     connrotation.NewDialer((&net.Dialer{Timeout: 5 * time.Second}).DialContext),
		parameters: runtime.NewParameterCodec(scheme),
	}
	config = rest.CopyConfig(config)
	config.Dial = c.dialer.DialContext
	config.WarningHandler = rest.NoWarnings{} // of Endpoints, which a Cache reports itself
	config.QPS = -1                           // the callers pace themselves
	config.ContentType = runtime.ContentTypeProtobuf
	config.NegotiatedSerializer = serializer.NewCodecFactory(scheme).WithoutConversion()
	httpClient, err := rest.HTTPClientFor(config)
	if err != nil {
		return nil, err
	}
	forGroup := func(path string, version schema.GroupVersion) (*rest.RESTClient, error) {
		config.APIPath, config.GroupVersion = path, &version
		return rest.RESTClientForConfigAndClient(config, httpClient)
	}
	if c.core, err = forGroup("/api", corev1.SchemeGroupVersion); err != nil {
		return nil, err
	}
	if c.coordination, err = forGroup("/apis", coordinationv1.SchemeGroupVersion); err != nil {
		return nil, err
	}
	c.discovery, err = forGroup("/apis", discoveryv1.SchemeGroupVersion)
	return c, err
}

// Core returns the client of the core API group.
func (c *Client) Core() rest.Interface { return c.core }

// Coordination returns the client of the API group that has Leases.
func (c *Client) Coordination() rest.Interface { return c.coordination }

// Ping checks that the server answers and can serve, before ctx ends.
func (c *Client) Ping(ctx context.Context) error {
	err := c.core.Get().AbsPath("/readyz").MaxRetries(0).Do(ctx).Error()
	if apierrors.IsForbidden(err) { // a hardened server, but one that answers
		return nil
	}
	// It is not ready while any one of its checks fails, though most have no bearing on reads.
	if apierrors.IsInternalError(err) && c.core.Get().Namespace(metav1.NamespaceDefault).Resource("services").Param("limit", "1").MaxRetries(0).Do(ctx).Error() == nil {
		return nil
	}
	return err
}

// Reconnect closes every connection, so that the watches start over. On a path
// that has gone silent they would take most of a minute to notice.
func (c *Client) Reconnect() { c.dialer.CloseAll() }

// ClusterID returns the UID of the kube-system namespace, which tells one
// cluster from another.
func (c *Client) ClusterID(ctx context.Context) (string, error) {
	var namespace corev1.Namespace
	if err := c.core.Get().Resource("namespaces").Name(metav1.NamespaceSystem).Do(ctx).Into(&namespace); err != nil {
		return "", fmt.Errorf("read the cluster's identity: %w", err)
	}
	return string(namespace.UID), nil
}

// PlacementOf returns the node and the nodeSelector of a Pod.
func (c *Client) PlacementOf(ctx context.Context, name Name) (node string, selector map[string]string, err error) {
	var pod corev1.Pod
	if err := c.core.Get().Namespace(name.Namespace).Resource("pods").Name(name.Name).Do(ctx).Into(&pod); err != nil {
		return "", nil, fmt.Errorf("read Pod %s: %w", name, err)
	}
	return pod.Spec.NodeName, pod.Spec.NodeSelector, nil
}

// source lists and watches the objects that match the selectors in only. It notes in access what the server refuses.
func (c *Client) source(group *rest.RESTClient, access *access, only metav1.ListOptions) cache.ListerWatcher {
	resource, namespace := access.Resource.Resource, access.Namespace
	request := func(o metav1.ListOptions) *rest.Request {
		o.LabelSelector, o.FieldSelector = only.LabelSelector, only.FieldSelector
		return group.Get().NamespaceIfScoped(namespace, namespace != "").Resource(resource).
			VersionedParams(&o, c.parameters).MaxRetries(0)
	}
	return &cache.ListWatch{
		ListWithContextFunc: func(ctx context.Context, o metav1.ListOptions) (runtime.Object, error) {
			// Asking again here finds a new right sooner than client-go's back-off would, and logs nothing.
			for pause := time.Second; ; pause = min(2*pause, 10*time.Second) {
				list, err := whenUp(ctx, c, func() (runtime.Object, error) { return request(o).Do(ctx).Get() })
				if access.note(&access.noList, err); !apierrors.IsForbidden(err) {
					return list, err
				}
				select {
				case <-ctx.Done():
					return nil, ctx.Err()
				case <-time.After(pause):
				}
			}
		},
		WatchFuncWithContext: func(ctx context.Context, o metav1.ListOptions) (watch.Interface, error) {
			o.Watch = true
			stream, err := whenUp(ctx, c, func() (watch.Interface, error) { return request(o).Watch(ctx) })
			access.note(&access.noWatch, err)
			return stream, err
		},
	}
}

// whenUp makes a request once the server is ready. Failing during an outage
// would grow client-go's back-off to half a minute or more, and the informers
// would sleep that long past the server's return.
func whenUp[T any](ctx context.Context, c *Client, request func() (T, error)) (result T, err error) {
	for {
		attempt, cancel := context.WithTimeout(ctx, 3*time.Second)
		err = c.Ping(attempt)
		cancel()
		if err == nil || apierrors.IsUnauthorized(err) {
			return request()
		}
		select {
		case <-ctx.Done():
			return result, ctx.Err()
		case <-time.After(time.Second):
		}
	}
}
