package main

import (
	"slices"

	"github.com/spf13/cobra"

	"github.com/lbctl/lbctl/internal/control"
	"github.com/lbctl/lbctl/internal/installation"
	"github.com/lbctl/lbctl/internal/model/status"
	"github.com/lbctl/lbctl/internal/statusclient"
)

// statusClient is where reports come from: this node's agent, or all through the cluster.
type statusClient struct {
	installation.Installation
	cluster             clusterFlags
	namespace, selector string
}

func (v *statusClient) register(cmd *cobra.Command) {
	f := cmd.Flags()
	v.cluster.register(cmd, "kubeconfig `FILE`; ask all agents, even on a node (default: kubectl's)")
	f.StringVarP(&v.namespace, "namespace", "n", "lbctl-system", "`NAMESPACE` of lbctl's Pods")
	f.StringVarP(&v.selector, "selector", "l", "app.kubernetes.io/name=lbctl", "label `SELECTOR` of lbctl's Pods")
	installationFlags(cmd, &v.Installation, false)
}

// open returns what takes a report.
func (v *statusClient) open(cmd *cobra.Command) (func() (status.Report, error), error) {
	changed := func(flags ...string) bool { return slices.ContainsFunc(flags, cmd.Flags().Changed) }
	if err := v.Resolve(); err != nil {
		return nil, err
	}
	if changed("run-dir", "instance") || !changed("kubeconfig", "context", "namespace", "selector") && cmd.Root().DisplayName() == "lbctl" && control.Running(v.Socket()) {
		return func() (status.Report, error) {
			r, err := control.AskJSON[status.Report](cmd.Context(), v.Socket(), control.Status, nil)
			return status.Merge([]status.Report{r}), err
		}, nil
	}
	client, err := v.cluster.open("no agent answers here, and there is no kubeconfig: run this as root on a node or in an agent's Pod, or pass --kubeconfig")
	return func() (status.Report, error) {
		return statusclient.OfCluster(cmd.Context(), client, v.namespace, v.selector)
	}, err
}
