package main

import (
	"slices"

	"github.com/spf13/cobra"

	"github.com/lbctl/lbctl/internal/explain"
	"github.com/lbctl/lbctl/internal/model/problem"
)

func explainCommand() *cobra.Command {
	var (
		from   statusClient
		output format
	)
	cmd := &cobra.Command{
		Use:   "explain ADDRESS[:PORT] | NAMESPACE/SERVICE",
		Short: "Follow a VIP from its config to its backends; exit with 2 at a broken link",
		Example: `  lbctl explain 192.0.2.10:80
  lbctl explain default/web
  lbctl explain 10.244.1.7    # a pod's address, or a ClusterIP`,
		Args: cobra.ExactArgs(1),
		ValidArgsFunction: func(cmd *cobra.Command, args []string, _ string) (names []string, _ cobra.ShellCompDirective) {
			if take, err := from.open(cmd); err == nil && len(args) == 0 {
				r, _ := take() // then there is nothing to offer
				for _, v := range r.VIPs {
					names = append(names, v.Address.String())
					for _, s := range v.Services {
						names = append(names, s.Name)
					}
				}
			}
			return names, cobra.ShellCompDirectiveNoFileComp
		},
		RunE: func(cmd *cobra.Command, args []string) error {
			target, err := explain.ParseTarget(args[0])
			if err != nil {
				return err
			}
			take, err := from.open(cmd)
			if err != nil {
				return err
			}
			r, err := take()
			if err != nil {
				return err
			}
			chains := explain.Chains(r, target)
			broken := slices.ContainsFunc(chains, func(c explain.Chain) bool { return c.Broken != nil })
			return output.print(cmd.OutOrStdout(), chains, broken, func(p *printer) { showChains(p, chains) })
		},
	}
	output.register(cmd)
	from.register(cmd)
	return cmd
}

// showChains puts the broken ones last, where the reader's eye is.
func showChains(p *printer, chains []explain.Chain) {
	for _, broken := range []bool{false, true} {
		for _, c := range chains {
			if broken != (c.Broken != nil) {
				continue
			}
			p.paragraph()
			p.line("", c.Subject)
			var rows [][]string
			for _, link := range c.Links {
				rows = append(rows, []string{"  " + link.Name, link.State, link.Detail})
			}
			if p.table(rows); broken {
				p.problems([]problem.Problem{*c.Broken})
			}
		}
	}
}
