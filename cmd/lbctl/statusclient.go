package main

import (
	"encoding/json"
	"errors"
	"slices"

	"github.com/spf13/cobra"

	"github.com/lbctl/lbctl/internal/control"
	"github.com/lbctl/lbctl/internal/installation"
	"github.com/lbctl/lbctl/internal/model/status"
	"github.com/lbctl/lbctl/internal/statusclient"
)

const usualNamespace = "lbctl-system"

// statusClient is where reports come from: this node's agent, or all through the cluster.
type statusClient struct {
	installation.Installation
	cluster             clusterFlags
	namespace, selector string
}

func (v *statusClient) register(cmd *cobra.Command) {
	f := cmd.Flags()
	v.cluster.register(cmd, "kubeconfig `FILE`; ask all agents, even on a node (default: kubectl's)")
	f.StringVarP(&v.namespace, "namespace", "n", usualNamespace, "`NAMESPACE` of lbctl's Pods")
	f.StringVarP(&v.selector, "selector", "l", "app.kubernetes.io/name=lbctl", "label `SELECTOR` of lbctl's Pods")
	installationFlags(cmd, &v.Installation, false)
}

// local reports whether to ask this node's agent, rather than the cluster.
func (v *statusClient) local(cmd *cobra.Command) (bool, error) {
	changed := func(flags ...string) bool { return slices.ContainsFunc(flags, cmd.Flags().Changed) }
	err := v.Resolve()
	return changed("run-dir", "instance") || !changed("kubeconfig", "context", "namespace", "selector") && !asPlugin(cmd) && control.Running(v.Socket()), err
}

func asPlugin(cmd *cobra.Command) bool { return cmd.Root().DisplayName() != "lbctl" }

// toCluster reports whether the user has turned a command to the cluster that is otherwise for this node alone.
func toCluster(cmd *cobra.Command) bool {
	return asPlugin(cmd) && !slices.ContainsFunc([]string{"run-dir", "instance"}, cmd.Flags().Changed) ||
		slices.ContainsFunc([]string{"kubeconfig", "context", "namespace", "selector"}, cmd.Flags().Changed)
}

func (v *statusClient) agents() (statusclient.Cluster, error) {
	client, err := v.cluster.open("no agent answers here, and there is no kubeconfig: run this as root on a node or in an agent's Pod, or pass --kubeconfig")
	if err != nil {
		return statusclient.Cluster{}, err
	}
	return statusclient.Cluster{Core: client.Core(), Namespace: v.namespace, Selector: v.selector}, nil
}

// open returns what takes a report.
func (v *statusClient) open(cmd *cobra.Command) (func(status.Query) (status.Report, error), error) {
	if local, err := v.local(cmd); err != nil || local {
		return func(q status.Query) (status.Report, error) {
			input, _ := json.Marshal(q) // plain data cannot fail
			r, err := control.AskJSON[status.Report](cmd.Context(), control.At(v.Socket()), control.Status, input)
			return status.Merge([]status.Report{r}), err
		}, err
	}
	agents, err := v.agents()
	return func(q status.Query) (status.Report, error) { return agents.Status(cmd.Context(), q) }, err
}

// asker returns that of a named node's agent. With no name, that is this node's, or in the cluster any.
func (v *statusClient) asker(cmd *cobra.Command, node string) (control.Asker, error) {
	if err := v.Resolve(); err != nil || node == "" && !toCluster(cmd) {
		return control.At(v.Socket()), err
	}
	if slices.ContainsFunc([]string{"run-dir", "instance"}, cmd.Flags().Changed) {
		return nil, errors.New("--instance and --run-dir are for the agent on this node; leave out the node's name, or pick the installation's Pods with --namespace and --selector")
	}
	agents, err := v.agents()
	return agents.Node(node), err
}
