package main

import (
	"errors"

	"github.com/spf13/cobra"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/lbctl/lbctl/pkg/informers"
)

// clusterFlags pick a cluster as kubectl's do.
type clusterFlags struct{ kubeconfig, context string }

func (c *clusterFlags) register(cmd *cobra.Command, usage string) {
	cmd.Flags().StringVar(&c.kubeconfig, "kubeconfig", "", usage)
	cmd.Flags().StringVar(&c.context, "context", "", "kubeconfig context `NAME`")
}

// open returns a client. ifNone is the error for a machine with no kubeconfig.
func (c clusterFlags) open(ifNone string) (*informers.Client, error) {
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.ExplicitPath = c.kubeconfig
	config, err := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, &clientcmd.ConfigOverrides{CurrentContext: c.context}).ClientConfig()
	if clientcmd.IsEmptyConfig(err) {
		return nil, errors.New(ifNone)
	} else if err != nil {
		return nil, err
	}
	return informers.NewClient(config)
}
