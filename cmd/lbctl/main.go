// Command lbctl is a load balancer and virtual-IP controller for bare-metal
// Kubernetes.
package main

import (
	"context"
	"fmt"
	"io"
	"os"
	"os/signal"
	"syscall"

	"github.com/sirupsen/logrus"
	"github.com/spf13/cobra"

	"github.com/lbctl/lbctl/internal/agent"
)

func main() {
	logrus.SetOutput(io.Discard) // moby/ipvs logs what we report ourselves
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM, syscall.SIGINT)
	root := rootCommand()
	root.SetArgs(withCommand(os.Args[1:]))
	err := root.ExecuteContext(ctx)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "lbctl:", err)
		os.Exit(1)
	}
}

func rootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:           "lbctl",
		Short:         "Highly available virtual IPs, balanced in the kernel, for bare-metal Kubernetes",
		SilenceUsage:  true,
		SilenceErrors: true,
	}
	root.SetOut(os.Stdout)
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return fmt.Errorf("%w; see \"%s --help\"", err, cmd.CommandPath())
	})
	root.AddCommand(runCommand(&agent.Options{}), checkCommand(), cleanupCommand(), versionCommand())
	root.AddCommand(moveCommands()...)
	root.AddCommand(keepalivedVIPCommand(&agent.Options{}), serviceLBCommand())
	return root
}
