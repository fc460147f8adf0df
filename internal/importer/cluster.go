package importer

import (
	"context"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/rest"
)

const clusterName = "the cluster"

// ReadCluster takes in the objects of a cluster. It writes nothing there.
func (im *Importer) ReadCluster(ctx context.Context, client rest.Interface) error {
	for _, list := range []struct{ path, only string }{
		{path: "/apis/metallb.io/v1beta1/ipaddresspools"},
		{path: "/apis/metallb.io/v1beta1/l2advertisements"},
		{path: "/apis/metallb.io/v1beta1/bgpadvertisements"},
		{path: "/apis/metallb.io/v1beta2/bgppeers"},
		{path: "/apis/metallb.io/v1beta1/bfdprofiles"},
		{path: "/apis/metallb.io/v1beta1/communities"},
		{"/api/v1/configmaps", "metadata.name=config"},
		{"/api/v1/configmaps", "metadata.name=metallb"},
		{"/api/v1/configmaps", "metadata.name=metallb-config"},
		{"/api/v1/configmaps", "metadata.name=kubevip"},
		{path: "/api/v1/namespaces/kube-system/pods"},
		{path: "/api/v1/services"},
	} {
		data, err := client.Get().AbsPath(list.path).Param("fieldSelector", list.only).SetHeader("Accept", "application/json").Do(ctx).Raw()
		if apierrors.IsNotFound(err) { // MetalLB's resources are not installed.
			continue
		} else if err != nil {
			return fmt.Errorf("list %s: %w; use a kubeconfig that may, or give the manifests as files", list.path, err)
		}
		if err := im.Read(clusterName, data); err != nil {
			return err
		}
	}
	return nil
}
