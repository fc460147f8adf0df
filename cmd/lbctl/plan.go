package main

import (
	"cmp"
	"errors"
	"strings"

	"github.com/spf13/cobra"

	"github.com/lbctl/lbctl/internal/control"
	"github.com/lbctl/lbctl/internal/preview"
)

func planCommand() *cobra.Command {
	var (
		from     statusClient
		node     string
		detailed bool
		output   format
		file     string
	)
	cmd := &cobra.Command{
		Use:   "plan -f FILE",
		Short: "Show what a new config would change, and whom that disturbs; exit with 2 if anything",
		Example: `  lbctl plan -f /etc/lbctl/next.yaml
  kubectl lb plan -f configmap.yaml --detailed-exit-code`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			ask, err := from.asker(cmd, node)
			if err != nil {
				return err
			}
			_, text, err := readConfig(cmd, file)
			if err != nil {
				return err
			}
			result, err := control.AskJSON[preview.Preview](cmd.Context(), ask, control.Plan, text)
			if err != nil {
				return err
			}
			err = output.print(cmd.OutOrStdout(), result, len(result.Summary)+len(result.Changes)+len(result.Problems) > 0, func(p *printer) { showPlan(p, result) })
			if errors.Is(err, errFound) && detailed && len(result.Problems) > 0 {
				return errProblems
			}
			return err
		},
	}
	cmd.Flags().StringVarP(&file, "filename", "f", "", "config `FILE` or ConfigMap manifest, or - for standard input")
	_ = cmd.MarkFlagRequired("filename") // the flag exists
	output.register(cmd)
	cmd.Flags().StringVar(&node, "node", "", "`NAME` of the node to ask in the cluster (default: any)")
	cmd.Flags().BoolVar(&detailed, "detailed-exit-code", false, "exit with 3 if it would add a problem, and with 2 for changes alone")
	from.register(cmd)
	return cmd
}

func showPlan(p *printer, result preview.Preview) {
	p.line("", "In place of "+result.Source+", this would change"+map[bool]string{true: " nothing.", false: ":"}[len(result.Summary)+len(result.Changes) == 0])
	rows := [][]string{{"ACTION", "WHAT", "DETAIL", "DISTURBS"}}
	for _, e := range result.Summary {
		rows = append(rows, []string{e.Action, e.Subject, cmp.Or(e.Detail, "-"), cmp.Or(e.Disturbs, "no one")})
	}
	if showTables(p, rows); len(result.Problems) > 0 {
		p.paragraph()
		p.problems(result.Problems)
	}
	for _, change := range result.Changes {
		p.paragraph()
		for line := range strings.Lines(change.Diff) {
			p.line(map[byte]colour{'+': green, '-': red}[line[0]], strings.TrimSuffix(line, "\n"))
		}
	}
}
