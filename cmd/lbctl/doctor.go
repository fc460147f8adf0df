package main

import (
	"errors"
	"strings"

	"github.com/spf13/cobra"

	"github.com/lbctl/lbctl/internal/agent"
	"github.com/lbctl/lbctl/internal/control"
	"github.com/lbctl/lbctl/internal/doctor"
	"github.com/lbctl/lbctl/internal/model"
	"github.com/lbctl/lbctl/internal/model/problem"
)

func doctorCommand() *cobra.Command {
	var (
		o      agent.Options
		output format
		file   string
		from   statusClient
	)
	examine := func(cmd *cobra.Command) ([]doctor.Check, error) {
		if err := from.Resolve(); err != nil {
			return nil, err
		}
		if o.Installation = from.Installation; toCluster(cmd) && file == "" {
			agents, err := from.agents()
			if err != nil {
				return nil, err
			}
			return agents.Checkup(cmd.Context())
		} else if toCluster(cmd) {
			return nil, errors.New("-f is for a node with no agent; for a cluster, use \"plan -f\"")
		}
		if running := control.Running(o.Socket()); running && file != "" {
			return nil, errors.New("-f is for a node with no agent; here, use \"lbctl plan -f\"")
		} else if running {
			return control.AskJSON[[]doctor.Check](cmd.Context(), control.At(o.Socket()), control.Checkup, nil)
		}
		var vips []model.Candidate
		if file != "" {
			config, _, err := readConfig(cmd, file)
			if err != nil {
				return nil, err
			}
			for _, vip := range config.VIPs {
				vips = append(vips, model.Candidate{Address: vip.Address, Interface: vip.Interface})
			}
		}
		return agent.Doctor(cmd.Context(), o, vips)
	}
	cmd := &cobra.Command{
		Use:   "doctor",
		Short: "Check this node before or after installing, or all nodes of a cluster; exit with 2 on a finding",
		Example: `  lbctl doctor -f configmap.yaml    # before: also asks the LAN about these VIPs
  kubectl lb doctor                 # after: every node`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			checks, err := examine(cmd)
			if err != nil {
				return err
			}
			var findings []problem.Problem
			rows := [][]string{{"CHECK", "RESULT", "DETAIL"}}
			for _, c := range checks {
				findings, rows = append(findings, c.Findings...), append(rows, []string{c.Name, c.Result, commas(when(len(c.Nodes) > 0, "on "+strings.Join(c.Nodes, ",")), c.Detail)})
			}
			return output.print(cmd.OutOrStdout(), checks, len(findings) > 0, func(p *printer) {
				if p.table(rows); len(findings) > 0 {
					p.paragraph()
					p.problems(findings)
				}
			})
		},
	}
	f := cmd.Flags()
	f.StringVarP(&file, "filename", "f", "", "with no agent: config `FILE` or ConfigMap manifest whose VIPs are checked")
	f.Uint8Var(&o.Election.FirstVRID, "vrid", 50, "with no agent: as for run")
	f.Uint8Var(&o.Election.Groups, "vrrp-groups", 4, "with no agent: as for run")
	f.Uint16Var(&o.HeartbeatPort, "heartbeat-port", 9412, "with no agent: as for run")
	output.register(cmd)
	from.register(cmd)
	return cmd
}
