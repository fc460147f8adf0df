package main

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/lbctl/lbctl/internal/ipam"
	"github.com/lbctl/lbctl/internal/statusclient"
)

func uninstallCommand() *cobra.Command {
	var (
		from      statusClient
		daemonSet string
		timeout   time.Duration
	)
	cmd := &cobra.Command{
		Use:     "uninstall --daemonset NAME",
		Short:   "Delete the DaemonSet, wait for its agents to clean their nodes, and take the addresses out of the Services' status",
		Example: "  kubectl lb uninstall --daemonset lbctl && kubectl delete -f deploy/lbctl.yaml --ignore-not-found",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			client, err := from.cluster.open("there is no kubeconfig: pass --kubeconfig")
			if err != nil {
				return err
			}
			agents := statusclient.Cluster{Core: client.Core(), Namespace: from.namespace, Selector: from.selector}
			err = agents.Core.Delete().AbsPath("/apis/apps/v1/namespaces", agents.Namespace, "daemonsets", daemonSet).SetHeader("Accept", "application/json").Do(cmd.Context()).Error()
			if err != nil && !apierrors.IsNotFound(err) {
				return fmt.Errorf("delete the DaemonSet: %w", err)
			}
			for deadline := time.Now().Add(timeout); ; time.Sleep(time.Second) {
				pods, err := agents.Pods(cmd.Context())
				if errors.Is(err, statusclient.ErrNoPods) {
					break
				} else if late := time.Now().After(deadline); late && err != nil {
					return err
				} else if late { // A node that is down keeps its Pod, and must not hold up the rest.
					if slices.ContainsFunc(pods, func(pod corev1.Pod) bool { return pod.DeletionTimestamp == nil }) {
						return fmt.Errorf("some Pods that match %s are not being deleted; correct --daemonset or --selector", agents.Selector)
					}
					cmd.PrintErrf("warning: %s remain; run \"lbctl cleanup\" on their nodes\n", count(len(pods), "Pod"))
					break
				}
			}
			services, err := ipam.Withdraw(cmd.Context(), client)
			if err == nil {
				cmd.Printf("the agents have gone, and the status of %s is cleared\n", count(services, "Service"))
			}
			return err
		},
	}
	cmd.Flags().StringVar(&daemonSet, "daemonset", "", "`NAME` of the DaemonSet")
	_ = cmd.MarkFlagRequired("daemonset") // the flag exists
	cmd.Flags().DurationVar(&timeout, "timeout", 2*time.Minute, "how long to wait for the Pods to go")
	from.register(cmd)
	return cmd
}
