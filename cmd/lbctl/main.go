// Command lbctl is a load balancer and virtual-IP controller for bare-metal
// Kubernetes.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"path/filepath"
	"runtime/debug"
	"syscall"

	"github.com/sirupsen/logrus"
	"github.com/spf13/cobra"

	"github.com/lbctl/lbctl/internal/agent"
)

// errFound ends a command that has worked, and has printed a problem or a difference.
// errProblems is for one that is asked to tell the first from the second.
var errFound, errProblems = errors.New("exit status 2"), errors.New("exit status 3")

func main() {
	logrus.SetOutput(io.Discard) // moby/ipvs logs what we report ourselves
	if os.Getenv("GOGC") == "" { // It runs on every node, and is mostly idle: memory counts for more than CPU.
		debug.SetGCPercent(50)
	}
	root := rootCommand()
	root.SetArgs(withCommand(os.Args[1:]))
	if err := root.Execute(); errors.Is(err, errFound) {
		os.Exit(2)
	} else if errors.Is(err, errProblems) {
		os.Exit(3)
	} else if err != nil {
		fmt.Fprintln(os.Stderr, "lbctl:", err)
		os.Exit(1)
	}
}

// untilSignal is for commands that wind down by themselves on SIGINT and SIGTERM. All others just end.
func untilSignal(cmd *cobra.Command) (context.Context, context.CancelFunc) {
	return signal.NotifyContext(cmd.Context(), syscall.SIGTERM, syscall.SIGINT)
}

func rootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:           "lbctl",
		Short:         "Highly available virtual IPs, balanced in the kernel, for bare-metal Kubernetes",
		SilenceUsage:  true,
		SilenceErrors: true,
	}
	if filepath.Base(os.Args[0]) == "kubectl-lb" {
		root.Annotations = map[string]string{cobra.CommandDisplayNameAnnotation: "kubectl lb"}
	}
	root.SetOut(os.Stdout)
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return fmt.Errorf("%w; see \"%s --help\"", err, cmd.CommandPath())
	})
	root.AddCommand(runCommand(&agent.Options{}), statusCommand(), explainCommand(), planCommand(), doctorCommand(), checkCommand(), importCommand(), cleanupCommand(), versionCommand())
	root.AddCommand(drainCommand(), undrainCommand(), moveCommand(), rebalanceCommand(), waitCommand(), uninstallCommand(), prepareCommand())
	root.AddCommand(keepalivedVIPCommand(&agent.Options{}), serviceLBCommand())
	return root
}
