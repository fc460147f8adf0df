package agent

import (
	"context"
	"os"

	"github.com/lbctl/lbctl/internal/config"
	"github.com/lbctl/lbctl/internal/events"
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

func (a *agent) writeEvents(ctx context.Context) {
	writer := events.Writer{
		Node: a.NodeName, ConfigMap: a.configMap(), Write: a.cluster.Client().Announce, UID: a.cluster.UID,
		Speaks: a.announcer.Speaks, Problems: a.problems, Logger: a.logger,
	}
	writer.Run(ctx)
}
