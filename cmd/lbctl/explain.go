package main

import (
	"errors"
	"slices"
	"time"

	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/lbctl/lbctl/internal/explain"
	"github.com/lbctl/lbctl/internal/model/problem"
	"github.com/lbctl/lbctl/internal/model/status"
	"github.com/lbctl/lbctl/internal/statusclient"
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
  kubectl lb explain -n shop cart
  lbctl explain 10.244.1.7    # a pod's address, or a ClusterIP`,
		Args: cobra.ExactArgs(1),
		ValidArgsFunction: func(cmd *cobra.Command, args []string, _ string) (names []string, _ cobra.ShellCompDirective) {
			if take, err := from.open(cmd); err == nil && len(args) == 0 {
				r, _ := take(status.Query{}) // then there is nothing to offer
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
			r, err := take(status.Query{})
			// kubectl's users mean the Service's namespace, where lbctl is not, and whose Pods they may not even list.
			if cmd.Flags().Changed("namespace") && (errors.Is(err, statusclient.ErrNoPods) || apierrors.IsForbidden(err)) {
				target, from.namespace = target.InNamespace(from.namespace), usualNamespace
				if take, err = from.open(cmd); err == nil {
					r, err = take(status.Query{})
				}
			}
			if err == nil {
				r, err = take(target.Query(r))
			}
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
			for _, m := range c.Moves {
				rows = append(rows, []string{"  history", "", m.At.Local().Format(time.DateTime) + " " + m.String()})
			}
			if p.table(rows); broken {
				p.problems([]problem.Problem{*c.Broken})
			}
		}
	}
}
