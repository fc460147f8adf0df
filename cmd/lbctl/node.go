package main

import (
	"github.com/spf13/cobra"

	"github.com/lbctl/lbctl/internal/agent"
	"github.com/lbctl/lbctl/internal/control"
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

// moveCommands are those that ask this node's agent to move VIPs.
func moveCommands() (commands []*cobra.Command) {
	for command, short := range map[control.Command]string{
		control.Drain:     "Hand this node's VIPs to its peers, until undrain",
		control.Undrain:   "Let this node hold VIPs again",
		control.Rebalance: "Spread the VIP groups evenly over the nodes; moved VIPs lose their connections",
	} {
		var in installation.Installation
		cmd := &cobra.Command{
			Use:     string(command),
			Short:   short,
			Example: "  kubectl -n lbctl-system exec POD -- lbctl " + string(command),
			Args:    cobra.NoArgs,
			RunE: func(cmd *cobra.Command, _ []string) error {
				if err := in.Resolve(); err != nil {
					return err
				}
				text, err := control.Ask(cmd.Context(), in.Socket(), command, nil)
				if err == nil {
					cmd.Println(text)
				}
				return err
			},
		}
		installationFlags(cmd, &in, false)
		commands = append(commands, cmd)
	}
	return commands
}
