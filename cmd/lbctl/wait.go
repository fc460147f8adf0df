package main

import (
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"

	"github.com/lbctl/lbctl/internal/model/problem"
	"github.com/lbctl/lbctl/internal/model/status"
)

// refusals are the problems that mean that an agent does not run the config as it is written.
var refusals = []problem.Code{problem.BadConfig, problem.SourceUnreadable, problem.ConfigClash, problem.AddressRefused, problem.BadPeer}

func waitCommand() *cobra.Command {
	var (
		from      statusClient
		configMap string
		timeout   time.Duration
	)
	cmd := &cobra.Command{
		Use:     "wait",
		Short:   "Wait until all agents run the ConfigMap as it is now; exit with 2 if one refuses any of it",
		Example: "  kubectl apply -f configmap.yaml && kubectl lb wait",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			agents, err := from.agents()
			if err != nil {
				return err
			}
			var object corev1.ConfigMap
			if err := agents.Core.Get().Namespace(agents.Namespace).Resource("configmaps").Name(configMap).Do(cmd.Context()).Into(&object); err != nil {
				return fmt.Errorf("read the config: %w", err)
			}
			version, _ := strconv.ParseUint(object.ResourceVersion, 10, 64) // 0 if it is no number, as for the agents
			for deadline := time.Now().Add(timeout); ; time.Sleep(time.Second) {
				r, err := agents.Status(cmd.Context(), status.Query{})
				refused, behind := judgeRollout(r, version)
				switch late := time.Now().After(deadline); {
				case err != nil && late:
					return err
				case err != nil:
				case late && len(behind) > 0 || len(refused) > 0 && !midway(r, version):
					return format("").print(cmd.OutOrStdout(), nil, true, func(p *printer) { p.problems(append(refused, behind...)) })
				case len(behind) == 0:
					cmd.Printf("version %d of the config runs on %s\n", version, count(len(r.Nodes), "node"))
					return nil
				}
			}
		},
	}
	cmd.Flags().StringVar(&configMap, "configmap", "lbctl", "`NAME` of the ConfigMap")
	cmd.Flags().DurationVar(&timeout, "timeout", 2*time.Minute, "how long to wait for agents that lack it")
	from.register(cmd)
	return cmd
}

// midway reports whether what the agents refuse may be of an earlier config, or be new to an earlier lbctl.
func midway(r status.Report, version uint64) bool {
	return slices.ContainsFunc(r.Nodes, func(n status.Node) bool { return n.Config < version || n.Version != r.Nodes[0].Version })
}

func judgeRollout(r status.Report, version uint64) (refused, behind []problem.Problem) {
	for _, n := range r.Nodes {
		if n.Config < version {
			behind = append(behind, problem.New(problem.NotReady, n.Name, "it has version %d of the config, and not %d; see its problems, or upgrade it", n.Config, version))
		} else if n.Version != r.Nodes[0].Version {
			behind = append(behind, problem.New(problem.NotReady, n.Name, "it runs lbctl %s, and %s runs %s; finish the upgrade", n.Version, r.Nodes[0].Name, r.Nodes[0].Version))
		}
	}
	for _, p := range r.Problems {
		if p.Code == problem.NotReady || p.Code == problem.AgentUnreachable || p.Code == problem.LinkMissing { // A link may be down for a moment.
			behind = append(behind, p)
		} else if slices.Contains(refusals, p.Code) {
			refused = append(refused, p)
		}
	}
	return refused, behind
}
