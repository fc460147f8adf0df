package main

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"time"

	"github.com/spf13/cobra"

	"github.com/lbctl/lbctl/internal/control"
)

// agentCommand completes a command that is for one agent. nodeOf picks its node from the arguments, or returns "" for this one.
func agentCommand(cmd *cobra.Command, nodeOf func(args []string) (string, error), run func(ask control.Asker, args []string) error) *cobra.Command {
	var to statusClient
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		node, err := nodeOf(args)
		if err != nil {
			return err
		}
		ask, err := to.asker(cmd, node)
		if err != nil {
			return err
		}
		return run(ask, args)
	}
	to.register(cmd)
	return cmd
}

// namedNode takes the argument at an index. Only a command that runs on a node may leave it out.
func namedNode(cmd *cobra.Command, index int) func([]string) (string, error) {
	return func(args []string) (string, error) {
		if len(args) > index && args[index] != "" {
			return args[index], nil
		} else if toCluster(cmd) {
			return "", errors.New("name the node")
		}
		return "", nil
	}
}

func say(cmd *cobra.Command, ask control.Asker, command control.Command, input []byte) error {
	text, err := ask(cmd.Context(), command, input)
	if err == nil {
		cmd.Println(text)
	}
	return err
}

func drainCommand() *cobra.Command {
	var (
		waits, dryRun bool
		timeout       time.Duration
	)
	cmd := &cobra.Command{
		Use:     "drain [NODE]",
		Short:   "Hand a node's VIPs to its peers until undrain, and say whether it is safe to reboot",
		Example: "  kubectl lb drain node1 --dry-run\n  kubectl lb drain node1 --wait\n  lbctl drain    # on the node",
		Args:    cobra.MaximumNArgs(1),
	}
	cmd.Flags().BoolVar(&waits, "wait", false, "wait until the node has no VIP and carries no connection; exit with 2 if it still has backends")
	cmd.Flags().DurationVar(&timeout, "timeout", time.Hour, "how long --wait waits")
	cmd.Flags().BoolVar(&dryRun, "dry-run", false, "only say what would move; exit with 2 if something could not")
	cmd.MarkFlagsMutuallyExclusive("wait", "dry-run")
	return agentCommand(cmd, namedNode(cmd, 0), func(ask control.Asker, _ []string) error {
		if dryRun {
			return previewDrain(cmd, ask)
		}
		err := say(cmd, ask, control.Drain, nil)
		if !waits {
			return err
		}
		return awaitIdle(cmd, ask, timeout, err)
	})
}

func previewDrain(cmd *cobra.Command, ask control.Asker) error {
	load, err := control.AskJSON[control.Load](cmd.Context(), ask, control.Loaded, nil)
	if err != nil {
		return err
	}
	cmd.Println("would move:", cmp.Or(load.Movable(), "nothing"))
	for _, line := range load.Stuck() {
		cmd.Println("would stay:", line)
		err = errFound
	}
	cmd.Println(load.Verdict())
	return err
}

// awaitIdle also waits after a drain that has begun and is not done. drainErr says so.
func awaitIdle(cmd *cobra.Command, ask control.Asker, timeout time.Duration, drainErr error) error {
	for deadline := time.Now().Add(timeout); ; time.Sleep(time.Second) {
		load, err := control.AskJSON[control.Load](cmd.Context(), ask, control.Loaded, nil)
		switch {
		case drainErr != nil && (err != nil || !load.Drained):
			return drainErr
		case err != nil && time.Now().After(deadline):
			return err
		case err != nil: // The API server may be on the node that is going.
			continue
		case !load.Drained:
			return errors.New("the node has been undrained")
		case load.Idle():
			cmd.Printf("%s has no VIP, and carries no connection\n%s\n", load.Node, load.Verdict())
			return map[bool]error{true: errFound}[load.Backends > 0]
		case time.Now().After(deadline):
			return fmt.Errorf("after %s, %s", timeout, load.Verdict())
		case drainErr != nil:
			cmd.PrintErrln(drainErr)
			drainErr = nil
		}
	}
}

func undrainCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "undrain [NODE]", Short: "Let a node hold VIPs again", Example: "  kubectl lb undrain node1", Args: cobra.MaximumNArgs(1)}
	return agentCommand(cmd, namedNode(cmd, 0), func(ask control.Asker, _ []string) error { return say(cmd, ask, control.Undrain, nil) })
}

func moveCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "move VIP [NODE]",
		Short:   "Have a node hold a VIP, with the others of its group; they lose their connections, but for DSR's",
		Example: "  kubectl lb move 192.0.2.10 node2",
		Args:    cobra.RangeArgs(1, 2),
	}
	return agentCommand(cmd, namedNode(cmd, 1), func(ask control.Asker, args []string) error {
		addr, err := netip.ParseAddr(args[0])
		if err != nil {
			return fmt.Errorf("%q is not an address; write the VIP first, and then the node", args[0])
		}
		input, _ := json.Marshal(addr) // plain data cannot fail
		return say(cmd, ask, control.Take, input)
	})
}

func rebalanceCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "rebalance [NODE]",
		Short:   "Spread evenly the groups that a node, or any, takes part in; moved VIPs lose their connections",
		Example: "  kubectl lb rebalance",
		Args:    cobra.MaximumNArgs(1),
	}
	anyNode := func(args []string) (string, error) { return cmp.Or(args...), nil }
	return agentCommand(cmd, anyNode, func(ask control.Asker, _ []string) error { return say(cmd, ask, control.Rebalance, nil) })
}
