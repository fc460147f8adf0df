package main

import (
	"strings"

	"github.com/spf13/cobra"

	"github.com/lbctl/lbctl/internal/control"
	"github.com/lbctl/lbctl/internal/installation"
	"github.com/lbctl/lbctl/internal/preview"
)

func planCommand() *cobra.Command {
	var (
		in     installation.Installation
		output format
		file   string
	)
	cmd := &cobra.Command{
		Use:   "plan -f FILE",
		Short: "Show what a new config would change on this node; exit with 2 if anything",
		Example: `  lbctl plan -f /etc/lbctl/next.yaml
  kubectl -n lbctl-system exec -i ds/lbctl -- lbctl plan -f - <configmap.yaml`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := in.Resolve(); err != nil {
				return err
			}
			_, text, err := readConfig(cmd, file)
			if err != nil {
				return err
			}
			result, err := control.AskJSON[preview.Preview](cmd.Context(), in.Socket(), control.Plan, text)
			if err != nil {
				return err
			}
			return output.print(cmd.OutOrStdout(), result, len(result.Changes)+len(result.Problems) > 0, func(p *printer) {
				p.line("", "In place of "+result.Source+", this would change"+map[bool]string{true: " nothing.", false: ":"}[len(result.Changes) == 0])
				for _, change := range result.Changes {
					p.paragraph()
					for line := range strings.Lines(change.Diff) {
						p.line(map[byte]colour{'+': green, '-': red}[line[0]], strings.TrimSuffix(line, "\n"))
					}
				}
				if len(result.Problems) > 0 {
					p.paragraph()
					p.problems(result.Problems)
				}
			})
		},
	}
	cmd.Flags().StringVarP(&file, "filename", "f", "", "config `FILE` or ConfigMap manifest, or - for standard input")
	_ = cmd.MarkFlagRequired("filename") // the flag exists
	output.register(cmd)
	installationFlags(cmd, &in, false)
	return cmd
}
