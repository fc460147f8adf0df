package agent

import (
	"context"
	"net/netip"
	"os"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/lbctl/lbctl/internal/config"
	"github.com/lbctl/lbctl/internal/control"
	"github.com/lbctl/lbctl/internal/events"
	"github.com/lbctl/lbctl/internal/history"
	"github.com/lbctl/lbctl/internal/model"
	"github.com/lbctl/lbctl/internal/source/kube"
	"github.com/lbctl/lbctl/pkg/informers"
)

// connect makes the tie to the API server. watch needs no namespace and no ConfigMaps.
func (a *agent) connect(watch informers.Options, oldAccount bool) error {
	rest, err := kube.RESTConfig(a.Kubeconfig, a.APIServer)
	if err != nil {
		return err
	}
	rest.UserAgent = "lbctl"
	rest.Wrap(a.metrics.CountRequests)
	if watch.Namespace = a.Namespace; a.ConfigMap != "" {
		watch.ConfigMaps = append(watch.ConfigMaps, a.configMap())
	}
	if a.servesPools() && !oldAccount {
		watch.ConfigMaps = append(watch.ConfigMaps, a.ledger())
	}
	daemonSet, _ := config.ParseName(a.DaemonSet) // zero if there is none
	a.cluster, err = kube.New(rest, kube.Options{
		Watch: watch, ClusterID: a.ClusterID, NodeSelector: a.NodeSelector, DaemonSet: daemonSet, OldAccount: oldAccount,
		Pod:    model.Name{Namespace: os.Getenv("POD_NAMESPACE"), Name: os.Getenv("POD_NAME")},
		Logger: a.logger, Problems: a.problems,
	})
	return err
}

func (a *agent) followCluster(ctx context.Context) {
	a.cluster.Follow(ctx, kube.Consumer{
		Synced:  func(id string, cache *informers.Cache) { a.controller.SetCluster(id, cache) },
		Changed: a.controller.Notify, Unavailable: a.controller.UseLastGood,
	})
}

// assembleHistory comes after the announcer.
func (a *agent) assembleHistory() {
	a.history = &history.Recorder{
		Node: a.NodeName, Services: a.controller.ServicesOf, Tell: func(model.Name, string, string) {},
		Drained: a.announcer.Drained, Routing: a.announcer.BGP.Routing, Logger: a.logger,
	}
	if a.cluster != nil && a.KeepalivedVIP == nil {
		a.events = &events.Writer{
			Node: a.NodeName, ConfigMap: a.configMap(), Write: a.cluster.Client().Announce, UID: a.cluster.UID, InTouch: a.cluster.InTouch,
			Speaks: a.announcer.Speaks, Problems: a.problems, Logger: a.logger,
		}
		a.history.Tell = a.events.Tell
	}
}

func (a *agent) publishHolders(ctx context.Context) {
	holders := history.Holders{Core: a.cluster.Client().Core(), Name: model.Name{Namespace: a.ledger().Namespace, Name: "lbctl-holders"}, Logger: a.logger}
	holders.Current = func() map[netip.Addr][]string {
		if !a.announcer.Speaks() || !a.cluster.InTouch() {
			return nil
		}
		all := map[netip.Addr][]string{}
		for addr, group := range a.announcer.Groups() {
			all[addr] = group.Holders
		}
		return all
	}
	holders.Run(ctx)
}

// makeMailboxes creates the ConfigMaps of requests, since RBAC cannot let a viewer create just those.
func (a *agent) makeMailboxes(ctx context.Context) {
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		for _, command := range []control.Command{control.Status, control.Drain} {
			if !a.announcer.Speaks() || !a.cluster.InTouch() {
				return
			}
			if _, err := a.readConfigMap(ctx, command.ConfigMap()); apierrors.IsNotFound(err) { // A failure is tried again.
				object := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: command.ConfigMap()}}
				a.cluster.Client().Core().Post().Namespace(a.ledger().Namespace).Resource("configmaps").Body(object).Do(ctx)
			}
		}
	}, 10*time.Second)
}

func (a *agent) readConfigMap(ctx context.Context, name string) (map[string]string, error) {
	var object corev1.ConfigMap
	err := a.cluster.Client().Core().Get().Namespace(a.ledger().Namespace).Resource("configmaps").Name(name).Do(ctx).Into(&object)
	return object.Data, err
}
