package main

import (
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/spf13/cobra"

	"github.com/lbctl/lbctl/internal/config"
	"github.com/lbctl/lbctl/internal/importer"
)

func importCommand() *cobra.Command {
	var (
		cluster   clusterFlags
		configMap string
		delegate  bool
	)
	cmd := &cobra.Command{
		Use:   "import [FILE...]",
		Short: "Print a config from the resources of MetalLB or kube-vip, in files or in the cluster",
		Example: `  lbctl import pools.yaml
  lbctl import --delegate --configmap lbctl-system/lbctl >lbctl-configmap.yaml`,
		RunE: func(cmd *cobra.Command, files []string) error {
			im := importer.Importer{ForAllNodes: configMap != ""}
			if err := readImports(cmd, &im, files, cluster); err != nil {
				return err
			}
			text, err := im.Config(delegate)
			for _, note := range im.Notes {
				cmd.PrintErrln(note)
			}
			if err != nil {
				return err
			}
			if configMap != "" && im.Incomplete {
				return errors.New("a Service would lose its address, so this is not fit to apply; import without --configmap, and correct the config or that Service")
			} else if configMap != "" {
				name, err := config.ParseName(configMap)
				if err != nil {
					return fmt.Errorf("--configmap: %w", err)
				}
				text = importer.Manifest(name, text)
			}
			if _, err = cmd.OutOrStdout().Write(text); err == nil && im.Incomplete {
				return errFound
			}
			return err
		},
	}
	cmd.Flags().StringVar(&configMap, "configmap", "", "print a ConfigMap of this `NAMESPACE/NAME` that has the config")
	cmd.Flags().BoolVar(&delegate, "delegate", false, "give the pools the method Delegate, so that kube-proxy or the CNI goes on forwarding")
	cluster.register(cmd, "kubeconfig `FILE` of the cluster that is read when no FILE is given (default: kubectl's)")
	return cmd
}

func readImports(cmd *cobra.Command, im *importer.Importer, files []string, cluster clusterFlags) error {
	if len(files) == 0 {
		client, err := cluster.open("there is no kubeconfig: pass --kubeconfig, or name files, or \"-\" for standard input")
		if err != nil {
			return err
		}
		return im.ReadCluster(cmd.Context(), client.Core())
	}
	for _, name := range files {
		read := func() ([]byte, error) { return os.ReadFile(name) }
		if name == "-" {
			name, read = "standard input", func() ([]byte, error) { return io.ReadAll(cmd.InOrStdin()) }
		}
		data, err := read()
		if err != nil {
			return err
		}
		if err := im.Read(name, data); err != nil {
			return err
		}
	}
	return nil
}
