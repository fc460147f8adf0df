package main

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/lbctl/lbctl/internal/config"
	"github.com/lbctl/lbctl/internal/importer"
	"github.com/lbctl/lbctl/internal/model"
	"github.com/lbctl/lbctl/internal/source/file"
)

func checkCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "check FILE",
		Short: "Validate a config file or a ConfigMap manifest, offline",
		Example: `  lbctl check deploy/configmap.yaml
  kubectl -n lbctl-system get configmap lbctl -o yaml | lbctl check -`,
		Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			result, _, err := readConfig(cmd, args[0])
			if err != nil {
				return err
			}
			slices.SortFunc(result.VIPs, func(a, b model.Entry) int { return a.Address.Compare(b.Address) })
			for _, vip := range result.VIPs {
				cmd.Printf("%s: %s\n", vip.Address, describe(vip))
			}
			for _, p := range result.Pools {
				cmd.Printf("pool %s: %s\n", p.Name, describePool(p))
			}
			for _, p := range result.BGP.Peers {
				cmd.Printf("peer %s: %s\n", p.Name, describePeer(p))
			}
			if len(result.BGP.Peers) == 0 && result.Routes() {
				cmd.Println("peers: none, so nothing is announced by BGP unless the agent's other source has some")
			}
			for _, a := range result.BGP.Advertisements {
				cmd.Printf("advertisement %s: %s\n", a.Name, describeAdvertisement(a))
			}
			if len(result.Neighbours) > 0 {
				cmd.Println("neighbours:", result.Neighbours)
			}
			cmd.Printf("ok: %s\n", count(len(result.VIPs), "VIP"))
			return nil
		},
	}
}

// readConfig reads a file, or with "-" standard input, and prints its faults.
func readConfig(cmd *cobra.Command, name string) (result config.Result, data []byte, err error) {
	if name == "-" {
		name = "standard input"
		data, err = file.Read(cmd.InOrStdin())
	} else {
		data, err = file.ReadFile(name)
	}
	if err != nil {
		return result, nil, err
	}
	result = config.ParseAny(data)
	if other := new(importer.Importer); len(result.Errors) > 0 && len(result.VIPs)+len(result.Pools) == 0 && len(data) <= config.MaxBytes && other.Read(name, data) == nil && other.Recognized() {
		return result, data, fmt.Errorf("%s is for MetalLB or kube-vip; convert it with \"lbctl import\"", name)
	}
	slices.SortStableFunc(result.Errors, func(a, b config.Error) int { return cmp.Compare(a.Line, b.Line) })
	for _, e := range result.Errors {
		cmd.PrintErrf("%s: %v\n", name, e)
	}
	if len(result.Errors) > 0 {
		err = fmt.Errorf("%s has %s", name, count(len(result.Errors), "error"))
	}
	return result, data, err
}

func when(condition bool, text string) string {
	if condition {
		return text
	}
	return ""
}

func count(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprint(n, " ", noun)
}
