package main

import (
	"github.com/spf13/cobra"

	"github.com/lbctl/lbctl/internal/agent"
	"github.com/lbctl/lbctl/internal/installation"
)

func installationFlags(cmd *cobra.Command, in *installation.Installation, withState bool) {
	f := cmd.Flags()
	f.StringVar(&in.Instance, "instance", "", "`NAME` of a second installation on this node")
	f.StringVar(&in.RunDir, "run-dir", "", "`FOLDER` of the control socket and keepalived's files (default /run/lbctl, or /run/lbctl-NAME)")
	if withState {
		f.StringVar(&in.StateDir, "state-dir", "", "`FOLDER` of the last good state (default /var/lib/lbctl, or /var/lib/lbctl-NAME)")
	}
}

func cleanupCommand() *cobra.Command {
	var in installation.Installation
	cmd := &cobra.Command{
		Use:     "cleanup",
		Short:   "Remove all that lbctl made on this node; stop the agent first",
		Example: "  lbctl cleanup\n  lbctl cleanup --instance cp",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := in.Resolve(); err != nil {
				return err
			}
			vips, err := agent.Cleanup(in, func(err error) { cmd.PrintErrln("warning:", err) })
			if err == nil {
				cmd.Printf("removed %s, and lbctl's chains, sets and files\n", count(len(vips), "VIP"))
			}
			return err
		},
	}
	installationFlags(cmd, &in, true)
	return cmd
}

func prepareCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "prepare",
		Short:   "Load the kernel's modules and set its sysctls, for an agent that may not",
		Example: "  lbctl prepare    # in an init container",
		Args:    cobra.NoArgs,
		RunE:    func(*cobra.Command, []string) error { return agent.Prepare() },
	}
}
